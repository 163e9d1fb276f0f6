// Linear layers that make an Attention's queries, keys and values from the same input become one wider layer.
// Attention reads its slices in place. The joined weights are folded once, and remembered for other plans.
#include <algorithm>

#include "passes/list.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

using ir::Conv;

// In channels. Slices that start elsewhere would be copied for the sake of alignment.
constexpr int64_t kSliceAlignment = 8;

// The plain linear layer that makes the value, through views that nothing else reads.
const Node* projection_of(Rewriter& graph, ValueId id) {
  for (const Node* node = graph.producer(id); node != nullptr && graph.readers(id) == 1;
       node = graph.producer(id)) {
    if (const auto* conv = node->as<Conv>()) {
      const bool plain = conv->window.is_pointwise() && conv->groups == 1 &&
                         conv->activation.fn == ir::Fn::identity && conv->residual == ir::Residual::none;
      return plain && graph.shape(id).back() % kSliceAlignment == 0 ? node : nullptr;
    }
    if (!node->as<ir::Reshape>() && !node->as<ir::Transpose>()) break;
    id = node->inputs[0];
  }
  return nullptr;
}

// Joins the filters in the order in which the first lie in memory, so that the copy is a plain one.
ValueId join(Rewriter& graph, const std::vector<const Node*>& layers, Conv::Input input) {
  const Strides strides = graph.constant_of(layers[0]->inputs[input]).strides();
  Permutation order = identity_permutation(strides.size());
  if (strides.front() < strides.back()) std::swap(order.front(), order.back());
  std::vector<ValueId> parts;
  parts.reserve(layers.size());
  for (const Node* layer : layers) parts.push_back(graph.transpose(layer->inputs[input], order));
  return graph.transpose(graph.concat(std::move(parts), order.front()), order);
}

Replacement merge(Rewriter& graph, const Node& node) {
  using ir::Attention;
  if (!node.as<Attention>()) return std::nullopt;
  // The keys share their input with the queries, with the values or with both.
  const Node* keys = projection_of(graph, node.inputs[Attention::kKey]);
  std::vector<int> ports;
  std::vector<const Node*> layers;
  for (const int port : {Attention::kQuery, Attention::kKey, Attention::kValue}) {
    const Node* layer = projection_of(graph, node.inputs[port]);
    if (keys == nullptr || layer == nullptr || layer->inputs[Conv::kX] != keys->inputs[Conv::kX]) continue;
    if (View(graph, node.inputs[port]).base() != layer->outputs[0]) continue;
    ports.push_back(port);
    layers.push_back(layer);
  }
  if (layers.size() < 2) return std::nullopt;

  const ValueId weights = join(graph, layers, Conv::kWeights);
  if (!graph.is_constant(weights)) return std::nullopt;
  const ValueId merged =
      graph.add(Conv{}, {layers[0]->inputs[Conv::kX], weights, join(graph, layers, Conv::kScale),
                         join(graph, layers, Conv::kBias)});
  std::vector<ValueId> inputs = node.inputs;
  int64_t start = 0;
  for (const int port : ports) {
    View view(graph, inputs[port]);
    const int64_t width = graph.shape(view.base()).back();
    view.rebase(graph.slice(merged, graph.rank(merged) - 1, start, width));
    inputs[port] = view.emit();
    start += width;
  }
  return graph.add(node.op, std::move(inputs));
}

}  // namespace

void merge_projections(Rewriter& graph) { graph.apply(merge); }

}  // namespace darter::passes
