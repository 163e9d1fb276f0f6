// Appends each Map to the chain that makes one of its operands, when nothing else reads that operand.
#include <algorithm>

#include "passes/list.h"
#include "passes/maps.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

using ir::Fn;

// Whether the Map's result is its running value, with nothing rounded or wrapped.
bool stores_exactly(const ir::Map& map) {
  if (map.dtype == (map.integer ? DType::i64 : DType::f32)) return true;
  const Fn last = map.links.empty() ? Fn::identity : map.links.back().fn;
  return last == Fn::quantise || last == Fn::is_nan || last == Fn::logical_not ||
         (last >= Fn::equal && last <= Fn::logical_xor);
}

// Input `side` of the node, which has at most one link, becomes the running value.
Replacement append(Rewriter& graph, const Node& node, int side) {
  const ir::Map& tail = *node.as<ir::Map>();
  const Shape shape = graph.shape(node.outputs[0]);
  ValueId id = node.inputs[side];
  // A smaller operand would be computed again for each element that repeats it.
  if (graph.size(id) != element_count(shape)) return std::nullopt;
  if (const Node* reshape = graph.made_only_for_reader<ir::Reshape>(id)) id = reshape->inputs[0];
  const Node* head = graph.made_only_for_reader<ir::Map>(id);
  if (head == nullptr) return std::nullopt;
  ir::Map chain = *head->as<ir::Map>();
  if (!stores_exactly(chain) || (chain.integer != tail.integer && !tail.links.empty())) return std::nullopt;
  // Without links, a Map converts directly and not by way of f32.
  if (chain.links.empty() && tail.links.empty()) return std::nullopt;

  std::vector<ValueId> inputs = head->inputs;
  std::vector<uint8_t> places(node.inputs.size());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (i == side) continue;
    const std::optional<Shape> fitted = operand_shape(graph.shape(node.inputs[i]), shape, graph.shape(id));
    if (!fitted) return std::nullopt;
    const ValueId operand =
        graph.shape(id) == shape ? node.inputs[i] : reshaped(graph, node.inputs[i], *fitted);
    places[i] = std::find(inputs.begin(), inputs.end(), operand) - inputs.begin();
    if (places[i] == inputs.size()) inputs.push_back(operand);
  }
  for (ir::Link link : tail.links) {
    link.swapped = side == 1;
    link.y = places[side == 1 ? 0 : link.y];
    link.z = places[link.z];
    chain.links.push_back(link);
  }
  if (inputs.size() > ir::kMaxMapInputs || chain.links.size() > ir::kMaxMapLinks) return std::nullopt;
  chain.dtype = tail.dtype;
  return graph.reshape(graph.add(std::move(chain), std::move(inputs)), shape);
}

// Integer Maps have not been through split_maps.
bool has_operands_in_order(const Node& node) {
  const std::vector<ir::Link>& links = node.as<ir::Map>()->links;
  if (links.size() != 1) return links.empty() && node.inputs.size() == 1;
  const int count = ir::operand_count(links[0].fn);
  return node.inputs.size() == count + 1 && !links[0].swapped && links[0].y == (count > 0 ? 1 : 0) &&
         links[0].z == (count > 1 ? 2 : 0);
}

// A chain cannot take in a second one, but it can add a product.
Replacement append_product(Rewriter& graph, const Node& sum, int side) {
  const Node* product = graph.made_only_for_reader<ir::Map>(sum.inputs[1 - side]);
  if (!computes(product, Fn::mul) || product->inputs.size() != 2 ||
      graph.shape(product->outputs[0]) != graph.shape(sum.outputs[0])) {
    return std::nullopt;
  }
  const std::vector inputs{sum.inputs[side], product->inputs[0], product->inputs[1]};
  return append(graph, {ir::Map{{{Fn::multiply_add, 1, 2}}}, inputs, sum.outputs}, 0);
}

Replacement fuse(Rewriter& graph, const Node& node) {
  if (!node.as<ir::Map>() || !has_operands_in_order(node)) return std::nullopt;
  for (int side = 0; side < 2 && computes(&node, Fn::add); ++side) {
    if (const Replacement fused = append_product(graph, node, side)) return fused;
  }
  const Replacement fused = append(graph, node, 0);
  return fused || node.inputs.size() != 2 ? fused : append(graph, node, 1);
}

}  // namespace

void fuse_maps(Rewriter& graph) { graph.apply(fuse); }

}  // namespace darter::passes
