#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "darter/types.h"

namespace darter {

constexpr int size_of(DType type) {
  switch (type) {
    case DType::f64:
    case DType::i64: return 8;
    case DType::f32:
    case DType::i32: return 4;
    case DType::f16:
    case DType::bf16: return 2;
    case DType::i8:
    case DType::u8:
    case DType::boolean: break;
  }
  return 1;
}

constexpr bool is_float(DType type) {
  return type == DType::f32 || type == DType::f16 || type == DType::bf16 || type == DType::f64;
}

// The type in which activations are kept between steps.
constexpr DType storage_type(Precision precision) {
  switch (precision) {
    case Precision::f16: return DType::f16;
    case Precision::bf16: return DType::bf16;
    case Precision::f32:
    case Precision::tf32: break;
  }
  return DType::f32;
}

// In the order of the enumeration. Whatever names a precision to the user takes its names from here.
inline constexpr std::array<std::string_view, 4> kPrecisionNames{"f32", "tf32", "f16", "bf16"};

std::string_view name_of(DType type);
std::string_view name_of(Precision precision);

// 16-bit floats as the host stores them. Both round to nearest, ties to even.
struct Half {
  uint16_t bits;
  static Half from(float value);
  explicit operator float() const;
};

struct BFloat {
  uint16_t bits;
  static BFloat from(float value);
  explicit operator float() const;
};

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::f32;
  if constexpr (std::is_same_v<T, Half>) return DType::f16;
  if constexpr (std::is_same_v<T, BFloat>) return DType::bf16;
  if constexpr (std::is_same_v<T, double>) return DType::f64;
  if constexpr (std::is_same_v<T, int8_t>) return DType::i8;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::u8;
  if constexpr (std::is_same_v<T, int32_t>) return DType::i32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::i64;
  if constexpr (std::is_same_v<T, bool>) return DType::boolean;
}

}  // namespace darter
