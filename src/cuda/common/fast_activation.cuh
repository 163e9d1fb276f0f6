// Activations for results that are rounded to 16 bits. An epilogue has a budget of about ten instructions an
// element, so each smooth function is built on one hardware tanh, whose error lies below that rounding.
#pragma once

#include "cuda/common/numbers.cuh"
#include "ir/function.h"

namespace darter::cuda {

__device__ __forceinline__ float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float fast_silu(float x, float a) {
  return fmaf(0.5F * x, fast_tanh(0.5F * a * x), 0.5F * x);
}

// The first polynomial is a fit to the erf form, within 3e-5. It turns down far out, hence the limit.
__device__ __forceinline__ float fast_gelu(float x, bool erf) {
  const float c1 = erf ? 0.7975078843F : 0.7978845608F;
  const float c3 = erf ? 0.0370056460F : 0.0356774081F;
  const float c5 = erf ? -0.000351516788F : 0.0F;
  const float square = fminf(x * x, 50);
  return fmaf(0.5F * x, fast_tanh(x * fmaf(square, fmaf(square, c5, c3), c1)), 0.5F * x);
}

template <int kCount>
__device__ __forceinline__ void activate_fast(const ir::Activation& activation, float (&values)[kCount]) {
  using ir::Fn;
  const auto each = [&](auto function) {
#pragma unroll
    for (float& value : values) value = function(value);
  };
  const float a = activation.a;
  const float b = activation.b;
  // Related functions share a loop, because every call site holds a copy of each.
  if (activation.fn == Fn::identity) return;
  if (activation.fn == Fn::relu) {
    each([](float x) { return larger(x, 0.0F); });
  } else if (activation.fn == Fn::clip) {
    each([&](float x) { return smaller(larger(x, a), b); });
  } else if (activation.fn == Fn::silu) {
    each([&](float x) { return fast_silu(x, a); });
  } else if (activation.fn == Fn::gelu || activation.fn == Fn::gelu_tanh) {
    each([&](float x) { return fast_gelu(x, activation.fn == Fn::gelu); });
  } else if (activation.fn == Fn::sigmoid || activation.fn == Fn::tanh) {
    const float scale = activation.fn == Fn::sigmoid ? 0.5F : 1.0F;
    each([&](float x) { return fmaf(scale, fast_tanh(scale * x), 1 - scale); });
  } else if (activation.fn == Fn::leaky_relu) {
    each([&](float x) { return x < 0 ? a * x : x; });
  } else {
    const bool gated = activation.fn == Fn::hard_swish;
    each([&](float x) { return (gated ? x : 1) * smaller(larger(fmaf(a, x, b), 0.0F), 1.0F); });
  }
}

}  // namespace darter::cuda
