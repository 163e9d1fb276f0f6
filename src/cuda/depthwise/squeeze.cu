// A block sums a slab of channels over a part of one image's pixels, and multiplies the sums by its slab of
// the weights. Eight neighbouring threads share a pixel in the first half, and a hidden unit in the second.
#include "cuda/common/divisor.h"
#include "cuda/common/team.cuh"
#include "cuda/depthwise/excite.h"

namespace darter::cuda {
namespace {

constexpr int kColumns = kSqueezedChannels / kVector, kLanes = kThreads / kColumns;

__global__ void __launch_bounds__(kThreads)
    squeeze_kernel(const __grid_constant__ SqueezeArguments args, Divisor slabs, Divisor parts) {
  constexpr int kInFlight = 4;
  __shared__ __align__(16) float by_warp[kThreads / kWarp][kSqueezedChannels];
  const int block = block_index(args.backwards);
  int image = block;
  const int slab = slabs.peel(image), part = parts.peel(image);
  const int lane = static_cast<int>(threadIdx.x) / kColumns, column = threadIdx.x % kColumns * kVector;
  const int channel = slab * kSqueezedChannels + column;
  const int end = channel < args.channels ? min((part + 1) * args.part_pixels, args.pixels) : 0;
  const float* weights = args.weights + slab * args.hidden * kSqueezedChannels + column;
  release_dependents();
  for (int unit = lane; unit < args.hidden; unit += kLanes)
    ptx::prefetch_to_l1(weights + unit * kSqueezedChannels);
  wait_for_inputs();

  float sums[kVector] = {};
  for (int pixel = part * args.part_pixels + lane; pixel < end; pixel += kInFlight * kLanes) {
    Fetched<kVector> fetched[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (pixel + i * kLanes < end)
        fetched[i].fetch(args.x, (image * args.pixels + pixel + i * kLanes) * args.x_pitch + channel);
    }
#pragma unroll
    for (const Fetched<kVector>& vector : fetched) {
      float values[kVector];
      vector.unpack(args.x.dtype, values);
#pragma unroll
      for (int c = 0; c < kVector; ++c) sums[c] += values[c];
    }
  }
#pragma unroll
  for (int c = 0; c < kVector; ++c) {
    for (int distance = kColumns; distance < kWarp; distance *= 2)
      sums[c] += __shfl_xor_sync(kAllLanes, sums[c], distance);
    if (threadIdx.x % kWarp < kColumns) by_warp[threadIdx.x / kWarp][column + c] = sums[c];
  }
  __syncthreads();

  float totals[kVector] = {};
#pragma unroll
  for (const auto& partial : by_warp) {
#pragma unroll
    for (int c = 0; c < kVector; ++c) totals[c] += partial[column + c];
  }
#pragma unroll 2
  for (int first = 0; first < args.hidden; first += kLanes) {
    const int unit = first + lane;
    float own[kVector], term = 0;
    load_floats<kVector>(floats_at(weights), min(unit, args.hidden - 1) * kSqueezedChannels, own);
#pragma unroll
    for (int c = 0; c < kVector; ++c) term += totals[c] * own[c];
    term = team_reduce(term, kColumns, Add{});
    if (column == 0 && unit < args.hidden) args.terms[block * args.hidden + unit] = term;
  }
}

}  // namespace

void launch_squeeze(const SqueezeArguments& args, cudaStream_t stream) {
  launch(squeeze_kernel, {static_cast<unsigned>(args.images * args.term_count()), kThreads}, stream, args,
         args.slabs(), ceil_div(args.pixels, args.part_pixels));
}

}  // namespace darter::cuda
