#pragma once

#include "cuda/kernel.h"

namespace darter::cuda {

// Convolutions in f16 and bf16 on Hopper's tensor cores.
extern const Family kHopperConv;
// Those that read an image of a few channels, with the max-pool that may follow. It comes before kHopperConv.
extern const Family kStemConv;

// Steps that begin with a node of another family. Each gives nothing unless its pattern starts at `node`.

// A global average pool and the linear layer after it.
std::optional<Choice> choose_pooled_linear(const Target& target, const plan::Layout& layout, int node,
                                           const std::vector<bool>& taken);
// Attention over heads of up to 64 channels without a bias, where there is enough of it to fill the GPU.
std::optional<Choice> choose_hopper_attention(const Target& target, const plan::Layout& layout, int node,
                                              const std::vector<bool>& taken);
// A Resize that only repeats pixels, read in place by the Conv that adds it.
std::optional<Choice> choose_upsampled_residual(const Target& target, const plan::Layout& layout, int node,
                                                const std::vector<bool>& taken);

}  // namespace darter::cuda
