// Between floats and the u8 steps of a grid, eight at a time.
#pragma once

#include <cstdint>

#include "cuda/common/numbers.cuh"
#include "ir/function.h"

namespace darter::cuda {

// By way of the floats from 2^23 on, whose last bits are whole numbers. Converting is slower.
__device__ __forceinline__ void unpack_steps(uint2 bits, const ir::Grid& grid, float* values) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float shifted = __uint_as_float(__byte_perm(i < 4 ? bits.x : bits.y, 0x4b000000, 0x7440 + i % 4));
    values[i] = (shifted - (0x1p23F + static_cast<float>(grid.zero))) * grid.step;
  }
}

// Two bytes, under the lower half of `above`.
__device__ __forceinline__ uint32_t pack_two_saturated(int first, int second, uint32_t above = 0) {
  uint32_t bits;
  asm("cvt.pack.sat.u8.s32.b32 %0, %2, %1, %3;" : "=r"(bits) : "r"(first), "r"(second), "r"(above));
  return bits;
}

// step(i) gives each as an int, which is saturated.
template <class Step>
__device__ __forceinline__ uint2 pack_saturated(Step step) {
  const auto four = [&](int first) {
    return pack_two_saturated(step(first), step(first + 1),
                              pack_two_saturated(step(first + 2), step(first + 3)));
  };
  return {four(0), four(4)};
}

// Before it is saturated. Ties go to even steps from the zero point, so that is added after the rounding.
// From Ada and Hopper on, one instruction converts and packs two values.
__device__ __forceinline__ int step_of(float value, float per_step, int zero) {
  const float shifted = fmaf(value, per_step, 0x1.8p23F);
#if __CUDA_ARCH__ >= 890
  return __float2int_rn(shifted - (0x1.8p23F - static_cast<float>(zero)));
#else
  return __float_as_int(fmaxf(shifted, 0)) + (zero - 0x4b400000);
#endif
}

__device__ __forceinline__ uint2 pack_steps(const float* values, float per_step, int zero) {
  return pack_saturated([&](int i) { return step_of(values[i], per_step, zero); });
}

// With a zero point of zero.
__device__ __forceinline__ uint2 pack_steps(const float* values, float per_step) {
#if __CUDA_ARCH__ >= 890
  return pack_saturated([&](int i) { return __float2int_rn(values[i] * per_step); });
#else
  return pack_steps(values, per_step, 0);
#endif
}

// The same two for 8-bit floats, which no older card is given. With kRectifies, what is negative becomes
// zero.
template <bool kRectifies = false>
__device__ __forceinline__ uint2 pack_f8(const float* values, float per_step) {
  uint16_t pairs[4] = {};
#if __CUDA_ARCH__ >= 890
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float low = values[2 * i] * per_step, high = values[2 * i + 1] * per_step;
    if constexpr (kRectifies) {
      asm("cvt.rn.satfinite.relu.e4m3x2.f32 %0, %1, %2;" : "=h"(pairs[i]) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pairs[i]) : "f"(high), "f"(low));
    }
  }
#endif
  return {pairs[0] | uint32_t{pairs[1]} << 16, pairs[2] | uint32_t{pairs[3]} << 16};
}

__device__ __forceinline__ void unpack_f8(uint2 bits, float step, float* values) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint32_t halves = 0;
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;"
        : "=r"(halves)
        : "h"(static_cast<uint16_t>((i < 2 ? bits.x : bits.y) >> i % 2 * 16)));
#endif
    const float2 pair = unpack_pair<DType::f16>(halves);
    values[2 * i] = pair.x * step;
    values[2 * i + 1] = pair.y * step;
  }
}

}  // namespace darter::cuda
