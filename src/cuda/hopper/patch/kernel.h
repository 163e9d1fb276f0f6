// What the host gives the patch kernel, for windows over few channels. Its channels have 16 bits, so in 8
// bits each stands for two.
#pragma once

#include "cuda/hopper/gemm.h"

namespace darter::cuda {

constexpr int kPatchSide = 8;  // A product takes this many output pixels each way.
constexpr int kPatchMaxSteps = 128;

struct PatchVariant {
  int columns;
  int consumers, blocks;  // The most that a multiprocessor's registers hold.
  int products = 1;       // Of a tile, one under the other. They share its fixed costs.
};
constexpr PatchVariant kPatchVariants[] = {{16, 4, 2}, {32, 4, 2}, {64, 4, 1}};

// The filter in a column of the product. Under this order a thread's sums are neighbours in memory: eight of
// each 32 columns, and four of any 16 that are left.
constexpr int patch_filter(int columns, int column) {
  const int first = column / 32 * 32, run = first + 32 <= columns ? 8 : 4;
  return first + column % 8 / 2 * run + column % 32 / 8 * 2 + column % 2;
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
  int offsets[kPatchMaxSteps];  // Of each step's first pixel within a stage, in units of 16 bytes.
  Divisor group_filters;
  int group_channels;

  int tiles;
  Divisor tiles_across, tiles_down;
  int height, width, filters;  // Of the output.
  Epilogue epilogue;           // In 16 bits, its bias is in the order of patch_filter().

  int consumers, stages;  // Each consumer has stages of its own.
  bool backwards;

  // What follows from the above, since the kernel is short of instruction slots. See complete().
  uint64_t pixels_operand;
  int stage_pitch, loaded_bytes, job_stride;
  bool has_one_box;

  // Whether a step takes eight channels of each of two taps. An offset then also has the distance between
  // them, from bit 16 on, which is where an operand's descriptor wants it.
  bool pairs_taps() const { return block_channels == 8; }
  int stage_bytes() const { return blocks * stride_x * box_pitch; }
  int shared_bytes(int columns) const {
    return consumers * stages * stage_bytes() + steps * columns * 32 + 256;
  }
};

// `variant` indexes kPatchVariants.
void launch_patch(int variant, DType dtype, PatchArguments& arguments, int blocks, cudaStream_t stream);

}  // namespace darter::cuda
