// Arithmetic on 16-bit floats, and on NaN.
#pragma once

#include <cstdint>

#include "darter/types.h"

namespace darter::cuda {

// Turing lacks the instructions for bf16, for converting pairs, and for a maximum that keeps NaN.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kIsTuring = true;
#else
constexpr bool kIsTuring = false;
#endif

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
  if constexpr (kIsTuring && kType == DType::f16) {
    asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
        : "=r"(bits)
        : "f"(low), "f"(high));
  } else if constexpr (kIsTuring) {
    const auto rounded = [](float value) {
      const uint32_t wide = __float_as_uint(value);
      return value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    };
    bits = rounded(low) | rounded(high) << 16;
  } else if constexpr (kType == DType::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

// With a ReLU that keeps NaN. Not for Turing.
template <DType kType>
__device__ __forceinline__ uint32_t pack_rectified_pair(float low, float high) {
  uint32_t bits;
  if constexpr (kType == DType::f16) {
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

template <DType kType>
__device__ __forceinline__ uint32_t multiply_add_pair(uint32_t a, uint32_t b, uint32_t c) {
  if constexpr (kType == DType::f16) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else if constexpr (kIsTuring) {
    const float2 first = unpack_pair<kType>(a), second = unpack_pair<kType>(b), third = unpack_pair<kType>(c);
    a = pack_pair<kType>(fmaf(first.x, second.x, third.x), fmaf(first.y, second.y, third.y));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// Ampere has no plain product of bf16, and adding -0 changes nothing.
template <DType kType>
__device__ __forceinline__ uint32_t multiply_pair(uint32_t a, uint32_t b) {
  return multiply_add_pair<kType>(a, b, 0x80008000);
}

// ---- Minimum and maximum that give NaN for NaN, which fminf and fmaxf do not.

__device__ __forceinline__ float larger(float a, float b) {
  if constexpr (kIsTuring) {
    return a > b || a != a ? a : b;
  } else {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
}

__device__ __forceinline__ float smaller(float a, float b) {
  if constexpr (kIsTuring) {
    return a < b || a != a ? a : b;
  } else {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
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
  if constexpr (kIsTuring) {
    const float2 first = unpack_pair<kType>(a), second = unpack_pair<kType>(b);
    a = pack_pair<kType>(larger(first.x, second.x), larger(first.y, second.y));
  } else if constexpr (kType == DType::f16) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

template <DType kType>
__device__ __forceinline__ uint32_t smaller_pair(uint32_t a, uint32_t b) {
  if constexpr (kIsTuring) {
    const float2 first = unpack_pair<kType>(a), second = unpack_pair<kType>(b);
    a = pack_pair<kType>(smaller(first.x, second.x), smaller(first.y, second.y));
  } else if constexpr (kType == DType::f16) {
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

}  // namespace darter::cuda
