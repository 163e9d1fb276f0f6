#pragma once

#include "cuda/common/element.cuh"
#include "cuda/common/prologue.h"

namespace darter::cuda {

template <DType kType>
__device__ __forceinline__ uint4 multiply_vector(const uint4& a, const uint4& b) {
  return {multiply_pair<kType>(a.x, b.x), multiply_pair<kType>(a.y, b.y), multiply_pair<kType>(a.z, b.z),
          multiply_pair<kType>(a.w, b.w)};
}

// A Prologue on one vector of channels, for kFewestScaledPixels pixels in a row, which lie in two images at
// most.
template <DType kType>
class ScaledRun {
 public:
  // Past the last channel it gives zeros for zeros, and pixels past the last may give anything.
  __device__ __forceinline__ ScaledRun(const Prologue& prologue, int pixel, int pixels, int channel)
      : prologue_(prologue) {
    const int image = prologue.image_pixels.divide(min(pixel, pixels - 1));
    const int next_image = (image + 1) * prologue.image_pixels.value();
    border_ = next_image - pixel;
    if (channel >= prologue.channels) return;
    first_.fetch(prologue.factors, image * prologue.factor_pitch + channel);
    if (prologue.shifts != nullptr) {
      second_.fetch(floats_at(prologue.shifts), channel);
    } else if (border_ < kFewestScaledPixels && next_image < pixels) {
      second_.fetch(prologue.factors, (image + 1) * prologue.factor_pitch + channel);
    }
  }

  // `row` counts from the run's first pixel.
  __device__ __forceinline__ uint4 operator()(uint4 bits, int row) const {
    const bool shifts = prologue_.shifts != nullptr;
    const bool is_first = shifts || row < border_;
    const auto pick = [&](const uint4& a, const uint4& b) {
      return uint4{is_first ? a.x : b.x, is_first ? a.y : b.y, is_first ? a.z : b.z, is_first ? a.w : b.w};
    };
    if (!shifts && prologue_.factors.dtype == kType)
      return multiply_vector<kType>(bits, pick(first_.low, second_.low));
    float values[kVector], first[kVector], second[kVector];
    unpack_vector<kType>(bits, values);
    first_.unpack(DType::f32, first);
    second_.unpack(DType::f32, second);
    if (!shifts) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) values[i] *= is_first ? first[i] : second[i];
      return pack_vector<kType>(values);
    }
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[i] = fmaf(values[i], first[i], second[i]);
    bits = pack_vector<kType>(values);
    const uint32_t low = pack_pair<kType>(prologue_.low, prologue_.low);
    return {larger_pair<kType>(bits.x, low), larger_pair<kType>(bits.y, low), larger_pair<kType>(bits.z, low),
            larger_pair<kType>(bits.w, low)};
  }

 private:
  const Prologue& prologue_;
  int border_;  // The first row of the second image.
  // The first image's factors, and the shifts or the second image's factors.
  Fetched<kVector> first_ = {}, second_ = {};
};

}  // namespace darter::cuda
