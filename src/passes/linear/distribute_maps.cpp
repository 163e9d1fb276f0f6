// A BatchNorm or an activation after a Concat of convolutions' results goes to each part, where it joins that
// convolution's epilogue.
#include <algorithm>

#include "passes/list.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

// Whether the value is a Conv's result, with at most such Maps after it as an epilogue's scale and bias hold.
bool has_free_epilogue(Rewriter& graph, ValueId id, int depth = 4) {
  const Node* node = graph.readers(id) == 1 ? graph.producer(id) : nullptr;
  if (node != nullptr && node->as<ir::Conv>()) return true;
  const bool is_affine = computes(node, ir::Fn::mul) || computes(node, ir::Fn::add);
  return is_affine && depth > 0 && graph.is_constant(node->inputs[1]) &&
         has_free_epilogue(graph, node->inputs[0], depth - 1);
}

Replacement distribute(Rewriter& graph, const Node& node) {
  const ir::Link* link = sole_link(&node);
  const Node* concat = link != nullptr ? graph.made_only_for_reader<ir::Concat>(node.inputs[0]) : nullptr;
  if (concat == nullptr) return std::nullopt;
  const Shape shape = graph.shape(node.outputs[0]);
  const int axis = concat->as<ir::Concat>()->axis;
  const bool by_channel = (link->fn == ir::Fn::mul || link->fn == ir::Fn::add) &&
                          graph.is_constant(node.inputs[1]) && graph.size(node.inputs[1]) == shape.back() &&
                          graph.rank(node.inputs[1]) > 0 &&
                          graph.shape(node.inputs[1]).back() == shape.back();
  if ((!by_channel && !ir::is_activation(link->fn)) || axis + 1 != shape.size() ||
      graph.shape(node.inputs[0]) != shape ||
      !std::ranges::all_of(concat->inputs, [&](ValueId id) { return has_free_epilogue(graph, id); })) {
    return std::nullopt;
  }
  std::vector<ValueId> parts;
  int64_t start = 0;
  for (const ValueId id : concat->inputs) {
    std::vector<ValueId> operands{id};
    const int64_t width = graph.shape(id).back();
    if (by_channel)
      operands.push_back(graph.slice(node.inputs[1], graph.rank(node.inputs[1]) - 1, start, width));
    parts.push_back(graph.add(node.op, std::move(operands)));
    start += width;
  }
  return graph.concat(std::move(parts), axis);
}

}  // namespace

void distribute_maps(Rewriter& graph) { graph.apply(distribute); }

}  // namespace darter::passes
