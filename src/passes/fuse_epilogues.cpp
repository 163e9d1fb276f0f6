// Moves the Maps that follow a Conv into its scale, bias, residual and activation, and those that follow a
// Norm or GroupNorm into its scale, bias and any activation. A Reshape between the two does not stand in the
// way.
#include <algorithm>
#include <cmath>

#include "passes/list.h"
#include "passes/maps.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

using ir::Conv;
using ir::Fn;
using ir::Residual;

// A sum of so few channels is likely to be of coordinates. In a Map of its own it can stay in f32.
constexpr int64_t kMostCoordinates = 4;

// A Conv or Norm while it is being rebuilt, and the Map that it may take in.
struct Fusion {
  ir::Op op;
  std::vector<ValueId> inputs;
  Shape shape, map_shape;
};

ir::Activation* activation_of(ir::Op& op) {
  if (auto* conv = std::get_if<Conv>(&op)) return &conv->activation;
  auto* norm = std::get_if<ir::GroupNorm>(&op);
  return norm != nullptr ? &norm->activation : nullptr;
}

// The operand as one finite constant for each channel.
std::optional<ValueId> per_channel(Rewriter& graph, const Fusion& fusion, ValueId operand, bool is_divisor) {
  if (!graph.is_constant(operand)) return std::nullopt;
  const std::optional<Shape> shape = operand_shape(graph.shape(operand), fusion.map_shape, fusion.shape);
  if (!shape || element_count(*shape) != shape->back()) return std::nullopt;
  for (const float value : graph.graph().constant(operand).floats()) {
    if (is_divisor ? !std::isnormal(value) : !std::isfinite(value)) return std::nullopt;
  }
  return graph.reshape(operand, {shape->back()});
}

bool fold_affine(Rewriter& graph, Fusion& fusion, Fn fn, ValueId operand) {
  const bool scales = fn == Fn::mul || fn == Fn::div;
  if (!scales && fn != Fn::add && fn != Fn::sub) return false;
  const auto* conv = std::get_if<Conv>(&fusion.op);
  const ir::Activation* activation = activation_of(fusion.op);
  const Fn function = activation != nullptr ? activation->fn : Fn::identity;
  // A positive factor passes through these two.
  const bool passes = scales && (function == Fn::relu || function == Fn::leaky_relu);
  if ((function != Fn::identity && !passes) || (conv != nullptr && conv->residual != Residual::none))
    return false;
  const std::optional<ValueId> channels = per_channel(graph, fusion, operand, fn == Fn::div);
  if (!channels || (passes && std::ranges::min(graph.constant_of(*channels).floats()) <= 0)) return false;
  ValueId& scale = fusion.inputs[conv != nullptr ? int{Conv::kScale} : int{ir::Norm::kScale}];
  ValueId& bias = fusion.inputs[conv != nullptr ? int{Conv::kBias} : int{ir::Norm::kBias}];
  if (scales) scale = graph.map(fn, {scale, *channels});
  bias = graph.map(fn, {bias, *channels});
  return graph.is_constant(scale) && graph.is_constant(bias);
}

// A number that is added after a Relu or a Clip can be added before it, if the bounds move with it.
bool fold_shift(Rewriter& graph, Fusion& fusion, Fn fn, ValueId operand) {
  // A smaller one is likely to guard a division or a logarithm, and might not survive being stored in 16
  // bits.
  constexpr float kLeastShift = 1e-4F;
  auto* conv = std::get_if<Conv>(&fusion.op);
  const std::optional<float> shift = uniform_value(graph, operand);
  if (conv == nullptr || fn != Fn::add || !shift || !std::isfinite(*shift) ||
      std::abs(*shift) < kLeastShift || conv->residual == Residual::after) {
    return false;
  }
  const ir::Activation before = conv->activation;
  if (before.fn != Fn::relu && before.fn != Fn::clip) return false;
  conv->activation = before.fn == Fn::relu ? ir::Activation{Fn::clip, *shift, INFINITY}
                                           : ir::Activation{Fn::clip, before.a + *shift, before.b + *shift};
  ValueId& bias = fusion.inputs[Conv::kBias];
  bias = graph.map(Fn::add, {bias, graph.scalar(*shift)});
  return graph.is_constant(bias);
}

