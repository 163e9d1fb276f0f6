#pragma once

#include "cuda/common/element.cuh"
#include "cuda/common/prologue.h"

namespace darter::cuda {

__device__ __forceinline__ uint4 vector_at(const void* data, int index) {
  return *reinterpret_cast<const uint4*>(static_cast<const uint16_t*>(data) + index);
}

template <DType kType>
__device__ __forceinline__ uint4 multiply_vector(const uint4& a, const uint4& b) {
  return {multiply_pair<kType>(a.x, b.x), multiply_pair<kType>(a.y, b.y), multiply_pair<kType>(a.z, b.z),
          multiply_pair<kType>(a.w, b.w)};
}

template <DType kType>
__device__ __forceinline__ uint4 scale_vector(const uint4& x, const uint4& factors, const uint4& shifts,
                                              const Prologue& bounds) {
  const uint32_t low = pack_pair<kType>(bounds.low, bounds.low),
                 high = pack_pair<kType>(bounds.high, bounds.high);
  const auto pair = [&](uint32_t value, uint32_t factor, uint32_t shift) {
    return smaller_pair<kType>(larger_pair<kType>(multiply_add_pair<kType>(value, factor, shift), low), high);
  };
  return {pair(x.x, factors.x, shifts.x), pair(x.y, factors.y, shifts.y), pair(x.z, factors.z, shifts.z),
          pair(x.w, factors.w, shifts.w)};
}

}  // namespace darter::cuda
