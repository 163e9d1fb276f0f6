// A convolution on mma.sync for layers so small that their time is latency, as at batch 1.
#pragma once

#include <array>

#include "cuda/choice/family.h"
#include "cuda/common/conv.h"

namespace darter::cuda {

constexpr int kDirectWarps = 8;
// A chunk is so much of the depth: one vector for each of four lanes.
constexpr int kChunkDepth = 32, kGroupFilters = 16, kPackedFilters = 32;

// What the kernel does to x as it loads it. All but the first are pointwise.
enum class DirectRole : uint8_t { window, plain, scales, normalises };

// A warp's share of the result.
struct DirectTile {
  int pixels, filters;
  int chunks;  // That its registers hold at once.
  int blocks;  // That a multiprocessor's registers hold.

  constexpr int chunks_in(DirectRole role) const {
    return role == DirectRole::scales && chunks > 2 ? chunks - 1 : chunks;
  }
};
constexpr std::array<DirectTile, 3> kDirectTiles{{{16, 16, 4, 2}, {16, 32, 3, 2}, {32, 32, 2, 1}}};

struct DirectArguments {
  const uint4* x;
  // [filters / kPackedFilters][chunks][groups][halves][lanes]. Lane l has one half of the chunk's vector l %
  // 4, for the group's filters l / 4 * 2 and the next, whose pairs alternate.
  const uint4* weights;
  int x_pitch, pieces;  // In vectors. The second is the whole depth.
  int pixels, filters, chunks;
  int split_shift, split_chunks;  // 1 << split_shift warps share a tile, each with so many chunks.
  Divisor filter_tiles;

  int height, width;
  ir::Window window;
  Divisor result_rows, result_columns, window_columns, tap_pieces;

  Prologue prologue;  // No tile straddles two images that have their own factors.
  float per_channel, per_channel_of_mean, epsilon;  // Of a Norm. The second is zero for an RMS norm.
  Epilogue epilogue;
};

void launch_direct(int tile, DirectRole role, DType dtype, const DirectArguments& args, int blocks,
                   cudaStream_t stream);

// The estimate for running these nodes with this kernel alone, which is infinite if it cannot.
double direct_microseconds(const Start& start, const std::vector<int>& nodes);

}  // namespace darter::cuda