bool fuse_residual(Rewriter& graph, Fusion& fusion, ValueId operand) {
  auto* conv = std::get_if<Conv>(&fusion.op);
  if (conv == nullptr || conv->residual != Residual::none || fusion.shape.back() <= kMostCoordinates)
    return false;
  if (graph.is_constant(operand) || !is_float(graph.dtype(operand)) ||
      graph.shape(operand) != fusion.map_shape) {
    return false;
  }
  conv->residual = conv->activation.fn == Fn::identity ? Residual::before : Residual::after;
  fusion.inputs.push_back(reshaped(graph, operand, fusion.shape));
  return true;
}

bool fuse_activation(Fusion& fusion, const ir::Link& link) {
  auto* conv = std::get_if<Conv>(&fusion.op);
  ir::Activation* activation = activation_of(fusion.op);
  if (activation == nullptr || activation->fn != Fn::identity) return false;
  *activation = {link.fn, link.a, link.b};
  if (conv != nullptr && conv->residual == Residual::after) conv->residual = Residual::before;
  return true;
}

// Fuses the Map into the producer of its input `side`.
Replacement fuse_into(Rewriter& graph, const Node& map, int side) {
  ValueId id = map.inputs[side];
  if (graph.graph().shape(id) != graph.graph().shape(map.outputs[0])) return std::nullopt;
  while (const Node* reshape = graph.made_only_for_reader<ir::Reshape>(id)) id = reshape->inputs[0];
  const Node* head = graph.readers(id) == 1 ? graph.producer(id) : nullptr;
  if (head == nullptr || (!head->as<Conv>() && !head->as<ir::Norm>() && !head->as<ir::GroupNorm>()))
    return std::nullopt;

  Fusion fusion{head->op, head->inputs, graph.shape(id), graph.shape(map.outputs[0])};
  const ir::Link& link = *sole_link(&map);
  bool fused = false;
  if (ir::is_activation(link.fn)) {
    fused = fuse_activation(fusion, link);
  } else if (map.inputs.size() == 2) {
    const ValueId operand = map.inputs[1 - side];
    fused = graph.is_constant(operand)
                ? fold_shift(graph, fusion, link.fn, operand) || fold_affine(graph, fusion, link.fn, operand)
                : link.fn == Fn::add && fuse_residual(graph, fusion, operand);
  }
  if (!fused) return std::nullopt;
  return graph.reshape(graph.add(std::move(fusion.op), std::move(fusion.inputs)), fusion.map_shape);
}

// The positive factors that pass through a Relu pass through a max-pool after it too.
Replacement scale_before_pool(Rewriter& graph, const Node& map) {
  const Node* pool = graph.made_only_for_reader<ir::Pool>(map.inputs[0]);
  if (!computes(&map, Fn::mul) || pool == nullptr || pool->as<ir::Pool>()->kind != ir::Pool::Kind::max)
    return std::nullopt;
  const Node* conv = graph.made_only_for_reader<Conv>(pool->inputs[0]);
  const Shape shape = graph.shape(map.inputs[0]);
  if (conv == nullptr || conv->as<Conv>()->activation.fn == Fn::identity ||
      graph.shape(map.outputs[0]) != shape)
    return std::nullopt;
  const ir::Op pooling = pool->op;
  Fusion fusion{conv->op, conv->inputs, shape, shape};
  if (!fold_affine(graph, fusion, Fn::mul, map.inputs[1])) return std::nullopt;
  return graph.add(pooling, {graph.add(std::move(fusion.op), std::move(fusion.inputs))});
}

Replacement fuse(Rewriter& graph, const Node& node) {
  // Fusion leaves Reshapes behind, which may undo their neighbours.
  if (node.as<ir::Reshape>()) {
    const Node* inner = graph.made_by<ir::Reshape>(node.inputs[0]);
    if (inner == nullptr || graph.made_by<ir::Transpose>(inner->inputs[0]) != nullptr) return std::nullopt;
    return graph.reshape(inner->inputs[0], graph.shape(node.outputs[0]));
  }
  if (sole_link(&node) == nullptr) return std::nullopt;
  if (const Replacement pooled = scale_before_pool(graph, node)) return pooled;
  const Replacement fused = fuse_into(graph, node, 0);
  return fused || !computes(&node, Fn::add) ? fused : fuse_into(graph, node, 1);
}

}  // namespace

void fuse_epilogues(Rewriter& graph) { graph.apply(fuse); }

}  // namespace darter::passes
