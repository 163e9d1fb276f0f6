// A team is a power-of-two number of consecutive threads that share one row, up to a block of kThreads.
#pragma once

#include "cuda/common/element.cuh"

namespace darter::cuda {

struct Add {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Larger {
  __device__ float operator()(float a, float b) const { return larger(a, b); }
};

// Gives every member of a team the same combination of all their values. Every thread of the block calls it,
// or just every thread of the warp where teams are no larger than one.
template <class Combine>
__device__ __forceinline__ float team_reduce(float value, int team, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance < team) value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  if (team <= kWarp) return value;

  __shared__ float by_warp[kThreads / kWarp];
  // An earlier call may still be reading.
  __syncthreads();
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  const int first = (threadIdx.x & -team) / kWarp;
  value = by_warp[first];
  for (int warp = 1; warp < team / kWarp; ++warp) value = combine(value, by_warp[first + warp]);
  return value;
}

// The row of the thread's team, and the thread's rank within it.
struct Member {
  int row, rank;

  __device__ __forceinline__ explicit Member(int team, bool backwards = false) {
    const int shift = __ffs(team) - 1;
    row = static_cast<int>(block_index(backwards) * (kThreads >> shift) + (threadIdx.x >> shift));
    rank = static_cast<int>(threadIdx.x) & (team - 1);
  }
};

}  // namespace darter::cuda
