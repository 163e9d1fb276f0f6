// ONNX's float8e4m3fn: a sign, an exponent with a bias of 7, and three bits of fraction. It has no infinity,
// and all ones is NaN.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace darter {

constexpr float kLargestF8 = 448, kSmallestNormalF8 = 0x1p-6F;

namespace f8 {
constexpr uint32_t kSign = 0x80, kNan = 0x7f;
constexpr uint32_t kDroppedBits = 20, kBiasGap = (127 - 7) << 3;  // Against an f32.
constexpr float kTinyStep = kSmallestNormalF8 / 8;
}  // namespace f8

constexpr float from_f8(uint8_t byte) {
  const uint32_t code = byte & ~f8::kSign;
  const float size = code == f8::kNan ? std::numeric_limits<float>::quiet_NaN()
                     : code < 8       ? static_cast<float>(code) * f8::kTinyStep
                                      : std::bit_cast<float>((code + f8::kBiasGap) << f8::kDroppedBits);
  return byte >= f8::kSign ? -size : size;
}

// The nearest, with ties to even. What is too large gives the largest.
constexpr uint8_t to_f8(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value) & INT32_MAX;
  const auto size = std::bit_cast<float>(bits);
  const uint32_t half = (1U << (f8::kDroppedBits - 1)) - 1 + (bits >> f8::kDroppedBits & 1);
  const uint32_t code =
      size < kSmallestNormalF8 ? std::bit_cast<uint32_t>(size / f8::kTinyStep + 0x1p23F) & 15
      : size == size           ? std::min(((bits + half) >> f8::kDroppedBits) - f8::kBiasGap, f8::kNan - 1)
                               : f8::kNan;
  return static_cast<uint8_t>(code | (std::bit_cast<uint32_t>(value) >> 24 & f8::kSign));
}

}  // namespace darter
