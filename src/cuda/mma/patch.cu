// A convolution over few channels on mma.sync, which loads each input once where a GEMM would for every tap.
//
// Layout: shared memory holds the patch of the input under a block's rectangle of results, as MmaPatchTiling
// lays it out. ldmatrix takes an address for each row, so a tap is only an offset into the patch. Before the
// patch lies a ring of stages of weights, already in the order of the fragments. With a pool, the results
// then replace both. Warps: all load the patch, and then each takes a quarter of the pixels and all of the
// block's filters. Barriers: one after the patch, one for each stage as in gemm.cu, and two around the
// results for the pool.
#include "cuda/common/window.cuh"
#include "cuda/elementwise/rounding.cuh"
#include "cuda/mma/epilogue.cuh"
#include "cuda/mma/patch.h"

namespace darter::cuda {
namespace {

using ptx::kPiece;

constexpr int kBlock = kMmaPatchWarps * kWarp;
constexpr int kSlicePieces = 2 * kWarp;  // Of the weights of 32 filters.

struct Arguments {
  MmaPatchOperands operands;
  MmaPatchTiling tiling;
  WindowAxis rows, columns, pool_rows, pool_columns;
  int result_height, result_width, channels, filters, slices;
  bool gathered, paired, pooled;
  Divisor filter_tiles, products, tiles_across, tiles_down;
  Divisor cell_pieces, row_pieces, cell_stride, conv_columns, result_columns;
  int rows_at_once;  // Of the patch, that a block loads.
  // Where a slice's two pieces lie in a window, in 16 bits each. The loop looks beyond the last.
  alignas(16) uint32_t taps[kMmaPatchMostSlices + 2 * kMmaPatchStageSlices];
};

template <DType kType, int kTile>
class Block {
 public:
  __device__ __forceinline__ Block(const Arguments& args, std::byte* shared) : args_(args), shared_(shared) {
    image_ = block_index(args.operands.backwards);
    first_filter_ = args.filter_tiles.peel(image_) * kFilters;
    product_ = args.products.peel(image_);
    column_ = args.tiles_across.peel(image_) * args.tiling.result_columns;
    row_ = args.tiles_down.peel(image_) * args.tiling.result_rows;
  }

  __device__ __forceinline__ void run() {
#pragma unroll
    for (int stage = 0; stage < kMmaPatchStages - 1; ++stage)
      copy_weights(stage * kMmaPatchStageSlices, stage * kStageBytes);
    float starts[Channels::kFilters] = {};
    channels().load(
        kIsInteger ? static_cast<const void*>(args_.operands.starts) : args_.operands.epilogue.bias, starts);
    wait_for_inputs();
    if (kIsInteger || !args_.gathered) {
      copy_patch();
    } else if constexpr (!kIsInteger) {
      if (args_.operands.x.dtype == DType::f32) {
        args_.paired ? gather_patch<float, 2>() : gather_patch<float, 1>();
      } else {
        args_.paired ? gather_patch<uint16_t, 2>() : gather_patch<uint16_t, 1>();
      }
    }
    ptx::wait_for_copies();
    __syncthreads();
    WarpSums<kRowTiles, kColumnTiles> sums;
    start_sums(sums, starts, min(args_.slices, 1));
    multiply(sums);
    release_dependents();
    finish(sums);
    if constexpr (!kIsInteger) {
      if (args_.pooled) pool();
    }
  }

 private:
  static constexpr bool kIsInteger = kType == DType::u8;
  using Element = std::conditional_t<kIsInteger, uint8_t, uint16_t>;
  static constexpr int kPieceElements = kPiece / sizeof(Element);
  static constexpr int kFilters = kMmaPatchTiles[kTile].filters;
  static constexpr int kRowTiles = kMmaPatchTiles[kTile].pixels / kMmaPatchWarps / 16;
  static constexpr int kColumnTiles = kFilters / 8, kGroups = kFilters / kOrderedFilters;
  static constexpr int kStageBytes = kMmaPatchTiles[kTile].stage_bytes();
  static constexpr int kPatch = kMmaPatchStages * kStageBytes;  // Its offset.
  static constexpr int kStagedPitch = kFilters + kVector;
  using Channels = WarpChannels<kType, kColumnTiles>;

  struct Fragments {
    uint32_t x[kRowTiles][4];
    uint4 weights[kColumnTiles / 2];
  };

