// A convolution over few channels on mma.sync, which loads each input once where a GEMM would for every tap.
//
// Layout: see patch.cuh. The weights are already in the order of the fragments. With a pool, the results then
// replace both them and the patch.
// Warps: all load the patch, and then each takes a quarter of the pixels and all of the block's filters.
// Barriers: one after the patch, one for each stage as in gemm.cu, and two around the results for the pool.
#include "cuda/elementwise/rounding.cuh"
#include "cuda/mma/patch.cuh"

namespace darter::cuda {
namespace {

template <DType kType, int kTile>
class Block {
 public:
  __device__ __forceinline__ Block(const MmaPatchArguments& args, std::byte* shared)
      : args_(args), shared_(shared), patch_(args, shared) {}

  __device__ __forceinline__ void run() {
#pragma unroll
    for (int stage = 0; stage < kStages - 1; ++stage)
      copy_weights(stage * kMmaPatchStageSlices, stage * kStageBytes);
    float starts[Channels::kFilters] = {};
    patch_.channels().load(
        kIsInteger ? static_cast<const void*>(args_.operands.starts) : args_.operands.epilogue.bias, starts);
    wait_for_inputs();
    release_dependents();
    if (kIsInteger || !args_.gathered) {
      patch_.copy();
    } else if constexpr (!kIsInteger) {
      if (args_.operands.x.dtype == DType::f32) {
        args_.paired ? patch_.template gather<float, 2>() : patch_.template gather<float, 1>();
      } else {
        args_.paired ? patch_.template gather<uint16_t, 2>() : patch_.template gather<uint16_t, 1>();
      }
    }
    ptx::wait_for_copies();
    __syncthreads();
    WarpSums<kRowTiles, kColumnTiles> sums;
    start_sums(sums, starts, min(args_.slices, 1));
    multiply(sums);
    finish(sums);
    if constexpr (!kIsInteger) {
      if (args_.pooled) pool();
    }
  }

 private:
  static constexpr bool kIsInteger = kType == DType::u8;
  static constexpr int kFilters = kMmaPatchTiles[kTile].filters;
  static constexpr int kRowTiles = kMmaPatchTiles[kTile].pixels / kMmaPatchWarps / 16;
  static constexpr int kColumnTiles = kFilters / 8, kGroups = kFilters / kOrderedFilters;
  static constexpr int kStages = kMmaPatchTiles[kTile].stages,
                       kStageBytes = kMmaPatchTiles[kTile].stage_bytes();
  static constexpr int kStagedPitch = kFilters + kVector;
  using Channels = WarpChannels<kType, kColumnTiles>;
  using Fragments = PatchFragments<kType, kRowTiles, kColumnTiles>;

  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ __forceinline__ static int warp_row() { return thread() / kWarp * kRowTiles * 16; }

  // A stage is [groups of filters][slices][2][lanes] pieces.
  __device__ __forceinline__ void copy_weights(int first_slice, int stage) const {
    constexpr int kGroupPieces = kMmaPatchStageSlices * kSlicePieces;
    const uint4* from = patch_.weights() + (first_slice * kSlicePieces + thread());
    const int left = (args_.slices - first_slice) * kSlicePieces - thread();
#pragma unroll
    for (int piece = 0; piece < kGroups * kGroupPieces; piece += kPatchBlock) {
      ptx::Transfer(ptx::shared_address(shared_) + stage + (piece + thread()) * ptx::kPiece,
                    from + (piece / kGroupPieces * args_.slices * kSlicePieces + piece % kGroupPieces),
                    piece % kGroupPieces < left)
          .finish();
    }
    ptx::commit_copies();
  }

  __device__ __forceinline__ void multiply(WarpSums<kRowTiles, kColumnTiles>& sums) const {
    const int lane = thread() % kWarp;
    uint32_t windows[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) windows[i] = patch_.window_of(warp_row() + 16 * i);
    int read = 0, filled = (kStages - 1) * kStageBytes;
    const auto load = [&](Fragments& to, int slice, uint32_t taps) {
      const uint4* weights = reinterpret_cast<const uint4*>(shared_ + read) + lane;
#pragma unroll
      for (int j = 0; j < 2 * kGroups; ++j)
        to.weights[j] = weights[(j / 2 * kMmaPatchStageSlices + slice) * kSlicePieces + j % 2 * kWarp];
      to.load_x(windows, patch_.offset_of(taps));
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
      copy_weights(slice + (kStages - 1) * kMmaPatchStageSlices, filled);
      even.add_to(sums);
      load(even, 2, taps.z);
      odd.add_to(sums);
      load(odd, 3, taps.w);
      even.add_to(sums);
      filled = read;
      read = read == (kStages - 1) * kStageBytes ? 0 : read + kStageBytes;
      taps = next;
      ptx::wait_for_groups<kStages - 2>();
      __syncthreads();
      load(even, 0, taps.x);
      odd.add_to(sums);
    }
#pragma unroll 1
    for (int rest = 1; slice + rest <= args_.slices; ++rest) {
      even.add_to(sums);
      load(even, rest, rest == 1 ? taps.y : taps.z);
    }
    ptx::wait_for_copies();
  }

