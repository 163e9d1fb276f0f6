// The part of a mobile block that the depthwise kernel, the excitation and a gated projection can run.
#pragma once

#include "cuda/choice/family.h"
#include "cuda/depthwise/depthwise.h"
#include "plan/mobile_block.h"

namespace darter::cuda {

// It has a mean and a projection only with a gate. The projection applies the gates as it reads.
struct DepthwiseBlock : plan::MobileBlock {
  DepthwiseSizes sizes{};
  DepthwiseTiling tiling{};  // Left for the caller to choose.
};

// Whether the tiled kernel can run the node.
bool is_tiled_depthwise(const ir::Graph& graph, const ir::Node& node);

// The block that starts at the node, which is either its expansion or its depthwise convolution.
std::optional<DepthwiseBlock> find_depthwise_block(const Start& start);

// The demands of every depthwise kernel in 16 bits.
plan::Demand depthwise_input(const Card& card, const ir::Graph& graph, const ir::Node& node, int index);
plan::Demand depthwise_output(const Card& card, const ir::Graph& graph, const ir::Node& node, int index);

}  // namespace darter::cuda
