// A tensor that is multiplied by several gates, or added to its gated self as in a response norm, is
// multiplied once, by a gate that takes in the others. The next layer can then apply that as it reads.
#include "passes/list.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

using ir::Fn;

// A gate has at most this share of its tensor's elements.
constexpr int64_t kSmallestRatio = 8;

struct Gated {
  ValueId x, gate;
};

std::optional<Gated> as_gated(Rewriter& graph, const Node* node, Fn fn = Fn::mul) {
  if (!computes(node, fn)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Gated found{node->inputs[side], node->inputs[1 - side]};
    if (graph.shape(found.x) == graph.shape(node->outputs[0]) &&
        graph.size(found.gate) * kSmallestRatio <= graph.size(found.x)) {
      return found;
    }
  }
  return std::nullopt;
}

Replacement merge_gates(Rewriter& graph, const Node& node) {
  const std::optional<Gated> outer = as_gated(graph, &node);
  const std::optional<Gated> inner =
      outer ? as_gated(graph, graph.made_only_for_reader<ir::Map>(outer->x)) : std::nullopt;
  if (!inner || (graph.is_constant(inner->gate) && graph.is_constant(outer->gate))) return std::nullopt;
  const ValueId both = graph.map(Fn::mul, {inner->gate, outer->gate});
  if (graph.size(both) * kSmallestRatio > graph.size(inner->x)) return std::nullopt;
  return graph.map(Fn::mul, {inner->x, both});
}

// x + (x gate + bias), where the bias may be missing.
Replacement merge_sum(Rewriter& graph, ValueId x, ValueId term) {
  const Node* node = graph.made_only_for_reader<ir::Map>(term);
  const std::optional<Gated> biased = as_gated(graph, node, Fn::add);
  const std::optional<Gated> gated =
      as_gated(graph, biased ? graph.made_only_for_reader<ir::Map>(biased->x) : node);
  if (!gated || gated->x != x) return std::nullopt;
  const ValueId product = graph.map(Fn::mul, {x, graph.map(Fn::add, {gated->gate, graph.scalar(1)})});
  return biased ? graph.map(Fn::add, {product, biased->gate}) : product;
}

Replacement factor(Rewriter& graph, const Node& node) {
  if (!computes(&node, Fn::add)) return merge_gates(graph, node);
  const Replacement merged = merge_sum(graph, node.inputs[0], node.inputs[1]);
  return merged ? merged : merge_sum(graph, node.inputs[1], node.inputs[0]);
}

}  // namespace

void factor_gates(Rewriter& graph) { graph.apply(factor); }

}  // namespace darter::passes
