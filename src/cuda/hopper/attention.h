// What the host gives the Hopper attention kernel.
#pragma once

#include "cuda/hopper/gemm.h"

namespace darter::cuda {

// The queries of a job, the tokens of one copy into shared memory, and the most channels of a head.
constexpr int kJobQueries = 256, kBoxTokens = 64, kDeepestHead = kStepChannels;

struct AttentionArguments {
  CUtensorMap q, k, v, y;  // From heads_map().
  int queries, keys;
  float scale;  // Positive.

  // A job is some consecutive queries of one head.
  int jobs;
  Divisor head_jobs, heads;
  bool backwards;
};

void launch_attention(DType dtype, const AttentionArguments& arguments, int blocks, cudaStream_t stream);

}  // namespace darter::cuda
