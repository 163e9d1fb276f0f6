// What the host gives the stem kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "cuda/common/epilogue.h"
#include "cuda/elementwise/quantise.h"

namespace darter::cuda {

constexpr int kStemColumns = 120;       // Of the convolution's output, in one block.
constexpr int kStemPooledColumns = 59;  // What a 3 x 3 pool of stride 2 makes of them.
constexpr int kStemMaxStepsATap = 4;    // Which keeps a patch within one column for each thread.
constexpr int kStemStepBytes = 64 * 16 * 2;

struct StemArguments {
  const std::byte* input;
  bool wide_input;  // In f32.
  int64_t image_stride, row_stride, column_stride, channel_stride;
  int height, width, channels;
  int stride_y, stride_x, pad_y, pad_x;  // stride_x is 1 or 2.
  int conv_height, conv_width;

  // For each tile of 64 filters, steps of [2 halves of K][64 rows][8 elements].
  const std::byte* weights;
  int filters, filter_tiles;
  int stacked_rows;         // Output rows that one product gives, when the filters do not fill its 64 rows.
  int taps_y, steps_a_tap;  // taps_y covers all the stacked rows.
  Epilogue epilogue;        // Its y is the pool's result, if there is one.
  Rounding rounding;        // If that is u8.

  bool pooled;
  int pool_pad_y, pool_pad_x;
  int output_height, output_width;
  int block_rows;  // Of the output.

  // A unit is the 16 bytes that lie between the windows of neighbouring outputs.
  __host__ __device__ int row_units() const { return kStemColumns - 1 + 2 * steps_a_tap; }
  __host__ __device__ int patch_rows() const {
    return (pooled ? 2 * block_rows : block_rows - stacked_rows) * stride_y + taps_y;
  }
  __host__ __device__ int weight_bytes() const { return taps_y * steps_a_tap * kStemStepBytes; }
  __host__ __device__ int patch_bytes() const { return (patch_rows() * row_units() * 16 + 127) & ~127; }
  // The weights come second, because compute-sanitizer takes the patch's overlapping windows for a dense
  // matrix, which from its last row would reach 2 KiB past its end.
  __host__ __device__ int shared_bytes() const { return patch_bytes() + weight_bytes() + 8; }
};

void launch_stem(DType dtype, const StemArguments& arguments, int images, cudaStream_t stream);

}  // namespace darter::cuda
