// Arithmetic on 16-bit floats, and on NaN.
#pragma once

#include <cstdint>

#include "darter/types.h"

namespace darter::cuda {

// ---- Two 16-bit floats in one word. CUDA's own headers for them would add a second to each file's build.

template <DType kType>
__device__ __forceinline__ float2 unpack_pair(uint32_t bits) {
  if constexpr (kType == DType::f16) {
    float2 pair;
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(pair.x), "=f"(pair.y)
        : "r"(bits));
    return pair;
  } else {
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
  }
}

template <DType kType>
__device__ __forceinline__ uint32_t pack_pair(float low, float high) {
  uint32_t bits;
  if constexpr (kType == DType::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

// ---- Minimum and maximum that give NaN for NaN, which fminf and fmaxf do not.

__device__ __forceinline__ float larger(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ __forceinline__ float smaller(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

template <class T>
__device__ __forceinline__ T larger(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
__device__ __forceinline__ T smaller(T a, T b) {
  return a < b || a != a ? a : b;
}

template <DType kType>
__device__ __forceinline__ uint32_t larger_pair(uint32_t a, uint32_t b) {
  if constexpr (kType == DType::f16) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

template <DType kType>
__device__ __forceinline__ uint32_t smaller_pair(uint32_t a, uint32_t b) {
  if constexpr (kType == DType::f16) {
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

}  // namespace darter::cuda