  // A thread's part of the patch: one piece of every `rows_at_once`-th row.
  struct Strand {
    int row, column, channel;  // Of the first, in the image.
    int end_row;
    int offset;   // In shared memory.
    int element;  // In x.
  };

  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ __forceinline__ static int warp_row() { return thread() / kWarp * kRowTiles * 16; }
  __device__ __forceinline__ int conv_row() const { return args_.pool_rows.source(row_, 0); }
  __device__ __forceinline__ int conv_column() const { return args_.pool_columns.source(column_, 0); }

  __device__ __forceinline__ Channels channels() const {
    return {product_ * args_.filters + first_filter_, args_.filters - first_filter_,
            args_.operands.aligned_epilogue};
  }

  template <class Load>
  __device__ __forceinline__ void each_strand(int cell_pixels, Load load) const {
    const MmaPatchTiling& tiling = args_.tiling;
    const auto& strides = args_.operands.x_strides;
    const int top = args_.rows.source(conv_row(), 0);
#pragma unroll 1
    for (int index = thread(); index < args_.rows_at_once * args_.row_pieces.value(); index += kBlock) {
      int row = index;
      int cell = args_.row_pieces.peel(row);
      const int piece = args_.cell_pieces.peel(cell);
      const int column = args_.columns.source(conv_column(), 0) + cell * cell_pixels;
      const int phase = args_.cell_stride.peel(cell);
      load(Strand{top + row, column, piece * kPieceElements, top + tiling.patch_rows,
                  kPatch + (row * tiling.row_pitch +
                            (phase * tiling.phase_columns + cell) * tiling.cell_pitch + piece) *
                               kPiece,
                  image_ * strides[0] + (top + row) * strides[1] + column * strides[2] +
                      (product_ * args_.channels + piece * kPieceElements) * strides[3]});
    }
  }

  __device__ __forceinline__ void step_down(Strand& strand) const {
    strand.row += args_.rows_at_once;
    strand.offset += args_.rows_at_once * args_.tiling.row_pitch * kPiece;
    strand.element += args_.rows_at_once * args_.operands.x_strides[1];
  }

  __device__ __forceinline__ void copy_patch() const {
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
  __device__ __forceinline__ void gather_patch() const {
    constexpr int kBatch = kRowTiles * kColumnTiles > 8 ? 6 : 3;  // Pieces in flight.
    constexpr int kChannels = kVector / kPixels;
    const auto& strides = args_.operands.x_strides;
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
                               ? first[j / kChannels * strides[2] + j % kChannels * strides[3]]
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

  // A stage is [groups of filters][slices][2][lanes] pieces.
  __device__ __forceinline__ void copy_weights(int first_slice, int stage) const {
    constexpr int kGroupPieces = kMmaPatchStageSlices * kSlicePieces;
    const MmaPatchWeights& weights = args_.operands.weights;
    const int group = product_ * weights.filter_groups + first_filter_ / kOrderedFilters;
    const uint4* from = static_cast<const uint4*>(weights.data) +
                        ((group * args_.slices + first_slice) * kSlicePieces + thread());
    const int left = (args_.slices - first_slice) * kSlicePieces - thread();
#pragma unroll
    for (int piece = 0; piece < kGroups * kGroupPieces; piece += kBlock) {
      ptx::Transfer(ptx::shared_address(shared_) + stage + (piece + thread()) * kPiece,
                    from + (piece / kGroupPieces * args_.slices * kSlicePieces + piece % kGroupPieces),
                    piece % kGroupPieces < left)
          .finish();
    }
    ptx::commit_copies();
  }

  __device__ __forceinline__ void multiply(WarpSums<kRowTiles, kColumnTiles>& sums) const {
    const MmaPatchTiling& tiling = args_.tiling;
    const int lane = thread() % kWarp;
    const auto source = ptx::LaneSource::left(lane);
    uint32_t windows[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      // Rows past the rectangle repeat its last pixel, and their sums are dropped.
      int row = min(warp_row() + 16 * i + source.row, tiling.conv_rows * tiling.conv_columns - 1);
      const int column = args_.conv_columns.peel(row);
      windows[i] = ptx::shared_address(shared_) + kPatch +
                   (row * args_.rows.stride * tiling.row_pitch + column * tiling.cell_pitch) * kPiece;
    }
    int read = 0, filled = (kMmaPatchStages - 1) * kStageBytes;
    const auto load = [&](Fragments& to, int slice, uint32_t taps) {
      const uint4* weights = reinterpret_cast<const uint4*>(shared_ + read) + lane;
#pragma unroll
      for (int j = 0; j < 2 * kGroups; ++j)
        to.weights[j] = weights[(j / 2 * kMmaPatchStageSlices + slice) * kSlicePieces + j % 2 * kWarp];
      const uint32_t tap = (taps >> 16 * source.piece & 0xffff) * kPiece;
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) ptx::load_matrices(to.x[i], windows[i] + tap);
    };
    const auto add = [&](const Fragments& from) {
#pragma unroll
      for (int j = 0; j < kColumnTiles; ++j) {
        const uint4& four = from.weights[j / 2];
        const uint32_t weights[] = {j % 2 == 0 ? four.x : four.z, j % 2 == 0 ? four.y : four.w};
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) ptx::multiply_add<kType>(sums[i][j], from.x[i], weights);
      }
    };
    static_assert(kMmaPatchStageSlices == 4);
    Fragments even, odd;
    uint4 taps = reinterpret_cast<const uint4&>(args_.taps[0]);
    load(even, 0, taps.x);
    int slice = 0;
#pragma unroll 1
    for (; slice + kMmaPatchStageSlices <= args_.slices; slice += kMmaPatchStageSlices) {
      const uint4 next = reinterpret_cast<const uint4&>(args_.taps[slice + kMmaPatchStageSlices]);
      load(odd, 1, taps.y);
      copy_weights(slice + (kMmaPatchStages - 1) * kMmaPatchStageSlices, filled);
      add(even);
      load(even, 2, taps.z);
      add(odd);
      load(odd, 3, taps.w);
      add(even);
      filled = read;
      read = read == (kMmaPatchStages - 1) * kStageBytes ? 0 : read + kStageBytes;
      taps = next;
      ptx::wait_for_groups<kMmaPatchStages - 2>();
      __syncthreads();
      load(even, 0, taps.x);
      add(odd);
    }
#pragma unroll 1
    for (int rest = 1; slice + rest <= args_.slices; ++rest) {
      add(even);
      load(even, rest, rest == 1 ? taps.y : taps.z);
    }
    ptx::wait_for_copies();
  }

