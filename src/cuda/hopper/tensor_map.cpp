#include "cuda/hopper/tensor_map.h"

#include <cudaTypedefs.h>

#include "base/format.h"
#include "cuda/driver.h"
#include "cuda/hopper/gemm.h"

namespace darter::cuda {
namespace {

template <class T, class... Values>
std::array<T, sizeof...(Values)> list(Values... values) {
  return {static_cast<T>(values)...};
}

// Like every list that the driver takes, these run from the innermost axis out.
struct Axes {
  std::array<cuuint64_t, 4> extents;
  std::array<cuuint64_t, 3> strides;
  CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;

  explicit Axes(const ImageView& image) : extents(list<cuuint64_t>(image.c, image.w, image.h, image.n)) {
    const int64_t pixel = round_up(2 * image.pitch, 16);
    strides = list<cuuint64_t>(pixel, pixel * image.w, pixel * image.w * image.h);
    // Fetching whole lines around a slice of the channels would bring in the rest of them too.
    if (image.c != image.pitch && image.c % 64 != 0) promotion = CU_TENSOR_MAP_L2_PROMOTION_NONE;
  }
};

CUtensorMap finished(CUresult status, CUtensorMap& map, const Card& card, const Axes& axes) {
  const auto& [c, w, h, n] = axes.extents;
  if (status != CUDA_SUCCESS) {
    fail("the driver refused a tensor map for [{}, {}, {}, {}] (error {})", n, h, w, c,
         static_cast<int>(status));
  }
  // Drivers up to CUDA 13.1 set a bit that is only safe for tensors of 128 KiB or more.
  const uint64_t bytes =
      2 * c + (w - 1) * axes.strides[0] + (h - 1) * axes.strides[1] + (n - 1) * axes.strides[2];
  if (card.driver_version <= 13010 && bytes < (128 << 10)) map.opaque[1] &= ~(uint64_t{1} << 21);
  return map;
}

CUtensorMap tiled_map(const Card& card, void* data, const Axes& axes, int rank, const Box& box) {
  static const auto encode = driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  const auto extents = list<cuuint32_t>(box.channels, box.width * box.step, box.height, 1);
  const auto steps = list<cuuint32_t>(1, box.step, 1, 1);
  const CUtensorMapSwizzle swizzle = box.channels == 64   ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : box.channels == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                     : box.channels == 16 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                          : CU_TENSOR_MAP_SWIZZLE_NONE;
  CUtensorMap map{};
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, data, axes.extents.data(), axes.strides.data(),
             extents.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, axes.promotion,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return finished(status, map, card, axes);
}

// How far past the image's last pixel a window may start.
int64_t upper_corner(const ir::Window& window, int axis) {
  return window.pad_end[axis] - int64_t{window.size[axis] - 1} * window.dilation[axis];
}

int upper_corner(const Clips& clips) {
  return clips.window.source(clips.positions.value() - 1, 0) - (clips.frames - 1);
}

}  // namespace

bool fits_im2col(const ir::Window& window, const Clips& clips) {
  // The corners and the offsets have eight bits each with two spatial axes, and five with three.
  const int limit = clips.frames > 0 ? 16 : 128;
  const auto fits = [&](int64_t padding, int64_t upper, int stride, int64_t reach) {
    return padding <= limit && padding > -limit && upper >= -limit && upper < limit && stride <= 8 &&
           reach < 2 * limit;
  };
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t upper = upper_corner(window, axis);
    if (!fits(window.pad_begin[axis], upper, window.stride[axis], window.pad_end[axis] - upper)) return false;
  }
  const ir::Frames::Axis& depth = clips.window;
  return clips.frames == 0 ||
         fits(depth.pad_begin, upper_corner(clips), depth.stride, int64_t{depth.size - 1} * depth.dilation);
}

CUtensorMap box_map(const Card& card, void* data, const ImageView& image, const Box& box) {
  return tiled_map(card, data, Axes(image), 4, box);
}

CUtensorMap matrix_map(const Card& card, void* data, const ImageView& image, int rows, int channels) {
  return tiled_map(card, data, Axes(ImageView{1, 1, image.pixels(), image.c, image.pitch}), 2,
                   {channels, rows, 1, 1});
}

CUtensorMap heads_map(const Card& card, void* data, const Shape& shape, const Strides& strides, int tokens) {
  Axes axes(ImageView{shape[0], shape[2], shape[1], shape[3], shape[3]});
  // An axis of one element may have any stride, so it keeps the dense one, which the driver accepts.
  for (int place = 0; const int axis : {1, 2, 0}) {
    if (shape[axis] > 1) axes.strides[place] = 2 * strides[axis];
    ++place;
  }
  return tiled_map(card, data, axes, 4, {kStepChannels, tokens, 1, 1});
}

CUtensorMap im2col_map(const Card& card, void* data, const ImageView& image, const ir::Window& window,
                       int rows, const Clips& clips) {
  static const auto encode = driver_function<PFN_cuTensorMapEncodeIm2col_v12000>("cuTensorMapEncodeIm2col");
  const Axes axes(image);
  const int lower[] = {-window.pad_begin[1], -window.pad_begin[0], -clips.window.pad_begin};
  const auto upper = list<int>(upper_corner(window, 1), upper_corner(window, 0), upper_corner(clips));
  const auto steps = list<cuuint32_t>(1, window.stride[1], window.stride[0], clips.window.stride, 1);
  const int64_t frames = clips.frames > 0 ? clips.frames : image.n;
  const auto extents = list<cuuint64_t>(image.c, image.w, image.h, frames, image.n / frames);
  const auto strides =
      list<cuuint64_t>(axes.strides[0], axes.strides[1], axes.strides[2], axes.strides[2] * frames);
  CUtensorMap map{};
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, clips.frames > 0 ? 5 : 4, data,
                                 extents.data(), strides.data(), lower, upper.data(), kStepChannels, rows,
                                 steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 axes.promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return finished(status, map, card, axes);
}

}  // namespace darter::cuda