  __device__ __forceinline__ void finish(WarpSums<kRowTiles, kColumnTiles>& sums) const {
    Epilogue epilogue = args_.operands.epilogue;
    const bool pooled = !kIsInteger && args_.pooled;
    if (pooled) {
      epilogue.y = {reinterpret_cast<uint16_t*>(shared_) - patch_.channels().first, kType};
      epilogue.y_pitch = kStagedPitch;
      __syncthreads();
    }
    ResultPixel pixels[2 * kRowTiles];
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) {
      const int pixel = warp_row() + 8 * i + thread() % kWarp / 4;
      pixels[i] = pooled ? ResultPixel{pixel, true} : patch_.result_of(pixel);
    }
    const auto pixel_of = [&](int row) { return pixels[row]; };
    Finisher<kType, kRowTiles, kColumnTiles, decltype(pixel_of)>(epilogue, patch_.channels(),
                                                                 {epilogue, patch_.channels()}, pixel_of)
        .fetch_and_finish(sums);
  }

  __device__ __forceinline__ void pool() const {
    constexpr int kVectors = kFilters / kVector;
    const MmaPatchTiling& tiling = args_.tiling;
    const WindowAxis &rows = args_.pool_rows, &columns = args_.pool_columns;
    const int filter = thread() % kVectors * kVector;
    const auto* staged = reinterpret_cast<const uint16_t*>(shared_) + filter;
    __syncthreads();
    if (patch_.first_filter + filter >= args_.filters) return;
#pragma unroll 1
    for (int pixel = thread() / kVectors; pixel < tiling.result_rows * tiling.result_columns;
         pixel += kPatchBlock / kVectors) {
      int row = pixel;
      const int column = patch_.first_column + args_.result_columns.peel(row);
      row += patch_.first_row;
      if (row >= args_.result_height || column >= args_.result_width) continue;
      // A tap that is outside the image or the window repeats one that is inside, which changes no maximum.
      int downs[3], acrosses[3];
#pragma unroll
      for (int tap = 0; tap < 3; ++tap) {
        const auto place = [&](const WindowAxis& axis, int position) {
          return min(max(axis.source(position, min(tap, axis.size - 1)), 0), axis.extent - 1);
        };
        downs[tap] = (place(rows, row) - patch_.conv_row()) * tiling.conv_columns * kStagedPitch;
        acrosses[tap] = (place(columns, column) - patch_.conv_column()) * kStagedPitch;
      }
      uint4 most;
#pragma unroll
      for (int tap = 0; tap < 9; ++tap) {
        const uint4 value = *reinterpret_cast<const uint4*>(staged + downs[tap / 3] + acrosses[tap % 3]);
        most = tap == 0 ? value : larger_vector<kType>(most, value);
      }
      const Epilogue& epilogue = args_.operands.epilogue;
      const int result = (patch_.image * args_.result_height + row) * args_.result_width + column;
      const int channel = patch_.channels().first + filter, index = result * epilogue.y_pitch + channel;
      if (epilogue.y.dtype == DType::u8) {
        float values[kVector];
        unpack_vector<kType>(most, values);
        store_rounded(args_.operands.rounding, epilogue.y, index, channel, values);
      } else {
        reinterpret_cast<uint4&>(element<uint16_t>(epilogue.y, index)) = most;
      }
    }
  }

  const MmaPatchArguments& args_;
  std::byte* shared_;
  const Patch<kType, kTile> patch_;
};

// The wide tiles need more registers without Hopper's instructions.
constexpr int least_blocks(const MmaPatchTile& tile) {
#if __CUDA_ARCH__ != 900
  if (kIsTuring || tile.filters > kOrderedFilters) return 2;
#endif
  return tile.blocks;
}

template <DType kType, int kTile>
__global__ void __launch_bounds__(kPatchBlock, least_blocks(kMmaPatchTiles[kTile]))
    mma_patch_kernel(const __grid_constant__ MmaPatchArguments args) {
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
  MmaPatchArguments args{operands,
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
                         std::max(kPatchBlock / row_pieces, 1),
                         {}};
  for (int piece = 0; piece < shape.pieces(); ++piece) {
    const int tap = piece / shape.cell_pieces();
    const int row = tap / shape.window_cells() * conv.window.dilation[0];
    const int cell = tap % shape.window_cells() * conv.window.dilation[1];
    const int place = cell % shape.cell_stride() * tiling.phase_columns + cell / shape.cell_stride();
    args.taps[piece / 2] |= (row * tiling.row_pitch + place * tiling.cell_pitch + piece % shape.cell_pieces())
                            << piece % 2 * 16;
  }
  const LaunchShape grid{static_cast<unsigned>(tiling.blocks(shape)), kPatchBlock,
                         static_cast<size_t>(tiling.shared_bytes)};
  if (kMmaPatchTiles[tiling.tile].sliced) return launch_sliced_patch(conv.dtype, args, grid, stream);
  constexpr auto kTiles = std::make_index_sequence<kFirstSlicedPatchTile>();
  launch(conv.dtype == DType::f16  ? kernel_for<DType::f16>(tiling.tile, kTiles)
         : conv.dtype == DType::u8 ? kernel_for<DType::u8>(tiling.tile, kTiles)
                                   : kernel_for<DType::bf16>(tiling.tile, kTiles),
         grid, stream, args);
}

}  // namespace darter::cuda
