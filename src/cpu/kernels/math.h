// Transcendental functions of vectors, within a few units in the last place of 1 or of the result.
#pragma once

#include "cpu/kernels/simd.h"

namespace darter::cpu::DARTER_ISA {

// first + x (second + x (...))
template <class... Rest>
DARTER_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return polynomial(x, rest...) * x + first;
  }
}

DARTER_INLINE Vec unit_clip(Vec x) { return at_most(at_least(x, Vec{}), splat(1)); }
DARTER_INLINE Vec magnitude(Vec x) { return from_bits(bits_of(x) & INT32_MAX); }
DARTER_INLINE Vec with_sign_of(Vec positive, Vec x) {
  return from_bits(bits_of(positive) | (bits_of(x) & INT32_MIN));
}

constexpr float kLog2OfE = 1.44269504F;
// ln(2) in two parts, of which the first has an exact product with any exponent.
constexpr float kLn2High = 0x1.62ep-1F, kLn2Low = 3.19461849e-5F;
// Adding this leaves no bits for a fraction, which rounds to an integer.
constexpr float kRounder = 0x1.8p23F;

// e^(unit r) for |unit r| <= ln(2) / 2, where a constant unit folds into the coefficients. This and the
// polynomial for 2^x are minimax fits of the relative error.
DARTER_INLINE Vec small_exponential(Vec r, float unit = 1) {
  const float square = unit * unit;
  return polynomial(r, 1.F, unit, 0.49999231F * square, 0.16667114F * square * unit,
                    0.04189012F * square * square, 0.00831253F * square * square * unit);
}

// e^x = 2^n e^r
DARTER_INLINE Vec exponential(Vec x) {
  // Beyond these bounds the result is zero or infinite.
  x = at_most(at_least(x, splat(-104.5F)), splat(89));
  const Vec shifted = x * kLog2OfE + kRounder;
  const Vec n = shifted - kRounder;
  const Vec r = x - n * kLn2High - n * kLn2Low;
  const Vec power = small_exponential(r);
#ifdef __AVX512F__
  return _mm512_scalef_ps(power, n);
#else
  // In two factors, since 2^n itself may be out of range.
  const Ints whole = bits_of(shifted) - bits_of(splat(kRounder));
  const Ints half = whole >> 1;
  return power * from_bits((half + 127) << 23) * from_bits((whole - half + 127) << 23);
#endif
}

// 2^x for -127 <= x <= 128.
DARTER_INLINE Vec bounded_power_of_two(Vec x) {
#ifdef __AVX512F__
  const Vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  return _mm512_scalef_ps(
      polynomial(fraction, 1.F, 0.69315131F, 0.24016445F, 0.05579991F, 0.00901703F, 0.00186713F), x);
#else
  const Vec shifted = x + (kRounder + 127);
  const Vec fraction = x - (shifted - (kRounder + 127));
  return small_exponential(fraction, 1 / kLog2OfE) * from_bits(bits_of(shifted) << 23);
#endif
}

// 2^x. Going through it for e^x rounds the exponent, which matters only where the result is far from 1.
DARTER_INLINE Vec power_of_two(Vec x) {
#ifndef __AVX512F__
  // The bounds give the exponent fields of zero and of infinity.
  x = at_most(at_least(x, splat(-127)), splat(128));
#endif
  return bounded_power_of_two(x);
}

// 1 / (1 + e^-(slope x)). There is a division anyway, so the power is a ratio too, which takes fewer steps
// than a polynomial: 2^f is (c + f^2 + b f) / (c + f^2 - b f) within 5e-7 for |f| <= 1/2.
class Sigmoid {
 public:
  // At the bound the divisor overflows, which gives zero, or the power no longer counts, which gives one.
  DARTER_INLINE explicit Sigmoid(float slope = 1)
      : factor_(splat(slope * -kLog2OfE)), bound_(126 / magnitude(factor_)) {}

  DARTER_INLINE Vec operator()(Vec x) const {
    x = at_most(at_least(x, -bound_), bound_);
    const Vec shifted = x * factor_ + (kRounder + 127);
    const Vec fraction = x * factor_ - (shifted - (kRounder + 127));
    const Vec even = fraction * fraction + 25.039109F;
    const Vec above = even + 8.6778397F * fraction;
    const Vec below = even - 8.6778397F * fraction;
    return below / (below + above * from_bits(bits_of(shifted) << 23));
  }

 private:
  Vec factor_, bound_;
};

// Within 2e-4 of the result, which is far less than a step of 8 bits. It spares the division of long vectors.
#ifdef __AVX512F__
class RoughSigmoid {
 public:
  DARTER_INLINE explicit RoughSigmoid(float slope = 1) : factor_(splat(slope * -kLog2OfE)) {}

