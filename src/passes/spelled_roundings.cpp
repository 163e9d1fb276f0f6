// Roundings that no Grid of integers describes come from the lowering as plain arithmetic: those with a scale
// for each channel, those to 16 bits or to 8-bit floats, and those whose scale DynamicQuantizeLinear finds at
// run time. Carried out as they stand, they would make a model several times slower than its original in
// floats.
#include <algorithm>
#include <cmath>

#include "passes/bounds.h"
#include "passes/grids.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

using ir::Conv;
using ir::Fn;

ValueId without_casts(Rewriter& graph, ValueId id) {
  for (const Node* node = graph.made_by<ir::Map>(id); node != nullptr && node->as<ir::Map>()->links.empty();
       node = graph.made_by<ir::Map>(id))
    id = node->inputs[0];
  return id;
}

bool are_equal(Rewriter& graph, ValueId a, ValueId b) {
  if (!graph.is_constant(a) || !graph.is_constant(b))
    return without_casts(graph, a) == without_casts(graph, b);
  return graph.shape(a) == graph.shape(b) && graph.constant_of(a).floats() == graph.constant_of(b).floats();
}

// clip(round(x / scale) + zero, lowest, highest), in 8 bits or more.
struct Steps {
  ValueId x, scale, zero;
  float lowest, highest;
};

std::optional<Steps> match_steps(Rewriter& graph, ValueId id, ValueId zero) {
  const Node* clip = graph.producer(without_casts(graph, id));
  const auto before = [&](const Node* node, Fn fn) {
    return computes(node, fn) ? graph.producer(node->inputs[0]) : nullptr;
  };
  const Node* sum = before(clip, Fn::clip);
  const Node* quotient = before(before(sum, Fn::add), Fn::round);
  if (!computes(quotient, Fn::div) || graph.shape(quotient->inputs[0]) != graph.shape(id))
    return std::nullopt;
  const Steps steps{quotient->inputs[0], quotient->inputs[1], sum->inputs[1], sole_link(clip)->a,
                    sole_link(clip)->b};
  return steps.highest - steps.lowest >= UINT8_MAX && are_equal(graph, steps.zero, zero)
             ? std::optional(steps)
             : std::nullopt;
}

// Only quantised operators are lowered to Maps of several links.
bool is_chain(const Node* node, std::initializer_list<Fn> functions) {
  const auto* map = node != nullptr ? node->as<ir::Map>() : nullptr;
  return map != nullptr && std::ranges::equal(map->links, functions, {}, &ir::Link::fn);
}

// (x - zero) * scale, of its three inputs.
bool is_dequantisation(const Node* node) {
  return is_chain(node, {Fn::sub, Fn::mul}) && node->inputs.size() == 3;
}

// The quotient of x and the scale that was rounded, if the node dequantises 8-bit floats by that scale.
const Node* match_f8(Rewriter& graph, const Node& node) {
  if (!is_dequantisation(&node)) return nullptr;
  const Node* rounding = graph.producer(node.inputs[0]);
  if (!is_chain(rounding, {Fn::div, Fn::round, Fn::mul}) || uniform_value(graph, node.inputs[1]) != 0.0F)
    return nullptr;
  const Node* quotient = graph.producer(rounding->inputs[0]);
  return is_chain(quotient, {Fn::div, Fn::clip}) && are_equal(graph, quotient->inputs[1], node.inputs[2])
             ? quotient
             : nullptr;
}

// What was rounded, if the node dequantises steps by the constants that made them.
Replacement drop_static(Rewriter& graph, const Node& node) {
  if (!is_dequantisation(&node)) return std::nullopt;
  const std::optional<Steps> steps = match_steps(graph, node.inputs[0], node.inputs[1]);
  if (!steps || !are_equal(graph, steps->scale, node.inputs[2])) return std::nullopt;
  const auto end_at = [&](float count) {
    return graph.map(Fn::mul, {graph.map(Fn::sub, {graph.scalar(count), steps->zero}), steps->scale});
  };
  const ValueId lowest = end_at(steps->lowest), highest = end_at(steps->highest);
  if (!graph.is_constant(lowest) || graph.size(lowest) == 0) return std::nullopt;
  const std::vector<float> starts = graph.constant_of(lowest).floats(),
                           ends = graph.constant_of(highest).floats();
  const Bounds widest{std::ranges::min(starts), std::ranges::max(ends)};
  if (!stands_for_clamp(graph, steps->x, widest)) return steps->x;
  if (starts.size() == 1) return graph.map(Fn::clip, {steps->x}, widest.lowest, widest.highest);
  return graph.map(Fn::min, {graph.map(Fn::max, {steps->x, lowest}), highest});
}

// The whole sums of a MatMulInteger or a ConvInteger: `factor` times a layer of the steps less their zero.
struct Sums {
  Steps steps;
  std::vector<const Node*> path;  // The layer and the views around it, from the last.
  const Node* layer = nullptr;
  float factor = 1;
  ValueId weight_scale = -1;  // With the factor.
};

