// Convolution over few channels, where gathering each tap apart would cost far more than the products.
//
// Layout: a block keeps the weights of its filters in shared memory. The input under a tile of 8 x 8 outputs
// is loaded once, and each tap is the same patch read from another start. That works because the swizzle is a
// function of the address alone. Results go from the registers to memory, 16 bytes a lane.
// Warps: each warpgroup is a consumer that takes tiles on its own, and one of its threads loads them.
// Barriers: one for the weights and one for each stage. A named barrier tells a consumer's loading thread
// that all its warps have read a stage.
#include "cuda/hopper/epilogue.cuh"
#include "cuda/hopper/gemm_parts.cuh"
#include "cuda/hopper/patch.h"

namespace darter::cuda {
namespace {

struct Tile {
  int image, y, x;

  DARTER_DEVICE Tile(const PatchArguments& arguments, int job) {
    if (arguments.backwards) job = arguments.tiles - 1 - job;
    const int line = arguments.tiles_across.divide(job);
    image = arguments.tiles_down.divide(line);
    y = (line - image * arguments.tiles_down.value()) * kPatchSide;
    x = (job - line * arguments.tiles_across.value()) * kPatchSide;
  }
};

DARTER_DEVICE void load_patch(const PatchArguments& arguments, int job, int channel, uint32_t to,
                              uint32_t barrier) {
  if (job >= arguments.tiles) return;
  const Tile tile(arguments, job);
  ptx::expect_bytes(barrier, arguments.blocks * arguments.stride_x * arguments.box_bytes);
#pragma unroll 1
  for (int block = 0, tap = 0; block < arguments.blocks; ++block, channel += arguments.block_channels) {
    int image = tile.image;
    if (const Clips& clips = arguments.clips; clips.frames > 0) {
      if (channel == clips.channels) {
        channel = 0;
        ++tap;
      }
      // An image that does not exist reads as zeros.
      const int frame = clips.window.source(clips.positions.peel(image), tap);
      image = frame >= 0 && frame < clips.frames ? image * clips.frames + frame : -1;
    }
#pragma unroll 1
    for (int plane = 0; plane < arguments.stride_x; ++plane, to += arguments.box_pitch) {
      ptx::load_box(to, arguments.map, channel, tile.x * arguments.stride_x - arguments.pad_x + plane,
                    tile.y * arguments.stride_y - arguments.pad_y, image, barrier);
    }
  }
}

// A thread's sums as runs of neighbouring channels: for each of its two pixels, kColumns / 32 runs of eight,
// or one of four.
template <int kColumns>
struct Runs {
  static constexpr int kPairs = kColumns == 16 ? 2 : 4;
  static constexpr int kCount = kColumns / 4 / kPairs;
  struct alignas(4 * kPairs) Run {
    uint32_t pairs[kPairs];
  };

