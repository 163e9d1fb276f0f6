#pragma once

#include "cuda/common/element.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/elementwise/quantise.h"

namespace darter::cuda {

// Writes the vector that starts at this channel into the u8 tensor y.
__device__ __forceinline__ void store_rounded(const Rounding& rounding, const Tensor& y, int index,
                                              int channel, float (&values)[kVector]) {
  if (rounding.factors != nullptr) {
    float factors[kVector];
    load_floats<kVector>(floats_at(rounding.factors), channel, factors);
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[i] *= factors[i];
  }
  reinterpret_cast<uint2&>(element<uint8_t>(y, index)) =
      rounding.zero == ir::Grid::kF8 ? pack_f8(values, rounding.per_step)
                                     : pack_steps(values, rounding.per_step, rounding.zero);
}

}  // namespace darter::cuda
