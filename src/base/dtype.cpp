#include "base/dtype.h"

#include <bit>
#include <cmath>

namespace darter {

std::string_view name_of(DType type) {
  constexpr std::string_view kNames[] = {"f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"};
  return kNames[static_cast<int>(type)];
}

std::string_view name_of(Precision precision) { return kPrecisionNames[static_cast<int>(precision)]; }

Half Half::from(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float size = std::fabs(value);
  const auto bits = std::bit_cast<uint32_t>(size);
  uint32_t rest = 0;
  if (std::isnan(value)) {
    rest = 0x7e00;
  } else if (size >= 65520.0F) {
    rest = 0x7c00;
  } else if (size < 0x1p-14F) {
    // Floats from 0.5 up are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    rest = std::bit_cast<uint32_t>(size + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else {
    rest = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  }
  return {static_cast<uint16_t>(sign | rest)};
}

Half::operator float() const {
  const uint32_t rest = bits & 0x7fffU;
  const float size = rest >= 0x7c00 ? std::bit_cast<float>(rest << 13 | 0x7f800000)
                                    : std::bit_cast<float>(rest << 13) * 0x1p112F;
  return bits & 0x8000 ? -size : size;
}

BFloat BFloat::from(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return {static_cast<uint16_t>(bits >> 16 | 0x40)};
  return {static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

BFloat::operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

}  // namespace darter
