#include "cuda/depthwise/block.h"

#include <algorithm>

#include "cuda/depthwise/excite.h"

namespace darter::cuda {
namespace {

using ir::Conv;

// Inputs wider than this, or than half the result, make the halo's repeated products dearer than the traffic
// that they save.
constexpr int kWidestExpansionInput = 192;

bool can_expand(const ConvSite& expansion, const ConvSite& depthwise) {
  const Operand x = expansion.input();
  return depthwise.window().size[0] <= kLargestExpandedWindow &&
         expansion.node().precision == depthwise.node().precision && x.dtype() == depthwise.input().dtype() &&
         x.has_vectors() && x.channels() > 0 &&
         x.channels() <= std::min(kWidestExpansionInput, expansion.output().channels() / 2) && x.is_rows();
}

bool can_gate(const ConvSite& depthwise, const plan::MobileBlock::Gate& gate) {
  const Operand scaled = Site(depthwise.layout(), gate.scale).output();
  return Site(depthwise.layout(), gate.squeeze).output().channels() <= kMostHidden &&
         scaled.dtype() == depthwise.output().dtype() && scaled.has_vectors() && scaled.is_rows();
}

bool can_project(const ConvSite& projection) {
  return projection.storage() == projection.input().dtype() && projection.output().is_rows() &&
         (projection.residual() < 0 || projection.input(Conv::kResidual).dtype() == projection.storage());
}

DepthwiseSizes sizes_of(const ConvSite& depthwise, const Operand& x) {
  const Operand image = depthwise.input();
  const Operand y = depthwise.output();
  const ir::Window& window = depthwise.window();
  return {image.extent(0), image.extent(1),     image.extent(2),     image.channels(), y.extent(1),
          y.extent(2),     window.pad_begin[0], window.pad_begin[1], x.channels()};
}

}  // namespace

bool is_tiled_depthwise(const ir::Graph& graph, const ir::Node& node) {
  if (!is_depthwise(graph, node) || !is_short_float(storage_type(node.precision))) return false;
  const Conv& op = *node.as<Conv>();
  const ir::Window& window = op.window;
  return op.groups % 2 == 0 && window.size[0] == window.size[1] && window.stride[0] == window.stride[1] &&
         window.dilation == std::array{1, 1} && has_depthwise_kernel(window.size[0], window.stride[0]) &&
         element_count(graph.shape(node.inputs[Conv::kX])) > 0;
}

plan::Demand depthwise_output(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& node,
                              int /*index*/) {
  return {plan::Demand::Form::rows, 16, storage_type(node.precision)};
}

plan::Demand depthwise_input(const Card& card, const ir::Graph& graph, const ir::Node& node, int index) {
  return is_packed(index) ? plan::Demand{plan::Demand::Form::any} : depthwise_output(card, graph, node, 0);
}

std::optional<DepthwiseBlock> find_depthwise_block(const Start& start) {
  const plan::Layout& layout = start.layout;
  const std::optional<plan::MobileBlock> matched = plan::match_mobile_block(layout, start.node, start.taken);
  if (!matched || !is_tiled_depthwise(layout.graph, layout.graph.nodes[matched->depthwise]))
    return std::nullopt;
  const ConvSite depthwise(layout, matched->depthwise);
  const bool multiplies = start.card.has_tensor_cores_for(depthwise.node().precision);
  if (matched->expansion >= 0 && !(multiplies && can_expand(ConvSite(start.site()), depthwise)))
    return std::nullopt;

  DepthwiseBlock block{*matched, sizes_of(depthwise, start.site().input())};
  if (block.gate && !can_gate(depthwise, *block.gate)) block.gate.reset();
  if (!block.gate) block.mean = block.projection = -1;
  if (block.projection >= 0 && !(multiplies && can_project({layout, block.projection})))
    block.projection = -1;
  return block;
}

}  // namespace darter::cuda
