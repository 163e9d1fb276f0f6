// A squeeze-and-excite in two launches. Squeezing is linear, so each block of the first adds its own term.
// The depthwise kernel can stand in for it.
#pragma once

#include <cmath>

#include "cuda/common/site.h"

namespace darter::cuda {

constexpr int kMostHidden = kThreads;

struct ExciteArguments {
  const float* terms;  // [images][term_count][hidden], whose sum over the pixels' number is the squeeze.
  int images, pixels, channels, term_count, hidden;
  const float* squeeze_bias;
  ir::Activation squeeze_activation;
  const float* weights;  // [hidden][channels]
  const float* bias;
  ir::Activation activation;
  // Where `gates` [images][channels] has data, they are stored there. Otherwise y is x times them, plus any
  // residual, and clamped. All three have one 16-bit type, and y may be x.
  Tensor gates, x, y;
  int x_pitch, y_pitch;
  bool backwards;
  Tensor residual;
  int residual_pitch = 0;
  float low = -INFINITY, high = INFINITY;
};

constexpr int kSqueezedChannels = 64;  // Of a block.

struct SqueezeArguments {
  Tensor x;
  int x_pitch, images, pixels, channels, hidden;
  int part_pixels;       // Of a block.
  const float* weights;  // [slabs][hidden][kSqueezedChannels]
  float* terms;
  bool backwards;

  constexpr int slabs() const { return ceil_div(channels, kSqueezedChannels); }
  constexpr int term_count() const { return slabs() * ceil_div(pixels, part_pixels); }
};

void launch_squeeze(const SqueezeArguments& args, cudaStream_t stream);
void launch_excite(const ExciteArguments& args, cudaStream_t stream);

}  // namespace darter::cuda
