// What the kernels that work along an axis share. Along a row, each lane gathers a part and the lanes are
// combined at the end. Down columns, each lane is a column of its own, and a vector takes several rows if
// they fit.
#pragma once

#include "cpu/kernels/simd.h"
#include "cpu/kernels/table.h"

namespace darter::cpu::DARTER_ISA {

constexpr auto kAdd = [](Vec a, Vec b) { return a + b; };

// Combines get(0) to get(count - 1). Blocks keep the rounding error of a long sum small, and the two chains
// within a block overlap.
template <class Get, class Combine>
DARTER_INLINE Vec fold_vectors(int64_t count, float neutral, Get get, Combine combine) {
  constexpr int64_t kBlock = 256;
  Vec total = splat(neutral);
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t end = least(start + kBlock, count);
    Vec even = splat(neutral);
    Vec odd = even;
    for (int64_t i = start; i < end; i += 2) {
      even = combine(even, get(i));
      if (i + 1 < end) odd = combine(odd, get(i + 1));
    }
    total = combine(total, combine(even, odd));
  }
  return total;
}

// Up to a vector of columns, as a sequence of vectors. Short rows that follow each other in memory share one.
class Strip {
 public:
  DARTER_INLINE Strip(int64_t rows, int64_t columns, bool is_dense)
      : columns_(least(columns, kLanes)), rows_(rows), rows_at_once_(is_dense ? kLanes / columns_ : 1) {}

  DARTER_INLINE int64_t vectors() const { return rows_at_once_ > 1 ? parts_of(rows_, rows_at_once_) : rows_; }
  // The lanes beyond the vector's rows are `rest`.
  DARTER_INLINE Vec read(Source x, int64_t vector, float rest) const {
    return fill(load(x[vector * rows_at_once_], lanes(vector)), vector, rest);
  }
  DARTER_INLINE Vec fill(Vec v, int64_t vector, float rest) const {
    return fill_rest(v, lanes(vector), rest);
  }
  DARTER_INLINE void write(Destination y, int64_t vector, Vec v) const {
    store(y[vector * rows_at_once_], v, lanes(vector));
  }

  // Gives each lane the combination of all the lanes of its column.
  template <class Combine>
  DARTER_INLINE Vec join_rows(Vec v, Combine combine) const {
    if (rows_at_once_ == 1) return v;
    const auto columns = static_cast<int32_t>(columns_);
    Ints lanes = __builtin_convertvector(
        (__builtin_convertvector(lane_numbers(), Vec) + 0.5F) / static_cast<float>(columns), Ints);
    lanes = lane_numbers() - lanes * columns;
    Vec result = permute(v, lanes);
    for (int64_t row = 1; row < rows_at_once_; ++row) result = combine(result, permute(v, lanes += columns));
    return result;
  }

 private:
  DARTER_INLINE int64_t lanes(int64_t vector) const {
    return least(rows_at_once_, rows_ - vector * rows_at_once_) * columns_;
  }

  int64_t columns_, rows_, rows_at_once_;
};

// Calls run<rows>(first row). One row's chain of steps would leave most units waiting.
template <class Run>
DARTER_INLINE void in_groups(int64_t rows, Run run) {
  constexpr int kGroup = 4;
  int64_t row = 0;
  for (; row + kGroup <= rows; row += kGroup) run.template operator()<kGroup>(row);
  for (; row < rows; ++row) run.template operator()<1>(row);
}

}  // namespace darter::cpu::DARTER_ISA
