#pragma once

#include "cuda/common/activation.cuh"
#include "cuda/common/epilogue.h"

namespace darter::cuda {

// Turns sums that already hold their bias into results. `residual` is zero where there is none.
template <int kCount>
__device__ __forceinline__ void finish(const Epilogue& epilogue, float (&sums)[kCount],
                                       const float (&residual)[kCount]) {
  const auto add_residual = [&](ir::Residual when) {
    if (epilogue.order != when) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] += residual[i];
  };
  add_residual(ir::Residual::before);
  activate(epilogue.activation, sums);
  add_residual(ir::Residual::after);
}

// The whole epilogue of one element. `y_offset` places a MatMul's matrix.
__device__ __forceinline__ void finish_element(const Epilogue& epilogue, int pixel, int channel, float sum,
                                               int y_offset = 0) {
  float sums[] = {epilogue.bias != nullptr ? sum + epilogue.bias[channel] : sum};
  float residual[] = {0};
  if (epilogue.order != ir::Residual::none) {
    residual[0] = load_float(epilogue.residual, pixel * epilogue.residual_pitch + channel);
  }
  finish(epilogue, sums, residual);
  store_float(epilogue.y, y_offset + pixel * epilogue.y_pitch + channel, sums[0]);
}

}  // namespace darter::cuda
