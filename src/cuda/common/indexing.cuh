// From a thread's number to its element, without integer division.
#pragma once

#include "cuda/common/divisor.h"
#include "cuda/common/site.h"

namespace darter::cuda {

// Walks one shape through kCount sets of strides at once.
template <int kCount>
class Indexer {
 public:
  Indexer() = default;
  // Missing sets of strides are zero.
  Indexer(Shape shape, std::vector<Strides> strides) {
    merge_axes(shape, strides);
    rank_ = static_cast<int>(shape.size());
    for (int axis = 0; axis < rank_; ++axis) {
      extents_[axis] = shape[axis];
      for (size_t set = 0; set < strides.size(); ++set)
        strides_[axis][set] = static_cast<int>(strides[set][axis]);
    }
  }

  __device__ __forceinline__ void locate(int index, int (&offsets)[kCount]) const {
#pragma unroll
    for (int set = 0; set < kCount; ++set) offsets[set] = 0;
#pragma unroll 1
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      const int position = extents_[axis].peel(index);
#pragma unroll
      for (int set = 0; set < kCount; ++set) offsets[set] += position * strides_[axis][set];
    }
  }

  // Several at once share the loads of the shape. It uses the indices up.
  template <int kMany>
  __device__ __forceinline__ void locate(int (&indices)[kMany], int (&offsets)[kMany][kCount]) const {
#pragma unroll
    for (int i = 0; i < kMany * kCount; ++i) offsets[i / kCount][i % kCount] = 0;
#pragma unroll 1
    for (int axis = rank_ - 1; axis >= 0; --axis) {
#pragma unroll
      for (int i = 0; i < kMany; ++i) {
        const int position = extents_[axis].peel(indices[i]);
#pragma unroll
        for (int set = 0; set < kCount; ++set) offsets[i][set] += position * strides_[axis][set];
      }
    }
  }

 private:
  int rank_ = 0;
  Divisor extents_[kMaxRank];
  int strides_[kMaxRank][kCount] = {};
};

// Splits a number into an image, a pixel and a run of channels, of which the last varies fastest.
struct PixelIndexer {
  Divisor rows, columns, runs;

  struct Position {
    int pixel;  // Counted over all images.
    int image, row, column, run;
  };

  __device__ __forceinline__ Position locate(int index) const {
    Position position;
    position.run = runs.peel(index);
    position.pixel = index;
    position.column = columns.peel(index);
    position.row = rows.peel(index);
    position.image = index;
    return position;
  }
};

}  // namespace darter::cuda
