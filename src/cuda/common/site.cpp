#include "cuda/common/site.h"

#include "base/format.h"

namespace darter::cuda {

int power_of_two_for(int64_t wanted, int limit) {
  int result = 1;
  while (result < wanted && result < limit) result *= 2;
  return result;
}

int count_of(const Shape& shape) { return static_cast<int>(element_count(shape)); }

void merge_axes(Shape& shape, std::vector<Strides>& strides) {
  coalesce(shape, strides);
  if (shape.size() > kMaxRank) {
    fail("a view of shape {} has more than the {} axes that a GPU kernel walks; use --device cpu",
         to_string(shape), kMaxRank);
  }
}

bool Operand::starts_aligned(int elements) const {
  if (!constant()) return layout_->placements[id_].offset % elements == 0;
  // A constant is uploaded from its lowest address on.
  for (size_t axis = 0; axis < shape().size(); ++axis) {
    if (strides()[axis] < 0 && shape()[axis] > 1) return false;
  }
  return true;
}

bool Operand::has_vectors() const {
  if (!fits_f32(dtype()) || shape().empty() || channels() % kVector != 0) return false;
  for (int axis = 0; axis + 1 < shape().size(); ++axis) {
    if (stride(axis) % kVector != 0) return false;
  }
  return strides().back() == 1 && starts_aligned();
}

bool Operand::is_rows() const {
  const Strides rows = dense_strides({shape().begin(), shape().end() - 1});
  for (int axis = 0; axis < rows.size(); ++axis) {
    if (extent(axis) > 1 && strides()[axis] != rows[axis] * pitch()) return false;
  }
  return strides().back() == 1;
}

}  // namespace darter::cuda
