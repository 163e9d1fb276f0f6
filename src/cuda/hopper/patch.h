// What the host gives the patch kernel, for windows over few channels.
#pragma once

#include "cuda/hopper/gemm.h"

namespace darter::cuda {

constexpr int kPatchSide = 8;  // A tile is this many output pixels each way.
constexpr int kPatchMaxSteps = 128;
constexpr int kPatchMaxConsumers = 4;
constexpr int kPatchColumns[] = {16, 32, 64};

// The filter in a column of the product. Under this order a thread's sums are neighbours in memory.
constexpr int patch_filter(int columns, int column) {
  const int run = columns == 16 ? 4 : 8;
  const int group = column / 8;
  return group / (run / 2) * 4 * run + column % 8 / 2 * run + group % (run / 2) * 2 + column % 2;
}

struct PatchArguments {
  // A box is one plane of one block of channels. A plane has every stride_x-th pixel of the patch's rows, so
  // that neighbouring outputs read neighbouring pixels.
  CUtensorMap map;
  int blocks, block_channels;
  Clips clips;
  int stride_y, stride_x, pad_y, pad_x;
  int box_bytes, box_pitch;
  int line_bytes;  // From the pixels that one row of outputs reads to those of the next.

  // For each tile of filters, steps of 16 channels of one tap: [2 halves of K][columns][8 elements].
  const std::byte* weights;
  int steps;
  int offsets[kPatchMaxSteps];  // Of each step's first pixel within a stage, in bytes.
  Divisor group_filters;
  int group_channels;

  int tiles;
  Divisor tiles_across, tiles_down;
  int height, width, filters;  // Of the output.
  Epilogue epilogue;           // Its bias is in the order of patch_filter().

  int consumers, stages;  // Each consumer has stages of its own.
  bool backwards;

  __host__ __device__ int stage_bytes() const { return blocks * stride_x * box_pitch; }
  __host__ __device__ int shared_bytes(int columns) const {
    return consumers * stages * stage_bytes() + steps * columns * 32 + 256;
  }
};

// `variant` indexes kPatchColumns.
void launch_patch(int variant, DType dtype, const PatchArguments& arguments, int blocks, cudaStream_t stream);

}  // namespace darter::cuda
