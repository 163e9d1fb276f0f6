// The patch kernel for deep windows over few pixels, where a multiprocessor has only a block or two and their
// products wait for shared memory.
//
// Layout: see patch.cuh. In the ring, each warp has a slice of every stage to itself.
// Warps: each takes the whole tile and every fourth slice, so no fragment is read twice. At the end they add
// up their sums through shared memory, and each finishes a quarter of the pixels.
// Barriers: one after the patch, and two around the sums. A lane copies the very weights that it will read,
// so the ring needs none.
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
    for (int stage = 0; stage < kStages; ++stage) copy_weights(stage * kStageBytes);
    float starts[Channels::kFilters] = {};
    patch_.channels().load(args_.operands.epilogue.bias, starts);
    // A warp's first tiles of pixels are those that it finishes.
    uint32_t windows[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) windows[i] = patch_.window_of(16 * (i ^ warp_ * kOwnTiles));
    wait_for_inputs();
    release_dependents();
    patch_.copy();
    ptx::wait_for_copies();
    __syncthreads();

    WarpSums<kRowTiles, kColumnTiles> sums = {};
    auto& own = reinterpret_cast<WarpSums<kOwnTiles, kColumnTiles>&>(sums);
    start_sums(own, starts, min(args_.slices, 1));
    multiply(windows, sums);
    ptx::wait_for_copies();
    add_across_warps(reinterpret_cast<WarpSums<kMmaPatchWarps, kOwnTiles * kColumnTiles>&>(sums),
                     reinterpret_cast<float4*>(shared_), warp_);
    ResultPixel pixels[2 * kOwnTiles];
#pragma unroll
    for (int i = 0; i < 2 * kOwnTiles; ++i)
      pixels[i] = patch_.result_of(16 * warp_ * kOwnTiles + 8 * i + lane() / 4);
    const auto pixel_of = [&](int row) { return pixels[row]; };
    Finisher<kType, kOwnTiles, kColumnTiles, decltype(pixel_of)>(
        args_.operands.epilogue, patch_.channels(), {args_.operands.epilogue, patch_.channels()}, pixel_of)
        .fetch_and_finish(own);
  }

 private:
  static constexpr MmaPatchTile kShape = kMmaPatchTiles[kTile];
  static constexpr int kRowTiles = kShape.pixels / 16, kOwnTiles = kRowTiles / kMmaPatchWarps;
  static constexpr int kColumnTiles = kShape.filters / 8;
  static constexpr int kStages = kShape.stages, kStageBytes = kShape.stage_bytes();
  static constexpr int kWarpPieces = kColumnTiles / 2 * kWarp;  // Of a stage.
  static_assert(kMmaPatchStageSlices == kMmaPatchWarps);
  using Channels = WarpChannels<kType, kColumnTiles>;
  using Fragments = PatchFragments<kType, kRowTiles, kColumnTiles>;

  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % kWarp); }

  // Of the warp's next slice.
  __device__ __forceinline__ void copy_weights(int stage) {
#pragma unroll
    for (int j = 0; j < kColumnTiles / 2; ++j) {
      ptx::Transfer(ring_ + stage + j * kWarp * ptx::kPiece,
                    weights_ + j / 2 * args_.slices * kSlicePieces + j % 2 * kWarp, uncopied_ > 0)
          .finish();
    }
    weights_ += kMmaPatchWarps * kSlicePieces;
    uncopied_ -= kMmaPatchWarps;
    ptx::commit_copies();
  }

  __device__ __forceinline__ void multiply(const uint32_t (&windows)[kRowTiles],
                                           WarpSums<kRowTiles, kColumnTiles>& sums) {
    int slice = warp_, stage = 0;
    uint32_t taps = args_.taps[slice];
    const auto load = [&](Fragments& to) {
      const auto* weights = static_cast<const uint4*>(__cvta_shared_to_generic(ring_ + stage));
#pragma unroll
      for (int j = 0; j < kColumnTiles / 2; ++j) to.weights[j] = weights[j * kWarp];
      to.load_x(windows, patch_.offset_of(taps));
      taps = args_.taps[slice + kMmaPatchWarps];
    };
    const auto take_turn = [&](const Fragments& now, Fragments& next) {
      const int multiplied = stage;
      stage = stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
      slice += kMmaPatchWarps;
      ptx::wait_for_groups<kStages - 2>();
      load(next);
      now.add_to(sums);
      copy_weights(multiplied);
      return slice < args_.slices;
    };
    Fragments even, odd;
    load(even);
    // A warp that has no slice multiplies zeros once.
#pragma unroll 1
    while (take_turn(even, odd) && take_turn(odd, even)) {
    }
  }

  const MmaPatchArguments& args_;
  std::byte* shared_;
  const Patch<kType, kTile> patch_;
  const int warp_ = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarp), 0);
  // The lane's first piece, in the first stage and in memory.
  const uint32_t ring_ = ptx::shared_address(shared_) + (warp_ * kWarpPieces + lane()) * ptx::kPiece;
  const uint4* weights_ = patch_.weights() + (warp_ * kSlicePieces + lane());
  int uncopied_ = args_.slices - warp_;
};

template <DType kType, int kTile>
__global__ void __launch_bounds__(kPatchBlock, kMmaPatchTiles[kTile].blocks)
    sliced_patch_kernel(const __grid_constant__ MmaPatchArguments args) {
  extern __shared__ __align__(128) std::byte shared[];
  if constexpr (!kIsTuring) Block<kType, kTile>(args, shared).run();
}

template <DType kType, size_t... kIndex>
auto* kernel_for(int tile, std::index_sequence<kIndex...> /*tiles*/) {
  return std::array{
      sliced_patch_kernel<kType, kFirstSlicedPatchTile + kIndex>...}[tile - kFirstSlicedPatchTile];
}

}  // namespace

void launch_sliced_patch(DType dtype, const MmaPatchArguments& args, const LaunchShape& shape,
                         cudaStream_t stream) {
  constexpr auto kTiles = std::make_index_sequence<kMmaPatchTiles.size() - kFirstSlicedPatchTile>();
  launch(dtype == DType::f16 ? kernel_for<DType::f16>(args.tiling.tile, kTiles)
                             : kernel_for<DType::bf16>(args.tiling.tile, kTiles),
         shape, stream, args);
}

}  // namespace darter::cuda
