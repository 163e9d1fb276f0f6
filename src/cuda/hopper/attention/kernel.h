// What the host gives the Hopper attention kernel.
#pragma once

#include "cuda/elementwise/quantise.h"
#include "cuda/hopper/gemm.h"

namespace darter::cuda {

// A box is what one copy brings into shared memory: so many tokens of kStepChannels channels.
constexpr int kBoxTokens = 64, kDeepestHead = 2 * kStepChannels;

// The warpgroups that take queries, for heads that are one or two boxes deep.
constexpr int attention_groups(int depth_boxes) { return depth_boxes == 1 ? 4 : 3; }

// Results in 8 bits, as rows of all heads' channels. A head's channels are a multiple of kRoundedChannels.
constexpr int kRoundedChannels = 16;
struct RoundedHeads {
  uint8_t* y = nullptr;  // If there are none, the results are floats.
  int pitch = 0, queries = 0, depth = 0;
  Rounding rounding;
};

struct AttentionArguments {
  CUtensorMap q, k, v, y;  // From heads_map().
  int keys;
  float scale;  // Positive.
  int depth_boxes;

  // The queries of all heads form one list of boxes, and a job is some consecutive ones. Those of the last
  // round over the blocks are smaller, so that all blocks end together.
  int boxes, whole_jobs, last_job_boxes;
  Divisor head_boxes, heads;
  bool splits_keys;  // Each block has one box, whose keys its warpgroups take in turn.
  bool backwards;
  RoundedHeads rounded;
};

void launch_attention(DType dtype, const AttentionArguments& arguments, int blocks, cudaStream_t stream);

}  // namespace darter::cuda