  DARTER_INLINE Vec operator()(Vec x) const {
    x *= factor_;
    const Vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    // Rounding towards zero keeps the power finite.
    const Vec divisor =
        1 + _mm512_scalef_round_ps(polynomial(fraction, 1.F, 0.6951168F, 0.2276450F, 0.0770670F), x,
                                   _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
    // Without Newton's step, the estimate's error would grow with a SiLU's input.
    const Vec estimate = _mm512_rcp14_ps(divisor);
    return estimate * (2 - divisor * estimate);
  }

 private:
  Vec factor_;
};
#else
using RoughSigmoid = Sigmoid;
#endif

// Near zero the closed forms below cancel, so the first terms of the Taylor series take over.
constexpr float kNearZero = 0.25F;

DARTER_INLINE Vec hyperbolic_tangent(Vec x) {
  const Vec near = x * polynomial(x * x, 1.F, -1.F / 3, 2.F / 15, -17.F / 315, 62.F / 2835);
  const Vec far = with_sign_of(1 - 2 / (power_of_two(2 * kLog2OfE * magnitude(x)) + 1), x);
  return magnitude(x) < kNearZero ? near : far;
}

// e^x - 1
DARTER_INLINE Vec exponential_less_one(Vec x) {
  const Vec near = x * polynomial(x, 1.F, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720);
  return magnitude(x) < kNearZero ? near : exponential(x) - 1;
}

// ln(1 + x) for -1/2 <= x <= 1, by the series of 2 atanh(x / (2 + x)).
DARTER_INLINE Vec small_logarithm(Vec x) {
  const Vec s = x / (2 + x);
  // Since 2 s is x - x s, the first term needs no rounding.
  return x - s * (x - s * s * polynomial(s * s, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9, 2.F / 11, 2.F / 13));
}

// ln(2^n m) = n ln(2) + ln(m), where m lies between the square roots of a half and of two.
DARTER_INLINE Vec logarithm(Vec x) {
  const Ints is_denormal = x < 0x1p-126F;
  const Ints bits = bits_of(magnitude(is_denormal ? x * 0x1p24F : x));
  const Ints whole = (bits - bits_of(splat(0.70710678F))) >> 23;
  const Vec n = __builtin_convertvector(whole - (is_denormal & 24), Vec);
  const Vec result = n * kLn2High + (n * kLn2Low + small_logarithm(from_bits(bits - whole * (1 << 23)) - 1));
  const Vec unless_positive = x == 0 ? splat(-kInfinity) : splat(__builtin_nanf(""));
  return x > 0 ? (x < kInfinity ? result : x) : unless_positive;
}

DARTER_INLINE Vec softplus(Vec x) { return at_least(x, Vec{}) + small_logarithm(exponential(-magnitude(x))); }

// Up to here, a count of quarter turns has exact products with the first two parts of pi / 2.
constexpr float kWidestAngle = 4096;

// sin(x + quarters * pi / 2), by Taylor's series around the nearest quarter turn.
DARTER_INLINE Vec sine(Vec x, int quarters) {
  const Vec shifted = x * 0.636619772F + kRounder;
  const Vec n = shifted - kRounder;
  const Vec r = x - n * 0x1.92p0F - n * 0x1.fb4p-12F - n * 0x1.4442d2p-24F, square = r * r;
  const Vec odd = r * polynomial(square, 1.F, -1.F / 6, 1.F / 120, -1.F / 5040, 1.F / 362880);
  const Vec even = polynomial(square, 1.F, -1.F / 2, 1.F / 24, -1.F / 720, 1.F / 40320, -1.F / 3628800);
  const Ints turn = bits_of(shifted) + quarters;
  const Vec value = (turn & 1) != 0 ? even : odd;
  return (turn & 2) != 0 ? -value : value;
}

// 1 - erf(x) for x >= 0, by formula 7.1.26 of Abramowitz and Stegun.
DARTER_INLINE Vec erf_complement(Vec x) {
  const Vec t = 1 / (1 + 0.3275911F * x);
  return t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F) *
         power_of_two(x * x * -kLog2OfE);
}

DARTER_INLINE Vec error_function(Vec x) {
  const Vec near = 1.12837917F * x * polynomial(x * x, 1.F, -1.F / 3, 1.F / 10, -1.F / 42, 1.F / 216);
  return magnitude(x) < kNearZero ? near : with_sign_of(1 - erf_complement(magnitude(x)), x);
}

// relu(x) less |x| times the normal distribution's tail, whose logarithm is a minimax fit that keeps the
// result within 2e-7. It turns back far beyond the bound.
DARTER_INLINE Vec gelu(Vec x) {
  const Vec distance = at_most(magnitude(x), splat(10));
  const Vec exponent = polynomial(distance, -1.F, -1.15112184F, -0.459041522F, -0.053027656F, 7.82349764e-3F,
                                  -6.89339327e-4F, 2.38613779e-5F);
  return at_least(x, Vec{}) - distance * bounded_power_of_two(exponent);
}

// Within 1e-4, for a result in 8 bits: the normal distribution as a sigmoid of an odd polynomial, which is a
// minimax fit that turns back far beyond the bound on the square.
DARTER_INLINE Vec rough_gelu(Vec x) {
  return x *
         RoughSigmoid()(x * polynomial(at_most(x * x, splat(36)), 1.595016F, 0.07401129F, -0.0007030336F));
}

// (1 + tanh(u)) / 2 is sigmoid(2 u).
DARTER_INLINE Vec gelu_tanh(Vec x) { return x * Sigmoid()(x * (1.59576912F + 0.0713548163F * x * x)); }

}  // namespace darter::cpu::DARTER_ISA
