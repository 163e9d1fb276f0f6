// What the two patch kernels on mma.sync share: a block's place, its patch, and the windows in that.
//
// Shared memory holds a ring of stages of weights, and then the patch of the input under the block's
// rectangle of results, as MmaPatchTiling lays it out. ldmatrix takes an address for each row, so a tap is
// only an offset into the patch.
#pragma once

#include "cuda/common/window.cuh"
#include "cuda/mma/epilogue.cuh"
#include "cuda/mma/patch.h"

namespace darter::cuda {

constexpr int kPatchBlock = kMmaPatchWarps * kWarp;
constexpr int kSlicePieces = 2 * kWarp;  // Of the weights of 32 filters.

struct MmaPatchArguments {
  MmaPatchOperands operands;
  MmaPatchTiling tiling;
  WindowAxis rows, columns, pool_rows, pool_columns;
  int result_height, result_width, channels, filters, slices;
  bool gathered, paired, pooled;
  Divisor filter_tiles, products, tiles_across, tiles_down;
  Divisor cell_pieces, row_pieces, cell_stride, conv_columns, result_columns;
  int rows_at_once;  // Of the patch, that a block loads.
  // Where a slice's two pieces lie in a window, in 16 bits each. The loop looks beyond the last.
  alignas(16) uint32_t taps[kMmaPatchMostSlices + 3 * kMmaPatchStageSlices];
};

void launch_sliced_patch(DType dtype, const MmaPatchArguments& args, const LaunchShape& shape,
                         cudaStream_t stream);

template <DType kType, int kTile>
class Patch {
 public:
  static constexpr MmaPatchTile kShape = kMmaPatchTiles[kTile];
  static constexpr int kFilters = kShape.filters, kColumnTiles = kFilters / 8;
  static constexpr int kRingBytes = kShape.ring_bytes();
  using Channels = WarpChannels<kType, kColumnTiles>;

  __device__ __forceinline__ Patch(const MmaPatchArguments& args, std::byte* shared)
      : args_(args), shared_(shared) {
    image = block_index(args.operands.backwards);
    first_filter = args.filter_tiles.peel(image) * kFilters;
    product = args.products.peel(image);
    first_column = args.tiles_across.peel(image) * args.tiling.result_columns;
    first_row = args.tiles_down.peel(image) * args.tiling.result_rows;
  }

  __device__ __forceinline__ int conv_row() const { return args_.pool_rows.source(first_row, 0); }
  __device__ __forceinline__ int conv_column() const { return args_.pool_columns.source(first_column, 0); }

  __device__ __forceinline__ Channels channels() const {
    return {product * args_.filters + first_filter, args_.filters - first_filter,
            args_.operands.aligned_epilogue};
  }

  // The first of the weights of the block's first 32 filters.
  __device__ __forceinline__ const uint4* weights() const {
    const MmaPatchWeights& all = args_.operands.weights;
    const int group = product * all.filter_groups + first_filter / kOrderedFilters;
    return static_cast<const uint4*>(all.data) + group * args_.slices * kSlicePieces;
  }

  // The address of the window that the lane names to load the 16 pixels from `first` on.
  __device__ __forceinline__ uint32_t window_of(int first) const {
    const MmaPatchTiling& tiling = args_.tiling;
    // Pixels past the rectangle repeat its last one, and their sums are dropped.
    int row = min(first + source().row, tiling.conv_rows * tiling.conv_columns - 1);
    const int column = args_.conv_columns.peel(row);
    return ptx::shared_address(shared_) + kRingBytes +
           (row * args_.rows.stride * tiling.row_pitch + column * tiling.cell_pitch) * kPiece;
  }

  // The lane's offset within a window, from a slice's entry in `taps`.
  __device__ __forceinline__ static uint32_t offset_of(uint32_t taps) {
    return (taps >> 16 * source().piece & 0xffff) * kPiece;
  }

  // Where there is no pool.
  __device__ __forceinline__ ResultPixel result_of(int pixel) const {
    const int column = first_column + args_.conv_columns.peel(pixel), row = first_row + pixel;
    return {(image * args_.result_height + row) * args_.result_width + column,
            pixel < args_.tiling.conv_rows && row < args_.result_height && column < args_.result_width};
  }

  __device__ __forceinline__ void copy() const {
    each_strand(1, [&](Strand strand) {
      const unsigned height = args_.columns.inside(strand.column) ? args_.rows.extent : 0;
#pragma unroll 2
      for (; strand.row < strand.end_row; step_down(strand)) {
        const bool inside = static_cast<unsigned>(strand.row) < height;
        if (kIsInteger && !inside) {
          const uint32_t zeros = args_.operands.x_zero * 0x01010101U;
          *reinterpret_cast<uint4*>(shared_ + strand.offset) = {zeros, zeros, zeros, zeros};
        } else {
          ptx::Transfer(ptx::shared_address(shared_) + strand.offset,
                        &element<Element>(args_.operands.x, strand.element), inside)
              .finish();
        }
      }
    });
  }

