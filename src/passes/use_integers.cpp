#include <algorithm>

#include "passes/filter_grids.h"
#include "passes/grids.h"
#include "passes/maps.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

using ir::Conv;
using ir::Fn;
using ir::Grid;

constexpr int kDeepestRecursion = 8;

// The u8 that the value is a dequantisation of, and sets or must match `grid`.
Replacement steps_of(Rewriter& graph, const IntegerChoice& choice, ValueId id, Grid& grid, int depth = 0) {
  const Node* node = graph.producer(id);
  if (node == nullptr || depth > kDeepestRecursion) return std::nullopt;
  if (const Grid own = grid_in(node, Fn::dequantise)) {
    if (graph.dtype(node->inputs[0]) != DType::u8 || (grid && grid != own)) return std::nullopt;
    grid = own;
    return node->inputs[0];
  }
  std::vector<ValueId> inputs = node->inputs;
  if (only_picks(graph, *node)) {
    const Replacement steps = steps_of(graph, choice, inputs[0], grid, depth + 1);
    if (!steps || !choice.picks(graph, *node, grid)) return std::nullopt;
    inputs[0] = *steps;
    return graph.add(node->op, std::move(inputs));
  }
  if (!only_moves(*node)) return std::nullopt;
  const auto is_zeros = [&](ValueId part) { return uniform_value(graph, part) == 0.0F; };
  for (ValueId& part : inputs) {
    const Replacement steps = is_zeros(part) ? part : steps_of(graph, choice, part, grid, depth + 1);
    if (!steps) return std::nullopt;
    part = *steps;
  }
  if (!grid) return std::nullopt;
  for (ValueId& part : inputs) {
    if (graph.dtype(part) != DType::u8) part = add_quantise(graph, part, grid);
  }
  return graph.add(node->op, std::move(inputs));
}

Replacement convert(Rewriter& graph, const IntegerChoice& choice, const Node& node, Memo& memo) {
  Grid grid;
  const Replacement x = steps_of(graph, choice, node.inputs[Conv::kX], grid);
  if (!x || !IntegerChoice::takes_on(graph, node, grid)) return std::nullopt;
  const Array weights = graph.constant_of(node.inputs[Conv::kWeights]);
  std::string key = grid.is_f8() ? "f8 filters " : "integer filters ";
  weights.append_key(key);
  const auto filters = memo.get<ByteFilters>(key, [&] { return find_bytes(weights, grid.is_f8()); });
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
    if (const Replacement residual = steps_of(graph, choice, inputs[Conv::kResidual], added);
        residual && added.is_f8() == grid.is_f8()) {
      inputs[Conv::kResidual] = *residual;
      integer.residual = added;
    }
  }
  op.integer = integer;
  return graph.add(op, std::move(inputs));
}

// Whether layers in 8 bits make all of the value, for its one reader.
bool has_integer_writers(Rewriter& graph, ValueId id) {
  const auto is_layer = [&](ValueId part) {
    const Node* layer = graph.made_only_for_reader<Conv>(part);
    return layer != nullptr && layer->is_conv_in_8_bits();
  };
  const Node* concat = graph.made_only_for_reader<ir::Concat>(id);
  return concat != nullptr ? std::ranges::all_of(concat->inputs, is_layer) : is_layer(id);
}

// The value on the grid, quantised as early as nothing else needs it in floats.
ValueId quantised(Rewriter& graph, const IntegerChoice& choice, ValueId id, const Grid& grid, int depth = 0) {
  Grid own;
  if (const Replacement steps = steps_of(graph, choice, id, own))
    return own == grid ? *steps : add_quantise(graph, add_dequantise(graph, *steps, own), grid);
  const Node* node = graph.readers(id) == 1 && depth <= kDeepestRecursion ? graph.producer(id) : nullptr;
  // An attention writes in whatever order its reader wants, which leaves a rounding of plain rows.
  if (node != nullptr && only_moves(*node) && !node->as<ir::Slice>() &&
      !graph.made_by<ir::Attention>(View(graph, id).base())) {
    std::vector<ValueId> inputs = node->inputs;
    for (ValueId& part : inputs) part = quantised(graph, choice, part, grid, depth + 1);
    return graph.add(node->op, std::move(inputs));
  }
  if (node != nullptr && choice.picks(graph, *node, grid)) {
    // A pool's input is larger than its result, so it pays only where a layer can write the u8.
    std::vector<ValueId> inputs = node->inputs;
    if (node->as<ir::Resize>() || has_integer_writers(graph, inputs[0])) {
      inputs[0] = quantised(graph, choice, inputs[0], grid, depth + 1);
      return graph.add(node->op, std::move(inputs));
    }
  }
  const Conv* conv = node != nullptr ? node->as<Conv>() : nullptr;
  if (conv == nullptr || !conv->integer || conv->integer->y || conv->is_f8() != grid.is_f8())
    return add_quantise(graph, id, grid);
  Conv fused = *conv;
  fused.integer = Conv::Integer{conv->integer->x_zero, conv->integer->residual, grid};
  return graph.add(fused, node->inputs);
}

}  // namespace

void use_integers(Rewriter& graph, const IntegerChoice& choice, Memo& memo) {
  graph.apply([&](Rewriter& /*graph*/, const Node& node) -> Replacement {
    if (const Grid grid = grid_in(&node, Fn::quantise)) return quantised(graph, choice, node.inputs[0], grid);
    return choice.takes(graph, node) ? convert(graph, choice, node, memo) : std::nullopt;
  });
}

}  // namespace darter::passes
