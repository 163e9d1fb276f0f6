// Takes what is linear before a pointwise Conv out of its way. Constants by channel go into its weights and
// bias. A sum pool or an upsampling goes behind it, where the channels are no more and the pixels are fewer.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/list.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

using ir::Conv;
using ir::Fn;

// Fewer channels may be pixels or coordinates, which need their scaling before they are rounded to 16 bits.
constexpr int64_t kFewestChannels = 16;

ValueId filled(Rewriter& graph, float value, Shape shape) {
  return graph.broadcast(graph.scalar(value), std::move(shape));
}

bool fold_constant(Rewriter& graph, std::vector<ValueId>& inputs) {
  const Node* map = graph.made_only_for_reader<ir::Map>(inputs[Conv::kX]);
  const bool scales = computes(map, Fn::mul) || computes(map, Fn::div);
  if (!scales && !computes(map, Fn::add) && !computes(map, Fn::sub)) return false;
  const Fn fn = sole_link(map)->fn;
  const ValueId x = map->inputs[0], operand = map->inputs[1];
  const Shape shape = graph.shape(inputs[Conv::kX]);
  if (!graph.is_constant(operand) || graph.shape(x) != shape || !is_float(graph.dtype(x)) ||
      graph.producer(x) == nullptr || shape.back() < kFewestChannels ||
      (graph.size(operand) > 1 && graph.size(operand) != graph.shape(operand).back())) {
    return false;
  }
  const auto is_moderate = [&](float value) { return std::abs(fn == Fn::div ? 1 / value : value) < 1e3F; };
  if (!std::ranges::all_of(graph.constant_of(operand).floats(), is_moderate)) return false;

  const ValueId row = graph.broadcast(graph.reshape(operand, {1, graph.size(operand)}), {1, shape.back()});
  const Conv::Input changed = scales ? Conv::kWeights : Conv::kBias;
  const ValueId folded =
      scales ? graph.map(fn, {inputs[Conv::kWeights], row})
             : graph.add(Conv{}, {fn == Fn::sub ? graph.map(Fn::neg, {row}) : row, inputs[Conv::kWeights],
                                  inputs[Conv::kScale], inputs[Conv::kBias]});
  if (!graph.is_constant(folded)) return false;
  inputs[changed] = graph.reshape(folded, graph.shape(inputs[changed]));
  inputs[Conv::kX] = x;
  return true;
}

// The sum becomes a depthwise Conv of ones, which can take the epilogue.
Replacement pool_late(Rewriter& graph, const Conv& op, std::vector<ValueId> inputs) {
  const Node* pool = graph.made_only_for_reader<ir::Pool>(inputs[Conv::kX]);
  const Shape kernel = graph.shape(inputs[Conv::kWeights]);
  if (pool == nullptr || pool->as<ir::Pool>()->kind != ir::Pool::Kind::sum || kernel[0] > kernel[3])
    return std::nullopt;
  const ir::Window window = pool->as<ir::Pool>()->window;
  if (window.stride != std::array{1, 1} || window.size != std::array{3, 3}) return std::nullopt;
  inputs[Conv::kX] = graph.add(
      Conv{}, {pool->inputs[0], inputs[Conv::kWeights], inputs[Conv::kScale], filled(graph, 0, {kernel[0]})});
  inputs[Conv::kWeights] = filled(graph, 1, {kernel[0], 3, 3, 1});
  inputs[Conv::kScale] = filled(graph, 1, {kernel[0]});
  return graph.add(Conv{window, static_cast<int>(kernel[0]), op.activation, op.residual}, std::move(inputs));
}

// Whether a bias passes through the table unchanged.
bool averages(const Array& weights) {
  const std::vector<float> values = weights.floats();
  for (auto taps = values.begin(); taps != values.end(); taps += weights.shape()[1]) {
    if (std::abs(std::accumulate(taps, taps + weights.shape()[1], 0.0F) - 1) > 1e-6F) return false;
  }
  return true;
}

Replacement resize_late(Rewriter& graph, const Conv& op, std::vector<ValueId> inputs) {
  using ir::Resize;
  const ValueId x = inputs[Conv::kX];
  const Node* resize = graph.made_only_for_reader<Resize>(x);
  const Shape kernel = graph.shape(inputs[Conv::kWeights]);
  if (resize == nullptr || op.activation.fn != Fn::identity || op.residual != ir::Residual::none ||
      kernel[0] > kernel[3] || graph.size(x) <= graph.size(resize->inputs[Resize::kX]) ||
      !averages(graph.constant_of(resize->inputs[Resize::kRowWeights])) ||
      !averages(graph.constant_of(resize->inputs[Resize::kColumnWeights]))) {
    return std::nullopt;
  }
  std::vector<ValueId> tables = resize->inputs;
  inputs[Conv::kX] = tables[Resize::kX];
  tables[Resize::kX] = graph.add(op, std::move(inputs));
  return graph.add(Resize{}, std::move(tables));
}

// One factor for all channels goes into the scale of any Conv. If all its readers take it in, it is gone.
void fold_number(Rewriter& graph, std::vector<ValueId>& inputs) {
  const std::optional<Scaled> scaled = as_scaled(graph, inputs[Conv::kX]);
  if (!scaled || std::abs(std::log2(std::abs(scaled->factor))) > 4) return;
  inputs[Conv::kX] = scaled->value;
  inputs[Conv::kScale] = graph.map(Fn::mul, {inputs[Conv::kScale], graph.scalar(scaled->factor)});
}

Replacement fold(Rewriter& graph, const Node& node) {
  const auto* op = node.as<Conv>();
  if (op == nullptr) return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  fold_number(graph, inputs);
  if (!op->window.is_pointwise() || op->groups != 1)
    return inputs == node.inputs ? Replacement() : graph.add(*op, std::move(inputs));
  while (fold_constant(graph, inputs)) {
  }
  if (const Replacement pooled = pool_late(graph, *op, inputs)) return pooled;
  if (const Replacement resized = resize_late(graph, *op, inputs)) return resized;
  return inputs == node.inputs ? Replacement() : graph.add(*op, std::move(inputs));
}

}  // namespace

void fold_inputs(Rewriter& graph) { graph.apply(fold); }

}  // namespace darter::passes
