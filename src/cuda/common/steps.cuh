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

// step(i) gives each as an int, which is saturated.
template <class Step>
__device__ __forceinline__ uint2 pack_saturated(Step step) {
  const auto four = [&](int first) {
    uint32_t bits;
    asm("{ .reg .b32 high; cvt.pack.sat.u8.s32.b32 high, %4, %3, 0; cvt.pack.sat.u8.s32.b32 %0, %2, %1, "
        "high; }"
        : "=r"(bits)
        : "r"(step(first)), "r"(step(first + 1)), "r"(step(first + 2)), "r"(step(first + 3)));
    return bits;
  };
  return {four(0), four(4)};
}

__device__ __forceinline__ uint2 pack_steps(const float* values, float per_step, int zero) {
  return pack_saturated([&](int i) {
    return __float_as_int(fmaxf(fmaf(values[i], per_step, 0x1.8p23F), 0)) + (zero - 0x4b400000);
  });
}

// With a zero point of zero. From Ada and Hopper on, one instruction rounds and packs two values.
__device__ __forceinline__ uint2 pack_steps(const float* values, float per_step) {
#if __CUDA_ARCH__ >= 890
  return pack_saturated([&](int i) { return __float2int_rn(values[i] * per_step); });
#else
  return pack_steps(values, per_step, 0);
#endif
}

}  // namespace darter::cuda
