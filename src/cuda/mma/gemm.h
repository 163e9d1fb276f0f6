// A batch of implicit matrix products on mma.sync: the tensor-core path of every GPU but Hopper.
#pragma once

#include <array>

#include "cuda/choice/card.h"
#include "cuda/common/conv.h"

namespace darter::cuda {

// The bytes of depth that a block takes in one step.
constexpr int kMmaStepBytes = 128;

struct MmaTile {
  int pixels, filters, stages;
};
constexpr std::array<MmaTile, 4> kMmaTiles{{{128, 128, 3}, {128, 64, 3}, {64, 64, 4}, {128, 32, 3}}};

// Each product is [pixels, depth] x [filters, depth]^T, where the depth runs over the window's taps and each
// tap's channels. The channels are a multiple of kVector.
struct MmaShape {
  DType dtype;  // f32 stands for tf32.
  int products, images, height, width, result_height, result_width, channels, filters;
  ir::Window window;

  int64_t pixels() const { return int64_t{images} * result_height * result_width; }
  int64_t depth() const { return int64_t{window.size[0]} * window.size[1] * channels; }
  int steps() const { return static_cast<int>(ceil_div(depth() * size_of(dtype), kMmaStepBytes)); }
};

struct MmaTiling {
  int tile = 0;    // Of kMmaTiles.
  int splits = 1;  // Parts of the depth, whose f32 sums a second launch adds up.

  // Every way to run the product.
  static std::vector<MmaTiling> all_for(const MmaShape& shape);

  double microseconds(const Card& card, const MmaShape& shape) const;
  // As in "mma_128x64" and "mma_64x64_split4".
  std::string name() const;
  size_t scratch_bytes(const MmaShape& shape) const;
};

struct MmaOperands {
  const void* x;
  int x_pitch, x_product_stride;  // In elements.
  const void* weights;            // Dense [products, filters, depth].
  Epilogue epilogue;
  // How far each product moves along the result's pixels and along its channels.
  int product_pixels, product_channels;
  bool vector_epilogue;
  std::byte* scratch;
  bool backwards;
  // For one pointwise product in 16 bits: factors [images, channels] of x, and the pixels of such an image.
  const void* gates = nullptr;
  int gated_pixels = 1;
};

void launch_mma_gemm(const MmaShape& shape, const MmaTiling& tiling, const MmaOperands& operands,
                     cudaStream_t stream);

}  // namespace darter::cuda
