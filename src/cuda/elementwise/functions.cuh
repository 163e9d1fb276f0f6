// One link of a Map chain, applied to the kWidth elements that a thread holds.
#pragma once

#include "base/f8.h"
#include "cuda/common/activation.cuh"

namespace darter::cuda {

// Functions that are long and seldom hot. One copy, not inlined, keeps the kernels small.
__device__ __noinline__ inline float apply_rare(ir::Fn fn, float x, float y, float a) {
  using ir::Fn;
  switch (fn) {
    case Fn::sign: return x > 0 ? 1 : x < 0 ? -1 : x;
    case Fn::floor: return floorf(x);
    case Fn::ceil: return ceilf(x);
    case Fn::round: return rintf(x);
    case Fn::sqrt: return sqrtf(x);
    case Fn::reciprocal: return 1 / x;
    case Fn::log: return logf(x);
    case Fn::erf: return erff(x);
    case Fn::softplus: return larger(x, 0.0F) + log1pf(expf(-fabsf(x)));
    case Fn::elu: return x < 0 ? a * expm1f(x) : x;
    case Fn::sin: return sinf(x);
    case Fn::cos: return cosf(x);
    case Fn::tan: return tanf(x);
    case Fn::asin: return asinf(x);
    case Fn::acos: return acosf(x);
    case Fn::atan: return atanf(x);
    case Fn::sinh: return sinhf(x);
    case Fn::cosh: return coshf(x);
    case Fn::asinh: return asinhf(x);
    case Fn::acosh: return acoshf(x);
    case Fn::atanh: return atanhf(x);
    case Fn::is_nan: return x != x;
    case Fn::logical_not: return x == 0;
    case Fn::pow: return powf(x, y);
    case Fn::fmod: return fmodf(x, y);
    case Fn::mod: {
      const float rest = fmodf(x, y);
      return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
    }
    case Fn::equal: return x == y;
    case Fn::less: return x < y;
    case Fn::less_equal: return x <= y;
    case Fn::logical_and: return x != 0 && y != 0;
    case Fn::logical_or: return x != 0 || y != 0;
    case Fn::logical_xor: return (x != 0) != (y != 0);
    case Fn::bit_and: return static_cast<float>(cast<int64_t>(x) & cast<int64_t>(y));
    case Fn::bit_or: return static_cast<float>(cast<int64_t>(x) | cast<int64_t>(y));
    case Fn::bit_xor: return static_cast<float>(cast<int64_t>(x) ^ cast<int64_t>(y));
    default: return x;
  }
}

constexpr bool is_common(ir::Fn fn) {
  using ir::Fn;
  return ir::is_activation(fn) || fn == Fn::neg || fn == Fn::abs || fn == Fn::square || fn == Fn::exp ||
         fn == Fn::add || fn == Fn::sub || fn == Fn::mul || fn == Fn::div || fn == Fn::min || fn == Fn::max ||
         fn == Fn::prelu;
}

// Everything but the functions of three values; beyond one vector, only the common functions. `y` is ignored
// by functions of one value.
template <int kWidth>
__device__ __forceinline__ void apply(const ir::Link& link, float (&x)[kWidth], const float (&y)[kWidth]) {
  using ir::Fn;
  if (ir::is_activation(link.fn)) return activate({link.fn, link.a, link.b}, x);
  const auto each = [&](auto function) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) x[i] = function(x[i], y[i]);
  };
  switch (link.fn) {
    case Fn::neg: return each([](float u, float) { return -u; });
    case Fn::abs: return each([](float u, float) { return fabsf(u); });
    case Fn::square: return each([](float u, float) { return u * u; });
    case Fn::exp: return each([](float u, float) { return expf(u); });
    case Fn::quantise:
      if (link.b == ir::Grid::kF8)
        return each([&](float u, float) { return static_cast<float>(to_f8(u / link.a)); });
      return each([&](float u, float) { return fminf(fmaxf(rintf(u / link.a) + link.b, 0), 255); });
    case Fn::dequantise:
      if (link.b == ir::Grid::kF8)
        return each([&](float u, float) { return from_f8(static_cast<uint8_t>(u)) * link.a; });
      return each([&](float u, float) { return (u - link.b) * link.a; });
    case Fn::add: return each([](float u, float v) { return u + v; });
    case Fn::sub: return each([](float u, float v) { return u - v; });
    case Fn::mul: return each([](float u, float v) { return u * v; });
    case Fn::div: return each([](float u, float v) { return u / v; });
    case Fn::min: return each([](float u, float v) { return smaller(u, v); });
    case Fn::max: return each([](float u, float v) { return larger(u, v); });
    case Fn::prelu: return each([](float u, float v) { return u < 0 ? u * v : u; });
    default:
      if constexpr (kWidth <= kVector)
        each([&](float u, float v) { return apply_rare(link.fn, u, v, link.a); });
  }
}

// A negative exponent truncates to zero, unless the base is a unit.
__device__ __forceinline__ int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  uint64_t square = base;
  for (uint64_t bits = exponent; bits != 0; bits /= 2, square *= square) result *= bits % 2 != 0 ? square : 1;
  return static_cast<int64_t>(result);
}

// Overflow wraps round. Functions that have no integer form go through f32.
__device__ __forceinline__ int64_t apply_integer(const ir::Link& link, int64_t x, int64_t y) {
  using ir::Fn;
  const uint64_t u = x;
  const uint64_t v = y;
  switch (link.fn) {
    case Fn::identity:
    case Fn::floor:
    case Fn::ceil:
    case Fn::round: return x;
    case Fn::relu: return larger<int64_t>(x, 0);
    case Fn::clip: return smaller(larger(x, cast<int64_t>(link.a)), cast<int64_t>(link.b));
    case Fn::neg: return -u;
    case Fn::abs: return x < 0 ? -u : u;
    case Fn::square: return u * u;
    case Fn::add: return u + v;
    case Fn::sub: return u - v;
    case Fn::mul: return u * v;
    case Fn::div: return y == 0 ? 0 : y == -1 ? -u : x / y;
    case Fn::pow: return integer_power(x, y);
    case Fn::min: return smaller(x, y);
    case Fn::max: return larger(x, y);
    case Fn::mod:
    case Fn::fmod: {
      const int64_t rest = y == 0 || y == -1 ? 0 : x % y;
      return link.fn == Fn::mod && rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
    }
    case Fn::prelu: return x < 0 ? u * v : u;
    case Fn::equal: return x == y;
    case Fn::less: return x < y;
    case Fn::less_equal: return x <= y;
    case Fn::bit_and: return x & y;
    case Fn::bit_or: return x | y;
    case Fn::bit_xor: return x ^ y;
    default: {
      float value[] = {static_cast<float>(x)};
      apply(link, value, {static_cast<float>(y)});
      return cast<int64_t>(value[0]);
    }
  }
}

__device__ __forceinline__ void apply(const ir::Link& link, int64_t (&x)[1], const int64_t (&y)[1]) {
  x[0] = apply_integer(link, x[0], y[0]);
}

}  // namespace darter::cuda
