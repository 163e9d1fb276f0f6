// A convolution whose windows tile an image of few channels (a patch embedding) becomes one copy and a linear
// layer. As a convolution, its rows would be too short for any kernel to be fast.
#include "passes/list.h"

namespace darter::passes {
namespace {

constexpr int64_t kMostChannels = 4;

Replacement unfold(Rewriter& graph, const Node& node) {
  using ir::Conv;
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->window.is_pointwise()) return std::nullopt;
  const std::array<int, 2> size = conv->window.size;
  if (conv->window != ir::Window{.size = size, .stride = size}) return std::nullopt;
  const auto [n, h, w, c, p, q, k] = ir::conv_sizes(graph.graph(), node);
  if (c > kMostChannels) return std::nullopt;

  // A patch is ordered (C, R, S), as an ONNX filter is, so that the weights remain a view of the file.
  const int64_t depth = c * size[0] * size[1];
  std::vector<ValueId> inputs = node.inputs;
  ValueId& x = inputs[Conv::kX];
  x = graph.slice(graph.slice(x, 1, 0, p * size[0]), 2, 0, q * size[1]);
  x = graph.transpose(graph.reshape(x, {n, p, size[0], q, size[1], c}), {0, 1, 3, 5, 2, 4});
  x = graph.reshape(x, {n, p, q, depth});
  inputs[Conv::kWeights] =
      graph.reshape(graph.transpose(inputs[Conv::kWeights], {0, 3, 1, 2}), {k, 1, 1, depth});
  return graph.add(Conv{.activation = conv->activation, .residual = conv->residual}, std::move(inputs));
}

}  // namespace

void unfold_patches(Rewriter& graph) { graph.apply(unfold); }

}  // namespace darter::passes
