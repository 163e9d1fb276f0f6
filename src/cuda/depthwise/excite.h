// The second half of a squeeze-excite block, from the terms that the depthwise kernel leaves.
#pragma once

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
  // Where `gates` [images][channels] has data, they are stored there. Otherwise they scale y in place.
  Tensor gates, y;
  int y_pitch;
  bool backwards;
};

void launch_excite(const ExciteArguments& args, cudaStream_t stream);

}  // namespace darter::cuda