  __device__ __forceinline__ void finish(WarpSums<kRowTiles, kColumnTiles>& sums) const {
    Epilogue epilogue = args_.operands.epilogue;
    const bool pooled = !kIsInteger && args_.pooled;
    if (pooled) {
      epilogue.y = {reinterpret_cast<uint16_t*>(shared_) - channels().first, kType};
      epilogue.y_pitch = kStagedPitch;
      __syncthreads();
    }
    ResultPixel pixels[2 * kRowTiles];
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) {
      int row = warp_row() + 8 * i + thread() % kWarp / 4;
      pixels[i] = {row, true};
      if (pooled) continue;
      const int column = column_ + args_.conv_columns.peel(row);
      pixels[i] = {
          (image_ * args_.result_height + row_ + row) * args_.result_width + column,
          row < args_.tiling.conv_rows && row_ + row < args_.result_height && column < args_.result_width};
    }
    const auto pixel_of = [&](int row) { return pixels[row]; };
    Finisher<kType, kRowTiles, kColumnTiles, decltype(pixel_of)>(epilogue, channels(), pixel_of)(sums);
  }

  __device__ __forceinline__ void pool() const {
    constexpr int kVectors = kFilters / kVector;
    const MmaPatchTiling& tiling = args_.tiling;
    const WindowAxis &rows = args_.pool_rows, &columns = args_.pool_columns;
    const int filter = thread() % kVectors * kVector;
    const auto* staged = reinterpret_cast<const uint16_t*>(shared_) + filter;
    __syncthreads();
    if (first_filter_ + filter >= args_.filters) return;
#pragma unroll 1
    for (int pixel = thread() / kVectors; pixel < tiling.result_rows * tiling.result_columns;
         pixel += kBlock / kVectors) {
      int row = pixel;
      const int column = column_ + args_.result_columns.peel(row);
      row += row_;
      if (row >= args_.result_height || column >= args_.result_width) continue;
      // A tap that is outside the image or the window repeats one that is inside, which changes no maximum.
      int downs[3], acrosses[3];
#pragma unroll
      for (int tap = 0; tap < 3; ++tap) {
        const auto place = [&](const WindowAxis& axis, int position) {
          return min(max(axis.source(position, min(tap, axis.size - 1)), 0), axis.extent - 1);
        };
        downs[tap] = (place(rows, row) - conv_row()) * tiling.conv_columns * kStagedPitch;
        acrosses[tap] = (place(columns, column) - conv_column()) * kStagedPitch;
      }
      uint4 most;
#pragma unroll
      for (int tap = 0; tap < 9; ++tap) {
        const uint4 value = *reinterpret_cast<const uint4*>(staged + downs[tap / 3] + acrosses[tap % 3]);
        most = tap == 0 ? value : larger_vector<kType>(most, value);
      }
      const Epilogue& epilogue = args_.operands.epilogue;
      const int result = (image_ * args_.result_height + row) * args_.result_width + column;
      const int channel = channels().first + filter, index = result * epilogue.y_pitch + channel;
      if (epilogue.y.dtype == DType::u8) {
        float values[kVector];
        unpack_vector<kType>(most, values);
        store_rounded(args_.operands.rounding, epilogue.y, index, channel, values);
      } else {
        reinterpret_cast<uint4&>(element<uint16_t>(epilogue.y, index)) = most;
      }
    }
  }

