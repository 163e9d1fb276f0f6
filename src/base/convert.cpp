#include "base/convert.h"

#include <bit>
#include <cstring>

#include "base/cast.h"

namespace darter {

// These lie beside the loops over whole rows and have no branches, so that the compiler vectorises those.
Half Half::from(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float size = std::fabs(value);
  const auto bits = std::bit_cast<uint32_t>(size);
  // Floats from 0.5 up are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(size + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const uint32_t normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  const uint32_t finite = size < 0x1p-14F ? subnormal : normal;
  const uint32_t beyond = std::isnan(value) ? 0x7e00 : 0x7c00;
  return {static_cast<uint16_t>(sign | (size < 65520.0F ? finite : beyond))};
}

Half::operator float() const {
  const uint32_t rest = bits & 0x7fffU;
  const float size = rest >= 0x7c00 ? std::bit_cast<float>(rest << 13 | 0x7f800000)
                                    : std::bit_cast<float>(rest << 13) * 0x1p112F;
  return bits & 0x8000 ? -size : size;
}

BFloat BFloat::from(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1), quiet = bits | 0x400000;
  return {static_cast<uint16_t>((std::isnan(value) ? quiet : rounded) >> 16)};
}

BFloat::operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

namespace {

// The two innermost axes of a conversion. Taking two keeps the call overhead off short rows.
struct Plane {
  int64_t rows, columns, row_stride, column_stride;
  int64_t pitch;  // Of the destination.
};

template <class To, class From, class Stride>
void convert_row(const std::byte* source, Stride stride, int64_t count, std::byte* destination) {
  // A file may hold any byte where a bool should be.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  for (int64_t index = 0; index < count; ++index) {
    Stored value;
    std::memcpy(&value, source + index * stride * static_cast<int64_t>(sizeof value), sizeof value);
    const To result = cast<To>(static_cast<From>(value));
    std::memcpy(destination + index * sizeof(To), &result, sizeof(To));
  }
}

template <class To, class From>
void convert_plane(const std::byte* source, Plane plane, std::byte* destination) {
  constexpr int64_t kSize = sizeof(From);
  // Weights go to and from f32 as a model loads, and with a constant stride the compiler vectorises that.
  constexpr bool kIsCommon = std::is_same_v<To, float> || (std::is_same_v<From, float> && kIsShortFloat<To>);
  for (int64_t row = 0; row < plane.rows; ++row, destination += plane.pitch * sizeof(To)) {
    const std::byte* start = source + row * plane.row_stride * kSize;
    if (plane.column_stride == 0) {
      To value{};
      convert_row<To, From>(start, 0, 1, reinterpret_cast<std::byte*>(&value));
      for (int64_t column = 0; column < plane.columns; ++column)
        std::memcpy(destination + column * sizeof value, &value, sizeof value);
    } else if (plane.column_stride == 1 && std::is_same_v<To, From> && !std::is_same_v<To, bool>) {
      std::memcpy(destination, start, plane.columns * kSize);
    } else if (plane.column_stride == 1 && kIsCommon) {
      convert_row<To, From>(start, std::integral_constant<int64_t, 1>(), plane.columns, destination);
    } else {
      convert_row<To, From>(start, plane.column_stride, plane.columns, destination);
    }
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
  const int64_t rows = shape[outer], columns = shape[outer + 1];
  const int64_t row_stride = strides[outer], column_stride = strides[outer + 1];
  // A large transposition goes by tiles, or it would take one element from each cache line that it fetches.
  // They are narrow, since the columns of a matrix often share a set of the cache.
  constexpr int64_t kTileRows = 64, kTileColumns = 8, kFarApart = 64;
  const bool is_tiled = row_stride == 1 && column_stride >= kFarApart;
  const int64_t height = is_tiled ? kTileRows : rows, width = is_tiled ? kTileColumns : columns;
  const auto kernel = with_type(to, [&]<class To>(To) {
    return with_type(from, []<class From>(From) { return &convert_plane<To, From>; });
  });

  const int64_t planes = element_count(std::span(shape).first(outer));
  for (int64_t index = 0; index < planes; ++index) {
    int64_t offset = 0;
    int64_t rest = index;
    for (size_t axis = outer; axis-- > 0; rest /= shape[axis]) offset += rest % shape[axis] * strides[axis];
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t column = 0; column < columns; column += width) {
        kernel(
            static_cast<const std::byte*>(source) +
                (offset + row * row_stride + column * column_stride) * size_of(from),
            {std::min(height, rows - row), std::min(width, columns - column), row_stride, column_stride,
             columns},
            static_cast<std::byte*>(destination) + ((index * rows + row) * columns + column) * size_of(to));
      }
    }
  }
}

}  // namespace darter
