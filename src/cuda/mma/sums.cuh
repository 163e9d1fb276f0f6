// A warp's sums in the mma.sync kernels.
//
// The kernels give the tensor cores their filters in the order of filter_at(). A lane then holds runs of
// neighbours, so it moves whole vectors with no trip through shared memory.
#pragma once

#include "cuda/common/element.cuh"
#include "cuda/mma/order.h"

namespace darter::cuda {

// In tiles of 16 pixels and 8 filters.
template <int kRowTiles, int kColumnTiles>
using WarpSums = float[kRowTiles][kColumnTiles][4];

// A lane has two rows of each tile of pixels, and two of each tile of filters.
template <int kRowTiles, int kColumnTiles>
__device__ __forceinline__ float& sum_at(WarpSums<kRowTiles, kColumnTiles>& sums, int row, int filter) {
  return sums[row / 2][filter / 2][row % 2 * 2 + filter % 2];
}

// Where a warp's filters lie in the result.
template <DType kType, int kColumnTiles>
struct WarpChannels {
  static constexpr int kRun = run_of(kType, 8 * kColumnTiles);
  static constexpr int kFilters = 2 * kColumnTiles, kVectors = kFilters / kVector;  // Of a lane.

  int first;
  int count;     // From the first to the last of its product, so it may be more than the warp holds, or none.
  bool aligned;  // Whether the result and the residual have their vectors on multiples of kVector.

  __device__ __forceinline__ static int of_lane() { return static_cast<int>(threadIdx.x % 4) * kRun; }
  // From the lane's first filter.
  __device__ __forceinline__ static constexpr int offset(int vector) { return filter_at<kRun>(32 * vector); }
  // How many filters there are from this vector's first.
  __device__ __forceinline__ int left(int vector) const { return count - of_lane() - offset(vector); }
  // Whether no vector is cut.
  __device__ __forceinline__ bool are_whole() const {
    return kType == DType::u8 ||
           __builtin_expect(aligned && (count >= 8 * kColumnTiles || count % kVector == 0), true);
  }

  // The lane's part of a table that has a word for each filter, if there is a table.
  __device__ __forceinline__ void load(const void* table, float (&values)[kFilters]) const {
    if (table == nullptr) return;
    const float* own = static_cast<const float*>(table) + (first + of_lane());
    if (are_whole()) {
#pragma unroll
      for (int vector = 0; vector < kVectors; ++vector) {
        if (left(vector) > 0)
          load_floats<kVector>(floats_at(own + offset(vector)), 0, &values[vector * kVector]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kFilters; ++i) {
        if (i % kVector < left(i / kVector)) values[i] = own[offset(i / kVector) + i % kVector];
      }
    }
  }
};

// Sums start from the bias, or in 8 bits from what the input's zero point will add to them, negated. `share`
// is one or zero. Without that product, the compiler would keep some sums where the starts were loaded, and
// move them about in every step.
template <int kRowTiles, int kColumnTiles>
__device__ __forceinline__ void start_sums(WarpSums<kRowTiles, kColumnTiles>& sums,
                                           const float (&starts)[2 * kColumnTiles], int share) {
#pragma unroll
  for (int filter = 0; filter < 2 * kColumnTiles; ++filter) {
    const float start = __int_as_float(__float_as_int(starts[filter]) * share);
#pragma unroll
    for (int row = 0; row < 2 * kRowTiles; ++row) sum_at(sums, row, filter) = start;
  }
}

// For a block whose warp w holds a part of every sum, with tile w xor i of the pixels in sums[i]. Each gets
// the whole of its first tile. Other warps may still be reading `shared` when this starts.
template <int kWarps, int kColumnTiles>
__device__ __forceinline__ void add_across_warps(WarpSums<kWarps, kColumnTiles>& sums, float4* shared,
                                                 int warp) {
  const auto place = [&](int owner, int i, int j) -> float4& {
    return shared[((owner * (kWarps - 1) + i - 1) * kColumnTiles + j) * kWarp + threadIdx.x % kWarp];
  };
  __syncthreads();
#pragma unroll
  for (int k = kColumnTiles; k < kWarps * kColumnTiles; ++k) {
    const float* part = sums[k / kColumnTiles][k % kColumnTiles];
    place(warp ^ k / kColumnTiles, k / kColumnTiles, k % kColumnTiles) = {part[0], part[1], part[2], part[3]};
  }
  __syncthreads();
#pragma unroll
  for (int k = kColumnTiles; k < kWarps * kColumnTiles; ++k) {
    const float4 part = place(warp, k / kColumnTiles, k % kColumnTiles);
    float* sum = sums[0][k % kColumnTiles];
    sum[0] += part.x;
    sum[1] += part.y;
    sum[2] += part.z;
    sum[3] += part.w;
  }
}

// Between two terms of integers. See MmaOperands.
template <int kRowTiles, int kColumnTiles>
__device__ __forceinline__ void change_units(WarpSums<kRowTiles, kColumnTiles>& sums,
                                             const WarpChannels<DType::u8, kColumnTiles>& channels,
                                             const float* ratios, const int* starts) {
  const auto with_table = [&](const void* table, auto change) {
    if (table == nullptr) return;
    float words[2 * kColumnTiles] = {};
    channels.load(table, words);
#pragma unroll
    for (int i = 0; i < 4 * kRowTiles * kColumnTiles; ++i) {
      float& sum = sum_at(sums, i % (2 * kRowTiles), i / (2 * kRowTiles));
      sum = __int_as_float(change(__float_as_int(sum), words[i / (2 * kRowTiles)]));
    }
  };
  with_table(ratios, [](int sum, float ratio) { return __float2int_rn(static_cast<float>(sum) * ratio); });
  with_table(starts, [](int sum, float start) { return sum + __float_as_int(start); });
}

}  // namespace darter::cuda
