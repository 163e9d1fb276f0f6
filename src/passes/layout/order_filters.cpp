// A pixel shuffle takes each of its pixels from channels that lie apart. With the convolution's filters in
// the order in which they are taken, it moves whole rows instead.
#include <algorithm>

#include "passes/list.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

using ir::Conv;

Replacement reorder(Rewriter& graph, const Node& node) {
  const auto* transpose = node.as<ir::Transpose>();
  const Node* cut = transpose != nullptr ? graph.made_only_for_reader<ir::Reshape>(node.inputs[0]) : nullptr;
  const Node* conv = cut != nullptr ? graph.made_only_for_reader<Conv>(cut->inputs[0]) : nullptr;
  if (conv == nullptr || conv->as<Conv>()->groups != 1 || conv->as<Conv>()->integer ||
      conv->as<Conv>()->residual != ir::Residual::none)
    return std::nullopt;
  const Shape shape = graph.shape(node.inputs[0]);
  const int64_t filters = graph.shape(conv->outputs[0]).back();
  int first = static_cast<int>(shape.size());  // Of the axes that the filters are cut into.
  while (first > 0 && element_count(std::span(shape).subspan(first)) < filters) --first;
  const Shape parts(shape.begin() + first, shape.end());
  const Permutation& perm = transpose->perm;
  if (element_count(parts) != filters || perm.back() < first || perm.back() + 1 == shape.size())
    return std::nullopt;

  Permutation order, rest = perm;
  for (int& axis : rest) {
    if (axis < first) continue;
    order.push_back(axis - first);
    axis = first + static_cast<int>(order.size()) - 1;
  }
  Shape new_shape = shape;
  std::ranges::copy(permuted(parts, order), new_shape.begin() + first);
  std::vector<ValueId> inputs = conv->inputs;
  for (const int input : {Conv::kWeights, Conv::kScale, Conv::kBias}) {
    const Shape own = graph.shape(inputs[input]);
    Shape by_part = parts;
    by_part.insert(by_part.end(), own.begin() + 1, own.end());
    Permutation moves = identity_permutation(by_part.size());
    std::ranges::copy(order, moves.begin());
    inputs[input] = graph.reshape(graph.transpose(graph.reshape(inputs[input], by_part), moves), own);
    if (!graph.is_constant(inputs[input])) return std::nullopt;
  }
  return graph.transpose(graph.reshape(graph.add(conv->op, std::move(inputs)), new_shape), rest);
}

}  // namespace

void order_filters(Rewriter& graph) { graph.apply(reorder); }

}  // namespace darter::passes