  const Arguments& args_;
  std::byte* shared_;
  int image_, product_, first_filter_;
  int row_, column_;  // The first of the block's results.
};

// The wide tiles need more registers without Hopper's instructions.
constexpr int least_blocks(const MmaPatchTile& tile) {
#if __CUDA_ARCH__ != 900
  if (kIsTuring || tile.filters > kOrderedFilters) return 2;
#endif
  return tile.blocks;
}

template <DType kType, int kTile>
__global__ void __launch_bounds__(kBlock, least_blocks(kMmaPatchTiles[kTile]))
    mma_patch_kernel(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) std::byte shared[];
  if constexpr (ptx::can_multiply(kType)) Block<kType, kTile>(args, shared).run();
}

template <DType kType, size_t... kTile>
auto* kernel_for(int tile, std::index_sequence<kTile...> /*tiles*/) {
  return std::array{mma_patch_kernel<kType, kTile>...}[tile];
}

}  // namespace

void launch_mma_patch(const MmaPatchShape& shape, const MmaPatchTiling& tiling,
                      const MmaPatchOperands& operands, cudaStream_t stream) {
  const MmaShape& conv = shape.conv;
  const int row_pieces = tiling.patch_columns * shape.cell_pieces();
  Arguments args{operands,
                 tiling,
                 WindowAxis::of(conv.window, 0, conv.height),
                 WindowAxis::of(conv.window, 1, conv.width),
                 WindowAxis::of(shape.pool, 0, conv.result_height),
                 WindowAxis::of(shape.pool, 1, conv.result_width),
                 shape.result_height,
                 shape.result_width,
                 conv.channels,
                 conv.filters,
                 shape.slices(),
                 shape.gathered,
                 shape.cell_pixels() == 2,
                 shape.pooled(),
                 ceil_div(conv.filters, kMmaPatchTiles[tiling.tile].filters),
                 conv.products,
                 ceil_div(shape.result_width, tiling.result_columns),
                 ceil_div(shape.result_height, tiling.result_rows),
                 shape.cell_pieces(),
                 row_pieces,
                 shape.cell_stride(),
                 tiling.conv_columns,
                 tiling.result_columns,
                 std::max(kBlock / row_pieces, 1),
                 {}};
  for (int piece = 0; piece < shape.pieces(); ++piece) {
    const int tap = piece / shape.cell_pieces();
    const int row = tap / shape.window_cells() * conv.window.dilation[0];
    const int cell = tap % shape.window_cells() * conv.window.dilation[1];
    const int place = cell % shape.cell_stride() * tiling.phase_columns + cell / shape.cell_stride();
    args.taps[piece / 2] |= (row * tiling.row_pitch + place * tiling.cell_pitch + piece % shape.cell_pieces())
                            << piece % 2 * 16;
  }
  constexpr auto kTiles = std::make_index_sequence<kMmaPatchTiles.size()>();
  launch(conv.dtype == DType::f16  ? kernel_for<DType::f16>(tiling.tile, kTiles)
         : conv.dtype == DType::u8 ? kernel_for<DType::u8>(tiling.tile, kTiles)
                                   : kernel_for<DType::bf16>(tiling.tile, kTiles),
         {static_cast<unsigned>(tiling.blocks(shape)), kBlock, static_cast<size_t>(tiling.shared_bytes)},
         stream, args);
}

}  // namespace darter::cuda
