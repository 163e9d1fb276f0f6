#include "base/shape.h"

#include <algorithm>

#include "base/format.h"

namespace darter {

int64_t element_count(std::span<const int64_t> shape) {
  // Empty axes are left out of the limit, so that any part of a valid shape is valid too.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("the shape {} has a negative dimension", to_string({shape.begin(), shape.end()}));
    empty |= extent == 0;
    if (extent > 0 && (__builtin_mul_overflow(count, extent, &count) || count > kMaxElements)) {
      fail("the shape {} has more than 2^40 elements", to_string({shape.begin(), shape.end()}));
    }
  }
  return empty ? 0 : count;
}

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool is_dense(const Shape& shape, const Strides& strides) {
  if (element_count(shape) == 0) return true;
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& extent = result[result.size() - shorter.size() + axis];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != extent) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
  }
  return result;
}

Strides broadcast_strides(const Shape& from, const Strides& strides, const Shape& to) {
  Strides result(to.size(), 0);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1) result[to.size() - from.size() + axis] = strides[axis];
  }
  return result;
}

std::optional<Strides> reshape_strides(const Shape& from, const Strides& strides, const Shape& to) {
  if (is_dense(from, strides)) return dense_strides(to);
  // Each run that the source walks as one axis must be cut, whole, into axes of the target.
  Shape runs = from;
  Strides steps = strides;
  coalesce(runs, {&steps, 1});
  Strides result(to.size());
  size_t run = runs.size() - 1;
  int64_t taken = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    if (taken == runs[run] && to[axis] != 1) {
      --run;
      taken = 1;
    }
    result[axis] = steps[run] * taken;
    taken *= to[axis];
    if (runs[run] % taken != 0) return std::nullopt;
  }
  return result;
}

void coalesce(Shape& shape, std::span<Strides> strides) {
  size_t rank = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool merges = rank > 0 && std::all_of(strides.begin(), strides.end(), [&](const Strides& set) {
                          return set[rank - 1] == set[axis] * shape[axis];
                        });
    if (merges) {
      shape[rank - 1] *= shape[axis];
    } else {
      shape[rank++] = shape[axis];
    }
    for (Strides& set : strides) set[rank - 1] = set[axis];
  }
  shape.resize(rank);
  for (Strides& set : strides) set.resize(rank);
  if (rank > 0) return;
  shape = {1};
  for (Strides& set : strides) set = {1};
}

AxisSplit split_at(const Shape& shape, int first, int last) {
  const std::span<const int64_t> all(shape);
  return {element_count(all.first(first)), element_count(all.subspan(first, last - first + 1)),
          element_count(all.subspan(last + 1))};
}

std::string to_string(const Shape& shape) {
  std::string result = "[";
  for (const int64_t extent : shape) result += (result.size() > 1 ? ", " : "") + std::to_string(extent);
  return result + "]";
}

}  // namespace darter
