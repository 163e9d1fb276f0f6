// The tiled depthwise convolution, with the pointwise expansion before it and the squeeze after it.
#pragma once

#include "cuda/common/conv.h"

namespace darter::cuda {

constexpr int kDepthwiseThreads = 128;
constexpr int kChunk = 32;  // The channels that a block works on at a time.
constexpr int kStrip = 7;   // A thread's consecutive outputs in a row. It divides the usual image sizes.
constexpr int kLargestExpandedWindow = 5;

// A block's share of one image, and its shared memory.
struct DepthwiseTiling {
  int size, stride;  // Of the square window.
  int rows, strips;  // Of outputs.
  int chunks;        // Taken in turn, from one copy of the expansion's input.
  int input_steps;   // The expansion's input channels in sixteens; zero without an expansion.
  int input_pixels;  // The most pixels of the image that a tile's windows cover.

  constexpr int halo_rows() const { return (rows - 1) * stride + size; }
  constexpr int halo_columns() const { return (strips * kStrip - 1) * stride + size; }
  // In pixels: even, with room to shift a row by one.
  constexpr int halo_pitch() const { return halo_columns() / 2 * 2 + 2; }
  // In bytes: an odd number of pieces, which spreads eight rows over all the banks.
  constexpr int input_pitch() const { return input_steps * 32 + 16; }
  constexpr int padded_input_pixels() const { return round_up(input_pixels, kWarp); }

  // Byte offsets. The halo comes first.
  static constexpr int table_bytes(int size) { return (size * size + 2) * kChunk * sizeof(float); }
  constexpr int tables_offset() const { return halo_rows() * halo_pitch() * kChunk * 2; }
  constexpr int filters_offset() const { return tables_offset() + (chunks > 1 ? 2 : 1) * table_bytes(size); }
  constexpr int input_offset() const { return filters_offset() + kChunk * input_pitch(); }
  constexpr int slots_offset() const { return input_offset() + padded_input_pixels() * input_pitch(); }
  constexpr int shared_bytes() const {
    return input_steps > 0 ? slots_offset() + 2 * padded_input_pixels() : filters_offset();
  }
};

struct DepthwiseSizes {
  int images, height, width, channels, result_height, result_width;
  int pad_top, pad_left;
  int input_channels;  // Of x, which are the depthwise ones unless there is an expansion.
};

struct DepthwiseArguments {
  DepthwiseSizes sizes;
  DepthwiseTiling tiling;
  Tensor x;
  int x_pitch;
  // f32 [chunks][taps + 2][kChunk]: the weights, the bias and the expansion's bias.
  const float* tables;
  // Of the expansion: [chunks * kChunk][input_steps * 16] in x's type.
  const void* filters;
  ir::Activation expansion_activation;
  Epilogue epilogue;  // Its bias is not read.
  // Squeezing is linear, so each tile and chunk adds its own term: f32 weights [chunks][hidden][kChunk]
  // give terms [images][tiles][chunks][hidden]. There is no squeeze where hidden is zero.
  const float* squeeze_weights;
  float* squeeze_terms;
  int hidden;
  bool backwards;

  constexpr int chunks() const { return ceil_div(sizes.channels, kChunk); }
  constexpr int tiles_down() const { return ceil_div(sizes.result_height, tiling.rows); }
  constexpr int tiles_across() const { return ceil_div(sizes.result_width, tiling.strips * kStrip); }
};

// The blocks that one multiprocessor's registers hold.
constexpr int depthwise_blocks(int size) { return size == 3 ? 5 : size == 5 ? 4 : 3; }
constexpr bool has_depthwise_kernel(int size, int stride) {
  return (size == 3 || size == 5 || size == 7) && (stride == 1 || (stride == 2 && size < 7));
}

void launch_depthwise(const DepthwiseArguments& args, cudaStream_t stream);

}  // namespace darter::cuda
