// What the host gives the kernel for a global average pool and the linear layer after it.
#pragma once

#include "cuda/hopper/gemm.h"

namespace darter::cuda {

constexpr int kPooledLinearMaxSteps = 64;

struct PooledLinearArguments {
  const std::byte* input;  // Dense [images, pixels, channels], with whole vectors of eight channels.
  int pixels, channels;
  const std::byte* weights;  // As in GemmArguments.
  int steps, step_bytes, filters;
  Epilogue epilogue;
};

void launch_pooled_linear(DType dtype, const PooledLinearArguments& arguments, int images,
                          cudaStream_t stream);

}  // namespace darter::cuda
