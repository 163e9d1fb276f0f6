#include "runtime/driver/rows.h"

#include <algorithm>

#include "onnx/compose.h"
#include "runtime/driver/host_kernels.h"

namespace darter::runtime {

void Rows::append(const Array& part, int64_t expected) {
  if (part.shape().empty()) fail("it cannot join a tensor of rank 0");
  last_rows_ = part.shape()[0];
  if (count_ > 0 && last_rows_ == 0) return;
  if (count_ == 0) {
    room_ = part.rows(0, 0);
  } else if (onnx::part_of(part.shape(), 1) != onnx::part_of(room_.shape(), 1) ||
             (part.dtype() != room_.dtype() && !(is_float(part.dtype()) && is_float(room_.dtype())))) {
    fail("its iterations give both {} {} and {} {}", name_of(room_.dtype()), to_string(all().shape()),
         name_of(part.dtype()), to_string(part.shape()));
  }
  const int64_t end = count_ + last_rows_;
  if (end > room_.shape()[0]) {
    constexpr int64_t kLargestGuess = 1 << 30;  // Bytes. What is never touched costs nothing.
    const int64_t guess = std::min<int64_t>(expected, kLargestGuess / std::max<int64_t>(part.bytes(), 1));
    grow(std::max({end, 2 * count_, count_ + last_rows_ * guess}));
  }
  copy_elements(part.dtype() == room_.dtype() ? part : part.to(room_.dtype()), room_.rows(count_, end));
  count_ = end;
}

bool Rows::write_ahead(const Array& part, int64_t skipped) const {
  const int64_t begin = count_ + skipped * last_rows_;
  if (begin + last_rows_ > room_.shape()[0]) return false;
  const Array place = room_.rows(begin, begin + last_rows_);
  if (part.dtype() != place.dtype() || part.shape() != place.shape()) return false;
  copy_elements(part, place);
  return true;
}

void Rows::grow(int64_t rows) {
  Shape shape = room_.shape();
  shape[0] = rows;
  const Array larger = memory_.for_result({room_.dtype(), shape});
  copy_elements(all(), larger.rows(0, count_));
  room_ = larger;
}

}  // namespace darter::runtime
