// A pointwise Conv of a Concat with an upsampled part works on that part while it is still small, and takes
// the upsampled result as its residual. Both steps are linear, so their order does not matter.
#include "passes/list.h"

namespace darter::passes {
namespace {

using ir::Conv;
using ir::Resize;

// Nearest-neighbour upsampling, which a back end can read through, of no fewer channels than the Conv makes.
const Node* upsampling(Rewriter& graph, ValueId id, int64_t filters) {
  const Node* resize = graph.made_only_for_reader<Resize>(id);
  if (resize == nullptr || graph.shape(id).back() < filters) return nullptr;
  const bool nearest = graph.shape(resize->inputs[Resize::kRows])[1] == 1 &&
                       graph.shape(resize->inputs[Resize::kColumns])[1] == 1;
  return nearest && graph.size(id) >= 2 * graph.size(resize->inputs[Resize::kX]) ? resize : nullptr;
}

Replacement reorder(Rewriter& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || !conv->window.is_pointwise() || conv->groups != 1 ||
      conv->residual != ir::Residual::none) {
    return std::nullopt;
  }
  const ValueId x = node.inputs[Conv::kX];
  const Node* concat = graph.made_only_for_reader<ir::Concat>(x);
  if (concat == nullptr || graph.rank(x) != 4 || concat->as<ir::Concat>()->axis != 3) return std::nullopt;
  // Only at either end, so that the other parts' weights remain one slice.
  const int64_t filters = graph.shape(node.outputs[0]).back();
  std::vector<ValueId> others = concat->inputs;
  const bool first = upsampling(graph, others.front(), filters) != nullptr;
  const Node* resize = upsampling(graph, first ? others.front() : others.back(), filters);
  if (resize == nullptr) return std::nullopt;
  others.erase(first ? others.begin() : others.end() - 1);
  const int64_t own = graph.shape(resize->outputs[0]).back();
  const int64_t rest = graph.shape(x).back() - own;
  if (rest == 0) return std::nullopt;

  const ValueId weights = node.inputs[Conv::kWeights];
  const ValueId scale = node.inputs[Conv::kScale];
  std::vector<ValueId> small = resize->inputs;
  small[Resize::kX] = graph.add(Conv{}, {small[Resize::kX], graph.slice(weights, 3, first ? 0 : rest, own),
                                         scale, graph.broadcast(graph.scalar(0), {filters})});
  const ValueId residual = graph.add(Resize{}, std::move(small));
  return graph.add(Conv{.activation = conv->activation, .residual = ir::Residual::before},
                   {graph.concat(std::move(others), 3), graph.slice(weights, 3, first ? own : 0, rest), scale,
                    node.inputs[Conv::kBias], residual});
}

}  // namespace

void upsample_late(Rewriter& graph) { graph.apply(reorder); }

}  // namespace darter::passes
