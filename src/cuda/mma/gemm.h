// A batch of implicit matrix products on mma.sync: the tensor-core path of every GPU but Hopper.
#pragma once

#include <array>

#include "cuda/choice/card.h"
#include "cuda/common/conv.h"

namespace darter::cuda {

// The bytes of depth that a block takes in one step.
constexpr int kMmaStepBytes = 128;

// The most taps along an axis of a window.
constexpr int kMmaWidestWindow = 127, kMmaWidestClipWindow = 8;

struct MmaTile {
  int pixels, filters, warp_rows, warp_columns, stages;
  int blocks;  // That a multiprocessor's registers hold.

  // Its four warps each take the whole tile and a quarter of each step, which halves what they read from
  // shared memory. That pays where a multiprocessor has only a block or two.
  constexpr bool is_sliced() const { return warp_rows * warp_columns == 1; }
  constexpr int threads() const { return (is_sliced() ? 4 : warp_rows * warp_columns) * kWarp; }
  constexpr int stage_bytes() const { return (pixels + filters) * kMmaStepBytes; }
  // Its sums leave no registers for a prologue, for tf32, or for Turing's copies.
  constexpr bool is_large() const { return pixels * filters / (warp_rows * warp_columns * kWarp) > 64; }
  constexpr bool takes(DType dtype) const {
    return is_sliced() ? is_short_float(dtype) : !is_large() || dtype != DType::f32;
  }
};
constexpr std::array<MmaTile, 7> kMmaTiles{{{128, 256, 2, 4, 3, 1},
                                            {128, 128, 2, 2, 3, 2},
                                            {128, 64, 4, 1, 3, 2},
                                            {64, 64, 2, 2, 4, 3},
                                            {128, 32, 4, 1, 3, 3},
                                            {64, 32, 4, 1, 6, 3},
                                            {64, 64, 1, 1, 5, 2}}};

// A second image, whose pointwise product is added to the first one's. Its window has strides and no more.
struct MmaShortcut {
  int height = 0, width = 0, channels = 0;
  ir::Window window;
};

// Each product is [pixels, depth] x [filters, depth]^T, where the depth runs over the window's taps and each
// tap's channels. The channels are a multiple of kVector, and of 16 bytes.
struct MmaShape {
  DType dtype;  // f32 stands for tf32, and u8 for u8 times i8.
  int products, images, height, width, result_height, result_width, channels, filters;
  ir::Window window;

  Clips clips;  // With these, x holds their frames, and each of the window's sizes is kMmaWidestClipWindow at
                // most.
  MmaShortcut shortcut;  // Its part of the depth starts on a step.
  bool has_residual = false;

  int64_t pixels() const { return int64_t{images} * result_height * result_width; }
  int steps_in(int64_t elements) const {
    return static_cast<int>(ceil_div(elements * size_of(dtype), kMmaStepBytes));
  }
  int64_t window_depth() const { return int64_t{window.size[0]} * window.size[1] * channels; }
  int64_t depth() const {
    if (shortcut.channels == 0) return window_depth();
    return int64_t{steps_in(window_depth())} * kMmaStepBytes / size_of(dtype) + shortcut.channels;
  }
  int steps() const { return steps_in(depth()); }
  // The weights are [steps][products][filters][kMmaStepBytes], with zeros after the depth. The widest tile
  // may read past their end.
  size_t weight_bytes() const {
    return (size_t{1} * steps() * products * filters + kMmaTiles[0].filters) * kMmaStepBytes;
  }
  // The product without its shortcut, and the shortcut alone.
  MmaShape first_term() const;
  MmaShape second_term() const;
  // Of all the operands together.
  double bytes() const;
};

struct MmaTiling {
  int tile = 0;    // Of kMmaTiles.
  int splits = 1;  // Parts of the depth, whose f32 sums a second launch adds up.
  int shared_bytes = 0;
  int most_blocks = 0;  // That the card runs at once.

  // Every way to run the product on this card.
  static std::vector<MmaTiling> all_for(const Card& card, const MmaShape& shape);

  int64_t jobs(const MmaShape& shape) const;
  double microseconds(const Card& card, const MmaShape& shape) const;
  // As in "mma_128x64", "mma_sliced_64x64" and "mma_64x64_split4".
  std::string name() const;
  size_t scratch_bytes(const MmaShape& shape) const;
};

// The time of a kernel that has these three bounds. Near a tie they do not hide each other fully.
double slowest_of(double throughput, double latency, double memory);

struct MmaOperands {
  const void* x;
  int x_pitch, x_product_stride;  // In elements.
  const void* weights;            // See MmaShape::weight_bytes().
  Epilogue epilogue;
  // How far each product moves along the result's pixels and along its channels.
  int product_pixels, product_channels;
  bool aligned_epilogue;  // See ConvSite::epilogue_is_aligned().
  std::byte* scratch;
  bool backwards;
  Prologue prologue;  // For one pointwise product in 16 bits.
  const void* shortcut = nullptr;
  int shortcut_pitch = 0;
  // In 8 bits. Unless the zero point is zero, each filter's sum has a start.
  int x_zero = 0;
  const int* starts = nullptr;
  // With a shortcut, these take each filter's sum into the units of that term, which then has its own starts.
  const float* ratios = nullptr;
  const int* shortcut_starts = nullptr;
};

void launch_mma_gemm(const MmaShape& shape, const MmaTiling& tiling, const MmaOperands& operands,
                     cudaStream_t stream);

}  // namespace darter::cuda