  // Runs alternate between the two pixels.
  static constexpr __device__ int pair_index(int run, int pair) {
    return (run / 2 * kPairs + pair) * 2 + run % 2;
  }
  static DARTER_DEVICE int filter(int run) { return (run / 2 * 4 + ptx::lane_index() % 4) * 2 * kPairs; }
};

template <DType kType, int kColumns>
__global__ void __launch_bounds__(128 * kPatchMaxConsumers, kColumns == 64 ? 1 : 2)
    patch(const __grid_constant__ PatchArguments arguments) {
  using Runs = Runs<kColumns>;
  using Run = typename Runs::Run;
  extern __shared__ __align__(1024) std::byte shared[];
  release_dependents();
  const int warp = ptx::warp_index();
  const int consumer = warp / 4;
  const int weight_bytes = arguments.steps * kColumns * 32;
  const uint32_t stages = ptx::shared_address(shared) + consumer * arguments.stages * arguments.stage_bytes();
  const uint32_t weights =
      ptx::shared_address(shared) + arguments.consumers * arguments.stages * arguments.stage_bytes();
  const uint32_t weights_barrier = weights + weight_bytes;
  const uint32_t barriers = weights_barrier + 8 + 8 * consumer * arguments.stages;
  const int first_filter = static_cast<int>(blockIdx.y) * kColumns;
  const int channel = first_channel(arguments.group_filters, arguments.group_channels, first_filter);
  const int stride = static_cast<int>(gridDim.x) * arguments.consumers;
  int job = static_cast<int>(blockIdx.x) * arguments.consumers + consumer;

  if (warp == 0) {
    if (ptx::lane_index() <= arguments.consumers * arguments.stages)
      ptx::init_barrier(weights_barrier + 8 * ptx::lane_index(), 1);
    ptx::publish_barriers();
    __syncwarp();
    if (ptx::elect()) {
      ptx::prefetch_map(arguments.map);
      ptx::expect_bytes(weights_barrier, weight_bytes);
      ptx::load_bytes(weights, arguments.weights + int64_t{blockIdx.y} * weight_bytes, weight_bytes,
                      weights_barrier);
    }
  }
  float bias[kColumns / 2];
  start_from_bias(bias, arguments.epilogue.bias + first_filter);
  __syncthreads();
  wait_for_inputs();
  if (warp % 4 == 0 && ptx::elect()) {
#pragma unroll 1
    for (int i = 0; i < arguments.stages; ++i) {
      load_patch(arguments, job + i * stride, channel, stages + i * arguments.stage_bytes(),
                 barriers + 8 * i);
    }
  }
  __syncwarp();
  ptx::wait(weights_barrier, 0);

  for (int index = 0, parity = 0; job < arguments.tiles; job += stride) {
    const Tile tile(arguments, job);
    const int y = tile.y + warp % 4 * 2;
    const int x = tile.x + ptx::lane_index() / 4;
    const int pixel = (tile.image * arguments.height + y) * arguments.width + x;
    const auto inside = [&](int run) {
      return y + run % 2 < arguments.height && x < arguments.width &&
             first_filter + Runs::filter(run) < arguments.filters;
    };
    const auto offset = [&](int run, int pitch) {
      return 2 * (int64_t{pixel + run % 2 * arguments.width} * pitch + first_filter + Runs::filter(run));
    };
    uint32_t pairs[kColumns / 4];
    if (arguments.epilogue.has_residual()) {
#pragma unroll
      for (int run = 0; run < Runs::kCount; ++run) {
        const std::byte* from =
            bytes_of(arguments.epilogue.residual) + offset(run, arguments.epilogue.residual_pitch);
        const Run residual = inside(run) ? *reinterpret_cast<const Run*>(from) : Run{};
#pragma unroll
        for (int i = 0; i < Runs::kPairs; ++i) pairs[Runs::pair_index(run, i)] = residual.pairs[i];
      }
    }

    // ---- Multiply, and refill the stage.
    const uint32_t stage = stages + index * arguments.stage_bytes();
    const uint64_t a = wgmma::swizzled(stage, 2 * arguments.block_channels, arguments.line_bytes);
    const uint64_t b = wgmma::blocked(weights, kColumns * 16, 128);
    float sums[kColumns / 2];
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) sums[i] = bias[i];
    wgmma::pin(sums);
    ptx::wait(barriers + 8 * index, parity);
    __builtin_assume(arguments.steps > 0);
    // The steps come in threes, padded with zero weights, which spreads the cost of the loop.
#pragma unroll 1
    for (int step = 0; step < arguments.steps; step += 3) {
      wgmma::begin();
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        wgmma::multiply<kType>(sums, wgmma::advanced(a, arguments.offsets[step + i]),
                               wgmma::advanced(b, (step + i) * kColumns * 32));
      }
      wgmma::commit();
    }
    wgmma::wait<0>();
    wgmma::pin(sums);
    ptx::sync_threads(1 + consumer, 128);
    if (warp % 4 == 0 && ptx::elect())
      load_patch(arguments, job + arguments.stages * stride, channel, stage, barriers + 8 * index);
    __syncwarp();
    if (++index == arguments.stages) {
      index = 0;
      parity ^= 1;
    }

    // ---- Finish and store.
    with_kind(arguments.epilogue,
              [&]<Epilogue::Kind kKind>() { finish_pairs<kType, kKind>(arguments.epilogue, sums, pairs); });
#pragma unroll
    for (int run = 0; run < Runs::kCount; ++run) {
      Run result;
#pragma unroll
      for (int i = 0; i < Runs::kPairs; ++i) result.pairs[i] = pairs[Runs::pair_index(run, i)];
      if (inside(run))
        *reinterpret_cast<Run*>(bytes_of(arguments.epilogue.y) + offset(run, arguments.epilogue.y_pitch)) =
            result;
    }
  }
}

}  // namespace

void launch_patch(int variant, DType dtype, const PatchArguments& arguments, int blocks,
                  cudaStream_t stream) {
  dispatch_variant<std::size(kPatchColumns)>(variant, dtype, [&]<DType kType, int kVariant>() {
    constexpr int kColumns = kPatchColumns[kVariant];
    const dim3 grid(blocks, (arguments.filters + kColumns - 1) / kColumns);
    launch(patch<kType, kColumns>,
           {grid, dim3(128 * arguments.consumers), static_cast<size_t>(arguments.shared_bytes(kColumns))},
           stream, arguments);
  });
}

}  // namespace darter::cuda
