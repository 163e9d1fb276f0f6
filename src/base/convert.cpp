#include "base/convert.h"

#include <cstring>

#include "base/cast.h"

namespace darter {
namespace {

// The two innermost axes of a conversion. Taking two keeps the call overhead off short rows.
struct Plane {
  int64_t rows, columns, row_stride, column_stride;
};

template <class To, class From>
void convert_plane(const std::byte* source, Plane plane, std::byte* destination) {
  // A file may hold any byte where a bool should be.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  constexpr int64_t kSize = sizeof(Stored);
  for (int64_t row = 0; row < plane.rows; ++row, destination += plane.columns * sizeof(To)) {
    const std::byte* start = source + row * plane.row_stride * kSize;
    if (std::is_same_v<To, Stored> && std::is_same_v<To, From> && plane.column_stride == 1) {
      std::memcpy(destination, start, plane.columns * kSize);
      continue;
    }
    const auto convert_row = [&](auto stride) {
      for (int64_t column = 0; column < plane.columns; ++column) {
        Stored value;
        std::memcpy(&value, start + column * stride * kSize, kSize);
        const To result = cast<To>(static_cast<From>(value));
        std::memcpy(destination + column * sizeof(To), &result, sizeof(To));
      }
    };
    // Weights become floats as a model loads, and with a constant stride the compiler vectorises that.
    if constexpr (std::is_same_v<To, float>) {
      if (plane.column_stride == 0 || plane.column_stride == 1) {
        plane.column_stride == 0 ? convert_row(std::integral_constant<int64_t, 0>())
                                 : convert_row(std::integral_constant<int64_t, 1>());
        continue;
      }
    }
    convert_row(plane.column_stride);
  }
}

}  // namespace

void convert(DType from, const void* source, Shape shape, Strides strides, DType to, void* destination) {
  if (element_count(shape) == 0) return;
  coalesce(shape, {&strides, 1});
  if (shape.size() == 1) {
    shape.insert(shape.begin(), 1);
    strides.insert(strides.begin(), 0);
  }
  const size_t outer = shape.size() - 2;
  const Plane plane{shape[outer], shape[outer + 1], strides[outer], strides[outer + 1]};
  const auto kernel = with_type(to, [&]<class To>(To) {
    return with_type(from, []<class From>(From) { return &convert_plane<To, From>; });
  });

  const int64_t planes = element_count(std::span(shape).first(outer));
  for (int64_t index = 0; index < planes; ++index) {
    int64_t offset = 0;
    int64_t rest = index;
    for (size_t axis = outer; axis-- > 0; rest /= shape[axis]) offset += rest % shape[axis] * strides[axis];
    kernel(static_cast<const std::byte*>(source) + offset * size_of(from), plane,
           static_cast<std::byte*>(destination) + index * plane.rows * plane.columns * size_of(to));
  }
}

}  // namespace darter
