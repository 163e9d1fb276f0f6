// Convolution over few channels, where gathering each tap apart would cost far more than the products.
//
// Layout: a block keeps the weights of its filters in shared memory. The input under a tile, which is 8
// outputs wide, is loaded once, and each tap is the same patch read from another start. That works because
// the swizzle is a function of the address alone. Results go from the registers to memory.
// Warps: each warpgroup is a consumer that takes tiles on its own, and one of its threads loads them. Those
// threads are in different warps, or one scheduler would run them all.
// Barriers: one for the weights and one for each stage. A named barrier tells a consumer's loading thread
// that all its warps have read a stage.
#pragma once

#include "cuda/hopper/gemm_parts.cuh"
#include "cuda/hopper/patch/kernel.h"

namespace darter::cuda {

struct PatchTile {
  int image, y, x;

  DARTER_DEVICE PatchTile(const PatchArguments& arguments, int job, int rows) {
    if (arguments.backwards) job = arguments.tiles - 1 - job;
    const int line = arguments.tiles_across.divide(job);
    image = arguments.tiles_down.divide(line);
    y = (line - image * arguments.tiles_down.value()) * rows;
    x = (job - line * arguments.tiles_across.value()) * kPatchSide;
  }
};

DARTER_DEVICE void load_patch(const PatchArguments& arguments, int job, int rows, int channel, uint32_t to,
                              uint32_t barrier) {
  if (job >= arguments.tiles) return;
  const PatchTile tile(arguments, job, rows);
  const int left = tile.x * arguments.stride_x - arguments.pad_x,
            top = tile.y * arguments.stride_y - arguments.pad_y;
  ptx::expect_bytes(barrier, arguments.loaded_bytes);
  if (arguments.has_one_box) return ptx::load_box(to, arguments.map, channel, left, top, tile.image, barrier);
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
      ptx::load_box(to, arguments.map, channel, left + plane, top, image, barrier);
    }
  }
}

// A lane's two results of a product, one above the other.
struct PatchPixels {
  const PatchArguments& arguments;
  int y, x, first;

  DARTER_DEVICE PatchPixels(const PatchArguments& all, const PatchTile& tile, int product, int warp)
      : arguments(all),
        y(tile.y + product * kPatchSide + warp % 4 * 2),
        x(tile.x + ptx::lane_index() / 4),
        first((tile.image * all.height + y) * all.width + x) {}

  DARTER_DEVICE int index(int row) const { return first + row * arguments.width; }
  DARTER_DEVICE bool has(int row, int filter) const {
    return y + row < arguments.height && x < arguments.width && filter < arguments.filters;
  }
};

// A Work is made from `parameters` and the block's first filter. For each product, its start() gives the sums
// their first values and asks for the residual, multiply() queues a step, and finish() stores the results.
template <class Work, int kColumns, int kProducts, class Parameters>
DARTER_DEVICE void walk_patches(const PatchArguments& arguments, const Parameters& parameters) {
  constexpr int kRows = kProducts * kPatchSide;
  extern __shared__ __align__(1024) std::byte shared[];
  release_dependents();
  const int warp = ptx::warp_index();
  const int consumer = warp / 4;
  const int weight_bytes = arguments.steps * kColumns * 32;
  const uint32_t stages = ptx::shared_address(shared) + consumer * arguments.stages * arguments.stage_pitch;
  const uint32_t weights =
      ptx::shared_address(shared) + arguments.consumers * arguments.stages * arguments.stage_pitch;
  const uint32_t weights_barrier = weights + weight_bytes;
  const uint32_t barriers = weights_barrier + 8 + 8 * consumer * arguments.stages;
  const int first_filter = static_cast<int>(blockIdx.y) * kColumns;
  const int channel = first_channel(arguments.group_filters, arguments.group_channels, first_filter);
  const int stride = arguments.job_stride;
  const bool loads = warp % 4 == consumer;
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
  const Work work(parameters, first_filter);
  __syncthreads();
  wait_for_inputs();
  if (loads && ptx::elect()) {
#pragma unroll 1
    for (int i = 0; i < arguments.stages; ++i) {
      load_patch(arguments, job + i * stride, kRows, channel, stages + i * arguments.stage_pitch,
                 barriers + 8 * i);
    }
  }
  __syncwarp();
  ptx::wait(weights_barrier, 0);

  for (int index = 0, parity = 0; job < arguments.tiles; job += stride) {
    const PatchTile tile(arguments, job, kRows);
    typename Work::Sum sums[kProducts][kColumns / 2];
    uint32_t residuals[kProducts][kColumns / 4];
#pragma unroll
    for (int i = 0; i < kProducts; ++i) work.start({arguments, tile, i, warp}, sums[i], residuals[i]);

    // ---- Multiply, and refill the stage.
    const uint32_t stage = stages + index * arguments.stage_pitch;
    const uint64_t a = wgmma::advanced_by_units(arguments.pixels_operand, (stage & 0x3ffff) / 16);
    uint64_t b = wgmma::blocked(weights, kColumns * 16, 128);
#pragma unroll
    for (auto& product : sums) wgmma::pin(product);
    ptx::wait(barriers + 8 * index, parity);
    __builtin_assume(arguments.steps > 0);
    // The steps come in threes, padded with zero weights, which spreads the cost of the loop.
#pragma unroll 1
    for (int step = 0; step < arguments.steps; step += 3) {
      wgmma::begin();
#pragma unroll
      for (int i = 0; i < 3; ++i, b = wgmma::advanced_by_units(b, 2 * kColumns)) {
#pragma unroll
        for (int product = 0; product < kProducts; ++product) {
          const unsigned below = product * (kPatchSide * static_cast<unsigned>(arguments.line_bytes) / 16);
          work.multiply(sums[product], wgmma::advanced_by_units(a, arguments.offsets[step + i] + below), b);
        }
      }
      wgmma::commit();
    }
    wgmma::wait<0>();
#pragma unroll
    for (auto& product : sums) wgmma::pin(product);
    ptx::sync_threads(1 + consumer, 128);
    if (loads && ptx::elect())
      load_patch(arguments, job + arguments.stages * stride, kRows, channel, stage, barriers + 8 * index);
    __syncwarp();
    if (++index == arguments.stages) {
      index = 0;
      parity ^= 1;
    }

#pragma unroll
    for (int i = 0; i < kProducts; ++i) work.finish({arguments, tile, i, warp}, sums[i], residuals[i]);
  }
}

// Fills in what follows from the other arguments, and gives the launch.
inline LaunchShape complete(PatchArguments& arguments, int columns, int blocks) {
  arguments.pixels_operand = arguments.pairs_taps()
                                 ? wgmma::blocked(0, 0, arguments.line_bytes)
                                 : wgmma::swizzled(0, 2 * arguments.block_channels, arguments.line_bytes);
  arguments.stage_pitch = arguments.stage_bytes();
  arguments.loaded_bytes = arguments.blocks * arguments.stride_x * arguments.box_bytes;
  arguments.job_stride = blocks * arguments.consumers;
  arguments.has_one_box = arguments.blocks * arguments.stride_x == 1 && arguments.clips.frames == 0;
  return {dim3(blocks, ceil_div(arguments.filters, columns)), dim3(128 * arguments.consumers),
          static_cast<size_t>(arguments.shared_bytes(columns))};
}

}  // namespace darter::cuda
