// The running softmax of 64 queries, which one warpgroup holds in its registers.
#pragma once

#include <cfloat>

#include "cuda/common/activation.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/hopper/attention/kernel.h"
#include "cuda/hopper/piece.cuh"

namespace darter::cuda {

constexpr int kBoxBytes = kBoxTokens * kRowBytes;

// The two rows of results in which a lane has a share. Element i of a product lies in row i / 2 % 2.
template <DType kType, int kDepthBoxes>
class AttentionRows {
 public:
  // What a thread hands over in leave(), in float4s.
  static constexpr int kStateVectors = 8 * kDepthBoxes + 1;

  // Takes in the first `count` keys of a stage. `factor` turns a score into units of log 2.
  template <int kKeys>
  DARTER_DEVICE void attend(uint32_t queries, uint32_t stage, int count, float factor) {
    float scores[kKeys / 2];
    const uint64_t a = wgmma::swizzled(queries), b = wgmma::swizzled(stage);
    wgmma::begin();
    wgmma::overwrite<kType>(scores, a, b);
#pragma unroll
    for (int step = 1; step < 4 * kDepthBoxes; ++step) {
      const int offset = step / 4 * kBoxBytes + step % 4 * 32;
      wgmma::multiply<kType>(scores, wgmma::advanced(a, offset), wgmma::advanced(b, offset));
    }
    wgmma::commit();
    wgmma::wait<0>();
    wgmma::pin(scores);
    if (count < kKeys) {
      const int left = count - ptx::lane_index() % 4 * 2;
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i)
        scores[i] = ptx::select(i / 4 * 8 + i % 2 < left, scores[i], -INFINITY);
    }
    follow_peaks(scores, factor);

    uint32_t weights[kKeys / 4];
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      const float first = exp2_fast(fmaf(scores[2 * i], factor, -peaks_[i % 2]));
      const float second = exp2_fast(fmaf(scores[2 * i + 1], factor, -peaks_[i % 2]));
      totals_[i % 2] += first + second;
      weights[i] = ptx::opaque(pack_pair<kType>(first, second));
    }
    pin_sums();
    wgmma::begin();
#pragma unroll
    for (int i = 0; i < kKeys / 16 * kDepthBoxes; ++i) {
      const int key = i / kDepthBoxes * 16, box = i % kDepthBoxes;
      wgmma::multiply<kType, true>(sums_[box], weights + key / 4,
                                   wgmma::advanced(b, (kDepthBoxes + box) * kBoxBytes + key * kRowBytes));
    }
    wgmma::commit();
    wgmma::wait<0>();
    pin_sums();
  }

  // These two join the keys of two warpgroups. A thread's vectors lie a warpgroup apart.
  DARTER_DEVICE void leave(float4* state) const {
    state[0] = {peaks_[0], peaks_[1], totals_[0], totals_[1]};
#pragma unroll
    for (int i = 0; i < 8 * kDepthBoxes; ++i) {
      const float* own = sums_[i / 8] + i % 8 * 4;
      state[(i + 1) * 128] = {own[0], own[1], own[2], own[3]};
    }
  }

  DARTER_DEVICE void take(const float4* state) {
    const float4 head = state[0];
    raise(0, head.x);
    raise(1, head.y);
    const float upper = exp2_fast(head.x - peaks_[0]), lower = exp2_fast(head.y - peaks_[1]);
    totals_[0] += upper * head.z;
    totals_[1] += lower * head.w;
#pragma unroll
    for (int i = 0; i < 8 * kDepthBoxes; ++i) {
      const float4 other = state[(i + 1) * 128];
      float* own = sums_[i / 8] + i % 8 * 4;
      own[0] += upper * other.x;
      own[1] += upper * other.y;
      own[2] += lower * other.z;
      own[3] += lower * other.w;
    }
  }

  DARTER_DEVICE void write(uint32_t piece, int box) const {
    uint32_t pairs[16];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float share = share_of(row);
#pragma unroll
      for (int i = row; i < 16; i += 2)
        pairs[i] = pack_pair<kType>(sums_[box][2 * i] * share, sums_[box][2 * i + 1] * share);
    }
    write_piece(piece, pairs);
  }

  // The lane's four words of each row, each with its two channels of two neighbouring tiles. `factors` are
  // the box's, of which there are `count`.
  DARTER_DEVICE void round(const Rounding& rounding, const float* factors, int count, int box,
                           uint32_t (&words)[2][4]) const {
    const float per_step[] = {share_of(0) * rounding.per_step, share_of(1) * rounding.per_step};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float values[2][kVector];
#pragma unroll
      for (int tile = 0; tile < 4; ++tile) {
        const int channel = (4 * half + tile) * 8 + ptx::lane_index() % 4 * 2;
        const float2 factor =
            channel < count ? __ldg(reinterpret_cast<const float2*>(factors + channel)) : float2{1, 1};
#pragma unroll
        for (int i = 0; i < 4; ++i)
          values[i / 2][2 * tile + i % 2] =
              sums_[box][16 * half + 4 * tile + i] * (i % 2 == 0 ? factor.x : factor.y);
      }
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const uint2 bits = rounding.zero == ir::Grid::kF8
                               ? pack_f8(values[row], per_step[row])
                               : pack_steps(values[row], per_step[row], rounding.zero);
        words[row][2 * half] = bits.x;
        words[row][2 * half + 1] = bits.y;
      }
    }
  }

 private:
  DARTER_DEVICE float share_of(int row) const {
    return reciprocal_fast(across_row(totals_[row], [](float a, float b) { return a + b; }));
  }

  template <class Combine>
  DARTER_DEVICE static float across_row(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, 1));
    return combine(value, __shfl_xor_sync(kAllLanes, value, 2));
  }

  DARTER_DEVICE void pin_sums() {
#pragma unroll
    for (auto& box : sums_) wgmma::pin(box);
  }

  // Makes a row's sums relative to a higher peak.
  DARTER_DEVICE void raise(int row, float peak) {
    peak = fmaxf(peak, peaks_[row]);
    const float decay = exp2_fast(peaks_[row] - peak);
    peaks_[row] = peak;
    totals_[row] *= decay;
#pragma unroll
    for (int j = 0; j < 16 * kDepthBoxes; ++j) sums_[j / 16][j % 16 / 2 * 4 + 2 * row + j % 2] *= decay;
  }

  // Any peak gives the same result while the weights fit their type, so it may lag behind the scores.
  template <int kCount>
  DARTER_DEVICE void follow_peaks(const float (&scores)[kCount], float factor) {
    constexpr float kMostLag = 8;
    float highest[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float even = scores[2 * row], odd = scores[2 * row + 1];
#pragma unroll
      for (int i = 4 + 2 * row; i < kCount; i += 4) {
        even = fmaxf(even, scores[i]);
        odd = fmaxf(odd, scores[i + 1]);
      }
      highest[row] = factor * fmaxf(even, odd);
    }
    if (!__any_sync(kAllLanes, fmaxf(highest[0] - peaks_[0], highest[1] - peaks_[1]) > kMostLag)) return;
#pragma unroll
    for (int row = 0; row < 2; ++row)
      raise(row, across_row(highest[row], [](float a, float b) { return fmaxf(a, b); }));
  }

  float peaks_[2] = {-FLT_MAX, -FLT_MAX};  // Finite, since infinity must not be taken from itself.
  float totals_[2] = {};                   // Of this lane's columns alone, until the end.
  float sums_[kDepthBoxes][kStepChannels / 2] = {};
};

}  // namespace darter::cuda
