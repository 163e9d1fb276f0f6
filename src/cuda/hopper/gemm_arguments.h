#pragma once

#include "cuda/hopper/gemm.h"
#include "cuda/hopper/pack.h"
#include "cuda/hopper/tiling.h"

namespace darter::cuda {

// A value that never leaves its step has no `data`, and gets no tensor map.
GemmSource source_of(const Card& card, void* data, const ImageView& image, const ir::Window& window,
                     int tap_steps, int rows, const Clips& clips = {});

// Everything but the tiling. A copy of A takes `rows` pixels.
GemmArguments gemm_arguments(const Card& card, const GemmProblem& problem, const PackedGemm& packed, int rows,
                             const Addresses& addresses);

// The ring, the cluster, and the persistent kernels' order of work.
void set_tiling(GemmArguments& arguments, const GemmProblem& problem, const Tiling& tiling, bool backwards);

// What a role needs besides the graph's own tensors.
struct GemmExtras {
  RowMoments moments;
  const GatedInput* gated = nullptr;  // In place of the Conv's input.
};
using BoundGemm =
    std::function<void(const Addresses& addresses, const GemmExtras& extras, cudaStream_t stream)>;
BoundGemm bind_gemm(const Card& card, const GemmProblem& problem, const Tiling& tiling, Binder& binder,
                    bool backwards);

}  // namespace darter::cuda
