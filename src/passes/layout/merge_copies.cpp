// A Transpose that is left by now will cost a copy. Where its input is a copy already, that one writes the
// new order at once.
#include <algorithm>

#include "passes/list.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

// Whether the node's inputs have to be copied to make a Concat: no kernel is there to write them in place.
bool joins_views(Rewriter& graph, const Node& concat) {
  return std::all_of(concat.inputs.begin(), concat.inputs.end(), [&](ValueId id) {
    const Node* producer = graph.producer(id);
    return producer == nullptr || producer->as<ir::Slice>();
  });
}

// Several large inputs that are all read across their rows would cost more than the copy does.
bool reads_one_tensor(Rewriter& graph, const Node& map) {
  return std::count_if(map.inputs.begin(), map.inputs.end(),
                       [&](ValueId id) { return graph.size(id) == graph.size(map.outputs[0]); }) == 1;
}

Replacement merge(Rewriter& graph, const Node& node) {
  if (!node.as<ir::Reshape>() && !node.as<ir::Transpose>()) return std::nullopt;
  const Node* source = graph.readers(node.inputs[0]) == 1 ? graph.producer(node.inputs[0]) : nullptr;
  if (source == nullptr) return std::nullopt;
  if (node.as<ir::Reshape>()) {
    if (!source->as<ir::Reshape>()) return std::nullopt;
    return graph.reshape(source->inputs[0], graph.shape(node.outputs[0]));
  }
  if (source->as<ir::Reshape>()) {
    if (graph.made_by<ir::Transpose>(source->inputs[0]) == nullptr) return std::nullopt;
    return View(graph, node.outputs[0]).emit_in_order();
  }

  const Permutation& perm = node.as<ir::Transpose>()->perm;
  const auto* concat = source->as<ir::Concat>();
  const bool copies = concat != nullptr ? joins_views(graph, *source)
                                        : source->as<ir::Map>() && reads_one_tensor(graph, *source);
  if (!copies) return std::nullopt;
  std::vector<ValueId> inputs = source->inputs;
  for (ValueId& id : inputs) id = transposed(graph, with_rank(graph, id, perm.size()), perm);
  return graph.add(concat != nullptr ? ir::Concat{inverse(perm)[concat->axis]} : source->op,
                   std::move(inputs));
}

}  // namespace

void merge_copies(Rewriter& graph) { graph.apply(merge); }

}  // namespace darter::passes
