// Two pointwise convolutions in a row as one kernel on mma.sync. The middle one widens, and may have a
// shortcut or a residual. The tail narrows again. A bottleneck's expansion and the next block's reduction
// make such a chain, and so does an MLP.
#pragma once

#include <array>

#include "cuda/mma/gemm.h"

namespace darter::cuda {

// A chunk is so much of a pixel's channels: a piece for each of four lanes.
constexpr int kChainPieceBytes = 16, kChainChunkBytes = 4 * kChainPieceBytes;
constexpr int kChainFragmentBytes = kWarp * kChainPieceBytes;

struct MmaChainSize {
  // The most channels of the middle's input, of its shortcut's input and of the tail's result.
  int depth, shortcut, tail;
  // The warps that a multiprocessor's registers hold, if each takes one tile of 16 pixels and if it takes
  // two.
  std::array<int, 2> warps, integer_warps;
};
// From the least work to the most. Wider layers are faster apart, since a GEMM's tiles use each weight more
// often.
constexpr std::array<MmaChainSize, 6> kMmaChainSizes{{{64, 0, 64, {16, 8}, {16, 12}},
                                                      {64, 0, 128, {12, 8}, {12, 8}},
                                                      {96, 0, 96, {12, 8}},
                                                      {64, 64, 64, {16, 8}, {16, 8}},
                                                      {128, 0, 128, {12}, {12, 8}},
                                                      {192, 0, 192, {8}, {8}}}};

// One instance of the kernel.
//
// Its constants are a stage for each chunk of the middle's result, and then the tail's tables. A stage has
// [vectors][input chunks][4] fragments of the middle, [tail / 8] fragments of the tail, and the middle's
// tables. In a fragment, lane l has piece l % 4 of a chunk of the filter in column l / 4. A table has a float
// for each filter, in the order of table_place().
struct MmaChainForm {
  DType dtype;
  int size;       // Of kMmaChainSizes.
  int row_tiles;  // Of 16 pixels, that a warp takes.

  constexpr MmaChainSize most() const { return kMmaChainSizes[size]; }
  constexpr bool is_integer() const { return dtype == DType::u8; }
  constexpr int piece_channels() const { return is_integer() ? 16 : 8; }
  constexpr int chunk_channels() const { return 4 * piece_channels(); }
  constexpr int chunks_of(int channels) const { return ceil_div(channels, chunk_channels()); }
  constexpr int input_chunks() const { return chunks_of(most().depth + most().shortcut); }

  // The biases. In 8 bits, the scales of each term follow them.
  constexpr int middle_tables() const { return !is_integer() ? 1 : most().shortcut == 0 ? 2 : 3; }
  constexpr int tail_tables() const { return is_integer() ? 2 : 1; }
  // The four lanes of a pixel then read neighbouring pieces.
  constexpr int table_place(int filter) const {
    const int in_piece = filter % piece_channels(), lane = filter / piece_channels() % 4;
    return filter - filter % chunk_channels() + (in_piece / 4 * 4 + lane) * 4 + in_piece % 4;
  }

  constexpr int middle_bytes() const { return input_chunks() * chunk_channels() * kChainChunkBytes; }
  constexpr int tail_bytes() const { return most().tail * kChainChunkBytes; }
  constexpr int stage_bytes() const {
    return middle_bytes() + tail_bytes() + middle_tables() * chunk_channels() * 4;
  }
  constexpr int tail_table_bytes() const { return tail_tables() * most().tail * 4; }
  // The smaller a stage, the more must be on their way to cover the time from L2.
  constexpr int stages(bool is_turing) const {
    return is_turing || stage_bytes() > 20 << 10 ? 2 : stage_bytes() > 10 << 10 ? 3 : 4;
  }
  constexpr int shared_bytes(bool is_turing) const {
    return stages(is_turing) * stage_bytes() + tail_table_bytes();
  }

  constexpr int most_warps() const {
    return (is_integer() ? most().integer_warps : most().warps)[row_tiles - 1];
  }
  constexpr bool exists() const { return most_warps() > 0; }
};

// A tensor of the form's type. One that is not there has no pieces.
struct MmaChainRows {
  uint4* data = nullptr;
  int pitch = 0, pieces = 0;  // Both count pieces.
};

// The residual comes before the activation. In 8 bits that is the rounding's own saturation, and the tables
// and the residual's step count steps of y.
struct MmaChainLayer {
  MmaChainRows y, residual;
  ir::Grid residual_grid;
};

struct MmaChainArguments {
  MmaChainRows x, shortcut;
  // From a result's position to the shortcut's pixel.
  Divisor result_columns, result_rows;
  int column_step = 1, row_step = 1, image_step = 1;
  const uint4* constants;
  int pixels, chunks;          // Of the middle's result.
  MmaChainLayer middle, tail;  // The middle has no y if only the tail reads it.
  ir::Activation activation;   // The middle's.
  float low, high;             // The bounds of the tail's result.
  bool backwards;
  uint32_t zero = 0;  // That the compiler cannot know of.
};

void launch_mma_chain(const MmaChainForm& form, int warps, int shared_bytes, const MmaChainArguments& args,
                      cudaStream_t stream);

}  // namespace darter::cuda
