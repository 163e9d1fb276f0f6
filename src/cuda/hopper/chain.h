// What the host gives the chain kernel, which runs up to three convolutions on a tile of pixels:
//
//   head    any window, to at most 128 channels, which nothing else reads; optional
//   middle  pointwise on the head's result and on pixels that it loads, to any width
//   tail    pointwise on the middle's result, to at most 192 channels
//
// A bottleneck's 3 x 3, its expansion and the next block's reduction make such a chain, and so does an MLP.
#pragma once

#include <algorithm>

#include "cuda/hopper/gemm.h"

namespace darter::cuda {

constexpr int kChainRows = 128;
constexpr int kChainPieces = 4;  // In each consumer warp's ring.

struct ChainVariant {
  int head_steps, loaded_steps;  // The middle's K, in steps of 64 channels from each side.
  int tail_columns;

  constexpr int middle_steps() const { return head_steps + loaded_steps; }
  // The epilogues are fixed too. The middle of a bottleneck is stored, and that of an MLP is not.
  constexpr bool is_mlp() const { return head_steps == 0; }
  constexpr Epilogue::Kind middle_finish() const {
    if (is_mlp()) return Epilogue::Kind::gelu;
    return loaded_steps > 0 ? Epilogue::Kind::clamp : Epilogue::Kind::add_and_clamp;
  }
  constexpr Epilogue::Kind tail_finish() const {
    return is_mlp() ? Epilogue::Kind::add_and_clamp : Epilogue::Kind::clamp;
  }

  constexpr int stage_bytes() const {
    return kRowBytes * std::max({kChainRows + 64 * head_steps, 64 * middle_steps(), tail_columns});
  }
  static constexpr int fixed_bytes() { return kChainPieces * kChainRows * kRowBytes + 512; }
};

// What the registers can hold. This table drives instantiation, choice and tests.
constexpr ChainVariant kChainVariants[] = {{1, 0, 64},  {1, 1, 64}, {1, 0, 128}, {2, 0, 128},
                                           {2, 4, 128}, {0, 1, 64}, {0, 2, 128}, {0, 3, 192}};

struct ChainArguments {
  GemmArguments head, middle, tail;  // The middle's output is null when only the tail reads it.
  int head_step, loaded_step;        // Where each side's part of the middle's K starts.
  int tiles, stages;
  bool backwards;
};

void launch_chain(int variant, DType dtype, const ChainArguments& arguments, int blocks, cudaStream_t stream);

}  // namespace darter::cuda
