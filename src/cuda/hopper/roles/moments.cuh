// The two halves of RowMoments, for sums that lie as wgmma leaves them.
#pragma once

#include "cuda/common/team.cuh"
#include "cuda/hopper/gemm_parts.cuh"

namespace darter::cuda {

// Over `team` neighbouring lanes, which are all active.
DARTER_DEVICE float2 team_sum(float2 sums, int team) {
  const unsigned lanes = kAllLanes >> (kWarp - team) << (ptx::lane_index() & -team);
#pragma unroll
  for (int distance = 1; distance < team; distance *= 2)
    sums = {sums.x + __shfl_xor_sync(lanes, sums.x, distance),
            sums.y + __shfl_xor_sync(lanes, sums.y, distance)};
  return sums;
}

// `values` are one part of the warp's 16 rows from `pixel` on.
template <int kCount>
DARTER_DEVICE void leave_moments(const GemmArguments& arguments, const float (&values)[kCount], int pixel,
                                 int part) {
  const RowMoments& moments = arguments.moments;
  float2 sums[2] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    sums[i / 2 % 2] = {sums[i / 2 % 2].x + values[i], fmaf(values[i], values[i], sums[i / 2 % 2].y)};
  // Each lane takes over one of its two rows, which halves the shuffles.
  const bool odd = ptx::lane_index() % 2 == 1;
  const float2 own = odd ? sums[1] : sums[0], other = odd ? sums[0] : sums[1];
  float2 total{own.x + __shfl_xor_sync(kAllLanes, other.x, 1),
               own.y + __shfl_xor_sync(kAllLanes, other.y, 1)};
  total = {total.x + __shfl_xor_sync(kAllLanes, total.x, 2),
           total.y + __shfl_xor_sync(kAllLanes, total.y, 2)};
  const int row = pixel + ptx::lane_index() / 4 + (odd ? 8 : 0);
  if (ptx::lane_index() % 4 < 2 && row < arguments.pixels) moments.sums[row * moments.parts + part] = total;
}

// Asks for the moments of a warp's 16 rows, which are needed after the products.
DARTER_DEVICE void prefetch_moments(const GemmArguments& arguments, int pixel) {
  const RowMoments& moments = arguments.moments;
  const int last = arguments.pixels * moments.parts - 1;
  for (int i = 4 * ptx::lane_index(); i < kPieceRows * moments.parts; i += 4 * kWarp)
    ptx::prefetch_to_l1(moments.sums + min(pixel * moments.parts + i, last));
}

// The reciprocal of a row's deviation, for which `team` neighbouring lanes ask together.
DARTER_DEVICE float row_factor(const GemmArguments& arguments, int pixel, int team) {
  const RowMoments& moments = arguments.moments;
  const float2* parts = moments.sums + min(pixel, arguments.pixels - 1) * moments.parts;
  float2 sums{};
#pragma unroll 4
  for (int part = ptx::lane_index() % team; part < moments.parts; part += team)
    sums = {sums.x + parts[part].x, sums.y + parts[part].y};
  sums = team_sum(sums, team);
  const float mean = sums.x * moments.per_channel_of_mean;
  return rsqrtf(larger(fmaf(sums.y, moments.per_channel, -mean * mean), 0.0F) + moments.epsilon);
}

// Divides a warp's sums by their rows' deviations, and adds the bias.
template <int kCount>
DARTER_DEVICE void normalise(const GemmArguments& arguments, float (&sums)[kCount], int pixel, int filter) {
  const int row = pixel + ptx::lane_index() / 4;
  const float factors[] = {row_factor(arguments, row, 4), row_factor(arguments, row + 8, 4)};
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float2 bias =
        __ldg(reinterpret_cast<const float2*>(arguments.epilogue.bias + filter) + i + ptx::lane_index() % 4);
#pragma unroll
    for (int j = 0; j < 4; ++j) sums[i + j] = fmaf(sums[i + j], factors[j / 2], j % 2 == 0 ? bias.x : bias.y);
  }
}

// Where a tile's sums start: from the bias, or from zero if they are to be normalised.
template <GemmRole kRole, int kCount>
DARTER_DEVICE void start_sums(const GemmArguments& arguments, float (&sums)[kCount], int filter) {
  const float* bias = arguments.epilogue.bias + filter;
  if constexpr (kRole == GemmRole::normalises) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = arguments.moments.zero;
    if (kWarp * ptx::lane_index() < 2 * kCount) ptx::prefetch_to_l1(bias + kWarp * ptx::lane_index());
  } else {
    start_from_bias(sums, bias);
  }
}

}  // namespace darter::cuda
