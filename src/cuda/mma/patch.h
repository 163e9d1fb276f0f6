// A convolution over few channels on mma.sync, with the max-pool that may follow.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "cuda/elementwise/quantise.h"
#include "cuda/mma/gemm.h"

namespace darter::cuda {

constexpr int kMmaPatchWarps = 4;
constexpr int kMmaPatchMostSlices = 288;  // Of 32 bytes of depth.
constexpr int kMmaPatchStageSlices = 4;   // In a stage of the weights' ring.

struct MmaPatchTile {
  int pixels, filters, stages;
  int blocks;  // That a multiprocessor's registers hold.
  // Its warps each take the whole tile and one slice of each stage. See sliced_patch.cu.
  bool sliced = false;

  constexpr int stage_bytes() const { return kMmaPatchStageSlices * filters * 32; }
  constexpr int ring_bytes() const { return stages * stage_bytes(); }
};
constexpr int kFirstSlicedPatchTile = 5;
constexpr std::array<MmaPatchTile, 8> kMmaPatchTiles{{{256, 64, 3, 2},
                                                      {128, 64, 3, 3},
                                                      {256, 32, 3, 3},
                                                      {128, 32, 3, 4},
                                                      {64, 32, 3, 5},
                                                      {128, 32, 6, 2, true},
                                                      {64, 64, 4, 2, true},
                                                      {64, 32, 8, 3, true}}};

// The pool is one pixel wide where there is none.
struct MmaPatchShape {
  MmaShape conv;  // Its channels are not padded.
  ir::Window pool;
  int result_height, result_width;
  // Whether the input must be read element by element, for its type, its strides or its count of channels.
  bool gathered;

  // The patch is made of cells. A cell is a pixel, or two neighbours that are padded to four channels each.
  int cell_pixels() const {
    return conv.channels <= 4 && conv.window.stride[1] % 2 == 0 && conv.window.dilation[1] == 1 ? 2 : 1;
  }
  int piece_elements() const { return 16 / size_of(conv.dtype); }
  int cell_pieces() const { return ceil_div(conv.channels, piece_elements()); }
  int cell_stride() const { return conv.window.stride[1] / cell_pixels(); }
  int window_cells() const { return ceil_div(conv.window.size[1], cell_pixels()); }
  int pieces() const { return conv.window.size[0] * window_cells() * cell_pieces(); }
  int slices() const { return ceil_div(pieces(), 2); }
  bool pooled() const { return pool.size[0] * pool.size[1] > 1; }
};

struct MmaPatchTiling {
  int tile;                         // Of kMmaPatchTiles.
  int result_rows, result_columns;  // Of a block, after the pool.
  int conv_rows, conv_columns;
  int patch_rows, patch_columns;
  int phase_columns;          // Cells that lie a stride apart are stored side by side, in runs of this many.
  int cell_pitch, row_pitch;  // In pieces.
  int shared_bytes;

  // The best shape of each tile that fits the card.
  static std::vector<MmaPatchTiling> all_for(const Card& card, const MmaPatchShape& shape);

  int64_t blocks(const MmaPatchShape& shape) const;
  double microseconds(const Card& card, const MmaPatchShape& shape) const;
  // As in "mma_patch_256x64" and "mma_sliced_patch_128x32".
  std::string name() const;
};

// For each product and each 32 of its columns, padded to `filter_groups` of those: [slices][2][lanes] pieces,
// in the order of the tensor cores' right operand.
struct MmaPatchWeights {
  const void* data;
  int filter_groups;
};

struct MmaPatchOperands {
  Tensor x;  // In f32 or in the product's type.
  std::array<int, 4> x_strides;
  MmaPatchWeights weights;
  Epilogue epilogue;  // Its y is the pool's result, if there is one.
  bool aligned_epilogue, backwards;
  int x_zero;  // See MmaOperands.
  const int* starts;
  Rounding rounding;  // For a pool whose result is u8.
};

void launch_mma_patch(const MmaPatchShape& shape, const MmaPatchTiling& tiling,
                      const MmaPatchOperands& operands, cudaStream_t stream);

}  // namespace darter::cuda
