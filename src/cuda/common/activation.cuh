// The functions that an epilogue may hold.
#pragma once

#include "cuda/common/element.cuh"
#include "ir/function.h"

namespace darter::cuda {

// Within a few units in the last place of f32, and several times cheaper than expf and a true division.
__device__ __forceinline__ float exp2_fast(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ __forceinline__ float reciprocal_fast(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

constexpr float kLog2E = 1.44269504F;

// sigmoid(slope x).
__device__ __forceinline__ float sigmoid(float x, float slope = 1) {
  return reciprocal_fast(1 + exp2_fast(x * (-kLog2E * slope)));
}

// Calls visit(f) with the activation as a function f of one float. The switch stays outside the caller's
// loop.
template <class Visit>
__device__ __forceinline__ void with_activation(ir::Fn fn, float a, float b, Visit visit) {
  using ir::Fn;
  const auto clip = [](float x, float low, float high) { return smaller(larger(x, low), high); };
  switch (fn) {
    case Fn::relu: return visit([](float x) { return larger(x, 0.0F); });
    case Fn::clip: return visit([=](float x) { return clip(x, a, b); });
    case Fn::leaky_relu: return visit([=](float x) { return x < 0 ? a * x : x; });
    case Fn::hard_sigmoid: return visit([=](float x) { return clip(a * x + b, 0, 1); });
    case Fn::hard_swish: return visit([=](float x) { return x * __saturatef(a * x + b); });
    case Fn::sigmoid: return visit([](float x) { return sigmoid(x); });
    case Fn::silu: return visit([=](float x) { return x * sigmoid(x, a); });
    case Fn::tanh: return visit([](float x) { return tanhf(x); });
    case Fn::gelu: return visit([](float x) { return 0.5F * x * (1 + erff(x * 0.707106781F)); });
    // 1 + tanh(u) is 2 sigmoid(2 u).
    case Fn::gelu_tanh:
      return visit([](float x) { return x * sigmoid(x + 0.044715F * x * x * x, 1.59576912F); });
    default: return;
  }
}

template <int kCount>
__device__ __forceinline__ void activate(const ir::Activation& activation, float (&values)[kCount]) {
  with_activation(activation.fn, activation.a, activation.b, [&](auto function) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = function(values[i]);
  });
}

}  // namespace darter::cuda