  template <class Source, int kPixels>
  __device__ __forceinline__ void gather() const {
    constexpr int kBatch = kShape.pixels * kFilters > 4096 ? 6 : 3;  // Pieces in flight.
    constexpr int kChannels = kVector / kPixels;
    const auto& strides = args_.operands.x_strides;
    const int size = args_.operands.x.dtype == DType::f32 ? 4 : 2;  // For moved().
    each_strand(kPixels, [&](Strand strand) {
      unsigned heights[kVector];
#pragma unroll
      for (int j = 0; j < kVector; ++j) {
        const bool real = args_.columns.inside(strand.column + j / kChannels) &&
                          strand.channel + j % kChannels < args_.channels;
        heights[j] = real ? max(min(args_.rows.extent, strand.end_row), 0) : 0;
      }
#pragma unroll 1
      while (strand.row < strand.end_row) {
        Source values[kBatch][kVector];
        Strand ahead = strand;
#pragma unroll
        for (int i = 0; i < kBatch; ++i, step_down(ahead)) {
          const Source* first = &element<Source>(args_.operands.x, ahead.element);
#pragma unroll
          for (int j = 0; j < kVector; ++j) {
            values[i][j] = static_cast<unsigned>(ahead.row) < heights[j]
                               ? *moved(first, j / kChannels * strides[2] + j % kChannels * strides[3], size)
                               : Source{};
          }
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i, step_down(strand)) {
          uint4 piece;
          if constexpr (sizeof(Source) == 4) {
            piece = pack_vector<kType>(values[i]);
          } else {
            const auto pair = [&](int j) {
              return values[i][j] | static_cast<uint32_t>(values[i][j + 1]) << 16;
            };
            piece = {pair(0), pair(2), pair(4), pair(6)};
          }
          if (strand.row < strand.end_row) *reinterpret_cast<uint4*>(shared_ + strand.offset) = piece;
        }
      }
    });
  }

  int image, product, first_filter;
  int first_row, first_column;  // Of the block's results.

 private:
  static constexpr bool kIsInteger = kType == DType::u8;
  using Element = std::conditional_t<kIsInteger, uint8_t, uint16_t>;
  static constexpr int kPiece = ptx::kPiece, kPieceElements = kPiece / sizeof(Element);

  // A thread's part of the patch: one piece of every `rows_at_once`-th row.
  struct Strand {
    int row, column, channel;  // Of the first, in the image.
    int end_row;
    int offset;   // In shared memory.
    int element;  // In x.
  };

  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ __forceinline__ static ptx::LaneSource source() {
    return ptx::LaneSource::left(thread() % kWarp);
  }

  template <class Load>
  __device__ __forceinline__ void each_strand(int cell_pixels, Load load) const {
    const MmaPatchTiling& tiling = args_.tiling;
    const auto& strides = args_.operands.x_strides;
    const int top = args_.rows.source(conv_row(), 0);
#pragma unroll 1
    for (int index = thread(); index < args_.rows_at_once * args_.row_pieces.value(); index += kPatchBlock) {
      int row = index;
      int cell = args_.row_pieces.peel(row);
      const int piece = args_.cell_pieces.peel(cell);
      const int column = args_.columns.source(conv_column(), 0) + cell * cell_pixels;
      const int phase = args_.cell_stride.peel(cell);
      load(Strand{top + row, column, piece * kPieceElements, top + tiling.patch_rows,
                  kRingBytes + (row * tiling.row_pitch +
                                (phase * tiling.phase_columns + cell) * tiling.cell_pitch + piece) *
                                   kPiece,
                  image * strides[0] + (top + row) * strides[1] + column * strides[2] +
                      (product * args_.channels + piece * kPieceElements) * strides[3]});
    }
  }

  __device__ __forceinline__ void step_down(Strand& strand) const {
    strand.row += args_.rows_at_once;
    strand.offset += args_.rows_at_once * args_.tiling.row_pitch * kPiece;
    strand.element += args_.rows_at_once * args_.operands.x_strides[1];
  }

  const MmaPatchArguments& args_;
  std::byte* shared_;
};

// A slice of a warp's operands.
template <DType kType, int kRowTiles, int kColumnTiles>
struct PatchFragments {
  uint32_t x[kRowTiles][4];
  uint4 weights[kColumnTiles / 2];

  __device__ __forceinline__ void load_x(const uint32_t (&windows)[kRowTiles], uint32_t offset) {
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) ptx::load_matrices(x[i], windows[i] + offset);
  }

  __device__ __forceinline__ void add_to(WarpSums<kRowTiles, kColumnTiles>& sums) const {
#pragma unroll
    for (int j = 0; j < kColumnTiles; ++j) {
      const uint4& four = weights[j / 2];
      const uint32_t right[] = {j % 2 == 0 ? four.x : four.z, j % 2 == 0 ? four.y : four.w};
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) ptx::multiply_add<kType>(sums[i][j], x[i], right);
    }
  }
};

}  // namespace darter::cuda