std::optional<Sums> match_sums(Rewriter& graph, ValueId id) {
  const Node* node = graph.producer(without_casts(graph, id));
  if (!computes(node, Fn::round)) return std::nullopt;
  Sums sums{};
  for (id = node->inputs[0]; (node = graph.producer(id)) != nullptr && !is_dequantisation(node);) {
    if (const std::optional<Scaled> scaled = as_scaled(graph, id)) {
      sums.factor *= scaled->factor;
      id = scaled->value;
      continue;
    }
    const bool is_layer =
        node->as<Conv>() && sums.layer == nullptr && uniform_value(graph, node->inputs[Conv::kBias]) == 0.0F;
    if (!is_layer && !node->as<ir::Reshape>() && !node->as<ir::Transpose>()) return std::nullopt;
    if (is_layer) sums.layer = node;
    sums.path.push_back(node);
    id = node->inputs[0];
  }
  if (node == nullptr || sums.layer == nullptr) return std::nullopt;
  const std::optional<Steps> steps = match_steps(graph, node->inputs[0], node->inputs[1]);
  const std::optional<float> unit = uniform_value(graph, node->inputs[2]);
  if (!steps || !unit || graph.size(steps->scale) != 1 || graph.size(steps->zero) != 1) return std::nullopt;
  sums.steps = *steps;
  sums.factor *= *unit;
  return sums;
}

ValueId layer_of(Rewriter& graph, const Sums& sums, ValueId x) {
  for (auto node = sums.path.rbegin(); node != sums.path.rend(); ++node) {
    std::vector<ValueId> inputs = (*node)->inputs;
    inputs[0] = x;
    x = graph.add((*node)->op, std::move(inputs));
  }
  return graph.map(Fn::mul, {x, sums.weight_scale});
}

// Only a linear layer can take the zero point off afterwards, since it pads nothing.
bool pays_dynamically(Rewriter& graph, const ir::IntegerLayers& layers, const Sums& sums) {
  const Shape weights = graph.shape(sums.layer->inputs[Conv::kWeights]);
  const int64_t filters = weights[0], channels = weights[3];
  const auto keeps_rows = [&](const Node* node) { return node == sums.layer || node->as<ir::Reshape>(); };
  return layers.least_dynamic_intensity > 0 && sums.steps.lowest == 0 && sums.steps.highest == UINT8_MAX &&
         sums.layer->as<Conv>()->window.is_pointwise() && sums.layer->as<Conv>()->groups == 1 &&
         std::ranges::all_of(sums.path, keeps_rows) &&
         graph.shape(sums.path[0]->outputs[0]).back() == filters &&
         pays_in_integers(layers, 1, filters, channels, 1) &&
         channels * filters >= layers.least_dynamic_intensity * (channels + filters);
}

// The layer reads the steps as a grid of whole numbers, and the zero point's share comes off its result.
ValueId in_integers(Rewriter& graph, const Sums& sums) {
  constexpr ir::Grid kWholeNumbers{1, 0};
  const Steps& steps = sums.steps;
  const ValueId real = graph.map(
      Fn::add, {graph.map(Fn::mul, {steps.x, graph.map(Fn::reciprocal, {steps.scale})}), steps.zero});
  const ValueId rounded = add_rounding(graph, real, kWholeNumbers);
  const ValueId y = layer_of(graph, sums, rounded);
  const ValueId filters = sums.layer->inputs[Conv::kWeights];
  const ValueId totals =
      graph.reshape(graph.add(ir::Reduce{ir::Reduce::Kind::sum, 3, 3}, {filters}), {graph.shape(filters)[0]});
  const ValueId share = graph.map(Fn::mul, {graph.map(Fn::mul, {totals, sums.weight_scale}), steps.zero});
  return graph.map(Fn::mul, {graph.map(Fn::sub, {y, share}), steps.scale});
}

// A quantiser multiplies the sums by the product of the input's scale and the weights'.
std::optional<Sums> match_dynamic_layer(Rewriter& graph, const Node& node) {
  if (!computes(&node, Fn::mul)) return std::nullopt;
  const Node* scales = graph.producer(node.inputs[1]);
  if (!computes(scales, Fn::mul) || !graph.is_constant(scales->inputs[1])) return std::nullopt;
  std::optional<Sums> sums = match_sums(graph, node.inputs[0]);
  if (!sums || scales->inputs[0] != sums->steps.scale) return std::nullopt;
  sums->weight_scale = graph.map(Fn::mul, {scales->inputs[1], graph.scalar(sums->factor)});
  return sums;
}

}  // namespace

bool rewrite_spelled_roundings(Rewriter& graph, const ir::IntegerLayers& layers) {
  const std::set<ValueId> kept = after_last_layers(graph);
  bool adds_grids = false;
  graph.apply([&](Rewriter& /*graph*/, const Node& node) -> Replacement {
    const std::optional<Sums> sums = match_dynamic_layer(graph, node);
    if (!sums && kept.contains(node.outputs[0])) return std::nullopt;
    if (const Node* quotient = match_f8(graph, node)) {
      const ValueId x = quotient->inputs[0];
      const ir::Grid grid{uniform_value(graph, node.inputs[2]).value_or(0), ir::Grid::kF8};
      if (!layers.f8 || !std::isnormal(grid.step) || grid.step < 0) return x;
      adds_grids = true;
      return add_rounding(graph, x, grid);
    }
    if (!sums) return drop_static(graph, node);
    if (!pays_dynamically(graph, layers, *sums)) return layer_of(graph, *sums, sums->steps.x);
    adds_grids = true;
    return in_integers(graph, *sums);
  });
  return adds_grids;
}

}  // namespace darter::passes
