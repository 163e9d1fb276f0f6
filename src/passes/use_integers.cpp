// Quantisers spell their weights in many ways: as integers with scales, as floats that are quantised on the
// spot, transposed or joined. Once folded they all are floats on a grid, so this pass finds the grid again.
#include <algorithm>
#include <cmath>

#include "passes/grids.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

using ir::Conv;
using ir::Fn;
using ir::Grid;

constexpr int kDeepestRecursion = 8;

struct IntegerFilters {
  Array weights, steps;  // Empty unless every filter is a step times i8.
};

bool divide_exactly(std::span<const float> filter, float step, int8_t* to) {
  const float per_step = 1 / step;
  for (const float weight : filter) {
    const float steps = weight * per_step, whole = steps + 0x1.8p23F - 0x1.8p23F;
    if (!(std::abs(steps - whole) < 1e-3F) || whole > INT8_MAX) return false;
    *to++ = static_cast<int8_t>(whole);
  }
  return true;
}

IntegerFilters find_integers(const Array& weights) {
  const int64_t filters = weights.shape()[0], depth = weights.size() / filters;
  IntegerFilters found{{DType::i8, weights.shape()}, {DType::f32, {filters}}};
  std::vector<float> filter(depth);
  for (int64_t k = 0; k < filters; ++k) {
    weights.rows(k, k + 1).copy_to(DType::f32, filter.data());
    float largest = 0;
    for (const float weight : filter) largest = std::max(largest, std::abs(weight));
    if (largest == 0) largest = 1;
    int count = -INT8_MIN;
    while (count > 0 && !divide_exactly(filter, largest / static_cast<float>(count),
                                        &found.weights.values<int8_t>()[k * depth]))
      --count;
    if (count == 0) return {};
    found.steps.values<float>()[k] = largest / static_cast<float>(count);
  }
  return found;
}

// The u8 that the value is a dequantisation of, and sets or must match `grid`.
Replacement steps_of(Rewriter& graph, ValueId id, Grid& grid, int depth = 0) {
  const Node* node = graph.producer(id);
  if (node == nullptr || depth > kDeepestRecursion) return std::nullopt;
  if (const Grid own = grid_in(node, Fn::dequantise)) {
    if (graph.dtype(node->inputs[0]) != DType::u8 || (grid && grid != own)) return std::nullopt;
    grid = own;
    return node->inputs[0];
  }
  if (!only_moves(*node)) return std::nullopt;
  std::vector<ValueId> inputs = node->inputs;
  const auto is_zeros = [&](ValueId part) { return uniform_value(graph, part) == 0.0F; };
  for (ValueId& part : inputs) {
    const Replacement steps = is_zeros(part) ? part : steps_of(graph, part, grid, depth + 1);
    if (!steps) return std::nullopt;
    part = *steps;
  }
  if (!grid) return std::nullopt;
  for (ValueId& part : inputs) {
    if (graph.dtype(part) != DType::u8) part = add_quantise(graph, part, grid);
  }
  return graph.add(node->op, std::move(inputs));
}

Replacement convert(Rewriter& graph, const Node& node, Memo& memo) {
  Grid grid;
  const Replacement x = steps_of(graph, node.inputs[Conv::kX], grid);
  if (!x) return std::nullopt;
  const Array weights = graph.constant_of(node.inputs[Conv::kWeights]);
  std::string key = "integer filters ";
  weights.append_key(key);
  const auto filters = memo.get<IntegerFilters>(key, [&] { return find_integers(weights); });
  if (!filters->weights) return std::nullopt;

  Conv op = *node.as<Conv>();
  Conv::Integer integer{grid.zero};
  std::vector<ValueId> inputs = node.inputs;
  inputs[Conv::kX] = *x;
  inputs[Conv::kWeights] = graph.constant(filters->weights);
  const ValueId steps = graph.map(Fn::mul, {graph.constant(filters->steps), graph.scalar(grid.step)});
  inputs[Conv::kScale] = graph.map(Fn::mul, {inputs[Conv::kScale], steps});
  if (op.residual != ir::Residual::none) {
    Grid added;
    if (const Replacement residual = steps_of(graph, inputs[Conv::kResidual], added)) {
      inputs[Conv::kResidual] = *residual;
      integer.residual = added;
    }
  }
  op.integer = integer;
  return graph.add(op, std::move(inputs));
}

// The value on the grid, quantised as early as nothing else needs it in floats.
ValueId quantised(Rewriter& graph, ValueId id, const Grid& grid, int depth = 0) {
  Grid own;
  if (const Replacement steps = steps_of(graph, id, own))
    return own == grid ? *steps : add_quantise(graph, add_dequantise(graph, *steps, own), grid);
  const Node* node = graph.readers(id) == 1 && depth <= kDeepestRecursion ? graph.producer(id) : nullptr;
  if (node != nullptr && only_moves(*node) && !node->as<ir::Slice>()) {
    std::vector<ValueId> inputs = node->inputs;
    for (ValueId& part : inputs) part = quantised(graph, part, grid, depth + 1);
    return graph.add(node->op, std::move(inputs));
  }
  const Conv* conv = node != nullptr ? node->as<Conv>() : nullptr;
  if (conv == nullptr || !conv->integer || conv->integer->y) return add_quantise(graph, id, grid);
  Conv fused = *conv;
  fused.integer = Conv::Integer{conv->integer->x_zero, conv->integer->residual, grid};
  return graph.add(fused, node->inputs);
}

}  // namespace

void use_integers(Rewriter& graph, const IntegerChoice& choice, Memo& memo) {
  graph.apply([&](Rewriter& /*graph*/, const Node& node) -> Replacement {
    if (const Grid grid = grid_in(&node, Fn::quantise)) return quantised(graph, node.inputs[0], grid);
    return choice.takes(graph, node) ? convert(graph, node, memo) : std::nullopt;
  });
}

}  // namespace darter::passes
