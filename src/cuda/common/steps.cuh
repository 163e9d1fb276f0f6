// Between floats and the u8 steps of a grid, eight at a time.
#pragma once

#include <cstdint>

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
    return pack_two_saturated(step(first), step(first + 1), pack_two_saturated(step(first + 2), step(first + 3)));
  };
  return {four(0), four(4)};
}

// Before it is saturated. Ties go to even steps from the zero point, so that is added after the rounding. From
// Ada and Hopper on, one instruction converts and packs two values.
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

}  // namespace darter::cuda
