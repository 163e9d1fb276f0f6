#pragma once

#include "cuda/common/indexing.cuh"
#include "ir/ops.h"

namespace darter::cuda {

// An ir::Window on an image, one axis at a time.
struct WindowAxis {
  int size, stride, dilation, padding;
  int extent;  // Of the image.

  static WindowAxis of(const ir::Window& window, int axis, int64_t extent) {
    return {window.size[axis], window.stride[axis], window.dilation[axis], window.pad_begin[axis],
            static_cast<int>(extent)};
  }

  __device__ __forceinline__ int source(int position, int tap) const {
    return position * stride - padding + tap * dilation;
  }
  __device__ __forceinline__ bool inside(int source) const {
    return static_cast<unsigned>(source) < static_cast<unsigned>(extent);
  }
};

}  // namespace darter::cuda
