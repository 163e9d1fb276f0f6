// Rows and columns of zeros that are joined to a convolution's input become part of its own padding.
#include "passes/list.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

// Wider borders gain nothing, and could overflow a Window.
constexpr int64_t kWidestBorder = 1 << 10;

// If x is one image between borders of zeros, adds them to the window and gives the image.
std::optional<ValueId> strip_border(Rewriter& graph, ValueId x, ir::Window& window) {
  const Node* concat = graph.made_by<ir::Concat>(x);
  const int axis = concat != nullptr ? concat->as<ir::Concat>()->axis : 0;
  if (axis != 1 && axis != 2) return std::nullopt;
  std::optional<ValueId> image;
  int64_t before = window.pad_begin[axis - 1];
  int64_t after = window.pad_end[axis - 1];
  for (const ValueId part : concat->inputs) {
    if (graph.shape(part)[axis] == 0 || uniform_value(graph, part) == 0.0F) {
      (image ? after : before) += graph.shape(part)[axis];
    } else if (image || graph.size(part) == 0) {
      return std::nullopt;
    } else {
      image = part;
    }
  }
  if (!image || before + after > kWidestBorder) return std::nullopt;
  window.pad_begin[axis - 1] = static_cast<int>(before);
  window.pad_end[axis - 1] = static_cast<int>(after);
  return image;
}

Replacement fold(Rewriter& graph, const Node& node) {
  if (!node.as<ir::Conv>() || graph.rank(node.inputs[0]) != 4) return std::nullopt;
  ir::Conv conv = *node.as<ir::Conv>();
  std::vector<ValueId> inputs = node.inputs;
  while (const std::optional<ValueId> image = strip_border(graph, inputs[0], conv.window)) inputs[0] = *image;
  if (inputs == node.inputs) return std::nullopt;
  return graph.add(conv, std::move(inputs));
}

}  // namespace

void fold_padding(Rewriter& graph) { graph.apply(fold); }

}  // namespace darter::passes
