// The second launch of a GEMM whose depth is split. A thread finishes a vector, or one element where rows are
// ragged.
#include "cuda/common/divisor.h"
#include "cuda/common/epilogue.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/mma/splits.h"

namespace darter::cuda {
namespace {

// Few threads have work, so small blocks reach more multiprocessors.
constexpr int kBlock = 128;

template <int kWidth>
__global__ void __launch_bounds__(kBlock)
    add_splits(const float* partial, int splits, int count, Divisor channels,
               const __grid_constant__ Epilogue epilogue) {
  const int index = thread_index() * kWidth;
  int pixel = index;
  const int channel = channels.peel(pixel);
  float bias[kWidth] = {}, scale[kWidth], sums[kWidth] = {}, residual[kWidth] = {};
  if (epilogue.bias != nullptr) load_floats<kWidth>(floats_at(epilogue.bias), channel, bias);
  if (epilogue.scale != nullptr) load_floats<kWidth>(floats_at(epilogue.scale), channel, scale);
  begin_kernel();
  if (index >= count) return;

  // Only results of 8 bits can have a grid, and their vectors are whole.
  const int added = pixel * epilogue.residual_pitch + channel;
  if (epilogue.has_residual() && epilogue.residual_grid) {
    if constexpr (kWidth > 1)
      unpack_steps(reinterpret_cast<const uint2&>(element<uint8_t>(epilogue.residual, added)),
                   epilogue.residual_grid, residual);
  } else if (epilogue.has_residual()) {
    load_floats<kWidth>(epilogue.residual, added, residual);
  }
#pragma unroll 4
  for (int split = 0; split < splits; ++split) {
    float terms[kWidth];
    load_floats<kWidth>(floats_at(partial), split * count + index, terms);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums[i] += terms[i];
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) sums[i] = fmaf(sums[i], epilogue.scale != nullptr ? scale[i] : 1, bias[i]);
  finish(epilogue, sums, residual);
  const int result = pixel * epilogue.y_pitch + channel;
  if (epilogue.y.dtype == DType::u8) {
    if constexpr (kWidth > 1)
      reinterpret_cast<uint2&>(element<uint8_t>(epilogue.y, result)) =
          pack_steps(sums, epilogue.y_per_step, epilogue.y_zero);
  } else {
    store_floats<kWidth>(epilogue.y, result, sums);
  }
}

}  // namespace

void launch_add_splits(const float* partial, int splits, int pixels, int channels, const Epilogue& epilogue,
                       bool aligned, cudaStream_t stream) {
  const bool in_vectors = epilogue.scale != nullptr || (aligned && channels % kVector == 0);
  const int count = pixels * channels;
  const auto blocks = static_cast<unsigned>(ceil_div(count, in_vectors ? kBlock * kVector : kBlock));
  launch(in_vectors ? add_splits<kVector> : add_splits<1>, {blocks, kBlock}, stream, partial, splits, count,
         channels, epilogue);
}

}  // namespace darter::cuda
