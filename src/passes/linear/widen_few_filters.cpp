// A convolution with very few filters, such as the last layer of a network that gives a picture, leaves most
// of every tile or vector of filters empty. This gives each column of its window filters of its own, and adds
// up their shifted results.
#include "passes/list.h"

namespace darter::passes {
namespace {

using ir::Conv;

constexpr int64_t kMostFilters = 4, kMostWidened = 32;
// In a smaller layer, the further step costs more than it saves.
constexpr int64_t kLeastDepth = 512, kLeastPixels = 1 << 14;

Replacement widen(Rewriter& graph, const Node& node) {
  const Conv* op = node.as<Conv>();
  if (op == nullptr || op->window.size[1] < 3 || op->window.stride[1] != 1 || op->groups != 1 ||
      op->activation.fn != ir::Fn::identity || op->residual != ir::Residual::none) {
    return std::nullopt;
  }
  const Shape kernel = graph.shape(node.inputs[Conv::kWeights]), result = graph.shape(node.outputs[0]);
  const int64_t filters = kernel[0], columns = kernel[2];
  if (filters > kMostFilters || filters * columns > kMostWidened ||
      element_count(kernel) < kLeastDepth * filters || element_count(result) < kLeastPixels * filters) {
    return std::nullopt;
  }

  // With filters of zeros up to a whole vector, which the fastest kernels need.
  const int64_t widened = round_up(filters * columns, 8);
  const ValueId scaled =
      graph.map(ir::Fn::mul,
                {node.inputs[Conv::kWeights], graph.reshape(node.inputs[Conv::kScale], {filters, 1, 1, 1})});
  ValueId weights =
      graph.reshape(graph.transpose(scaled, {2, 0, 1, 3}), {columns * filters, kernel[1], 1, kernel[3]});
  if (widened > columns * filters) {
    const Shape rest{widened - columns * filters, kernel[1], 1, kernel[3]};
    weights = graph.concat({weights, graph.broadcast(graph.scalar(0), rest)}, 0);
  }
  Conv narrow = *op;
  narrow.window.size[1] = narrow.window.dilation[1] = 1;
  const ValueId by_column =
      graph.add(narrow, {node.inputs[Conv::kX], weights, graph.broadcast(graph.scalar(1), {widened}),
                         graph.broadcast(graph.scalar(0), {widened})});
  ValueId sum = node.inputs[Conv::kBias];
  for (int64_t column = 0; column < columns; ++column) {
    const ir::Slice part{{0, 0, column * op->window.dilation[1], column * filters}, {1, 1, 1, 1}, result};
    const ValueId term = graph.add(part, {by_column});
    sum = column == 0 ? graph.map(ir::Fn::add, {term, sum}) : graph.map(ir::Fn::add, {sum, term});
  }
  return sum;
}

}  // namespace

void widen_few_filters(Rewriter& graph) { graph.apply(widen); }

}  // namespace darter::passes
