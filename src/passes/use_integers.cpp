// Quantisers spell their weights in many ways: as integers with scales, as floats that are quantised on the
// spot, transposed or joined. Once folded they all are floats on a grid, so this pass finds the grid again.
#include <algorithm>
#include <bit>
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

// Most steps that are tried are wrong, and the first few weights show it.
bool divide_exactly(std::span<const float> filter, float step, int8_t* to, float most = INT8_MAX) {
  const float per_step = 1 / step;
  int misses = 0;
  for (size_t first = 0, end = 0; first < filter.size() && misses == 0; first = end) {
    end = std::min(8 * first + 4, filter.size());
    for (size_t i = first; i < end; ++i) {
      const float steps = filter[i] * per_step, shifted = steps + 0x1.8p23F;
      misses += static_cast<int>(!(std::abs(steps - (shifted - 0x1.8p23F)) < 1e-3F)) +
                static_cast<int>(steps > most + 0.5F);
      to[i] = static_cast<int8_t>(std::bit_cast<int32_t>(shifted));
    }
  }
  return misses == 0;
}

// With one zero point for a tensor of u8, the filters with its extreme weights reach beyond i8. If this is
// such a filter, it is rounded again, to steps of up to twice the size.
bool narrow_to_i8(std::span<const float> filter, float largest, int8_t* to) {
  for (int count = -INT8_MIN; count <= UINT8_MAX; ++count) {
    if (!divide_exactly(filter, largest / static_cast<float>(count), to, UINT8_MAX)) continue;
    // Each error is handed on, so that the filter keeps its sum, which an input's mean or zero point
    // multiplies.
    float error = 0;
    for (const float weight : filter) {
      const float wanted = weight / largest * INT8_MAX + error;
      const float steps = std::clamp<float>(std::round(wanted), -INT8_MAX, INT8_MAX);
      error = wanted - steps;
      *to++ = static_cast<int8_t>(steps);
    }
    return true;
  }
  return false;
}

IntegerFilters find_integers(const Array& weights) {
  const int64_t filters = weights.shape()[0], depth = weights.size() / filters;
  IntegerFilters found{{DType::i8, weights.shape()}, {DType::f32, {filters}}};
  // Filters that lie side by side in memory share its cache lines, so several are gathered at once.
  constexpr int64_t kAtOnce = 16;
  std::vector<float> gathered(kAtOnce * depth), across(gathered.size());
  const bool transposed = weights.strides()[0] == 1 && weights.shape()[3] == depth;
  // So few add little to the noise that the weights have already.
  int64_t may_narrow = filters / 8;
  for (int64_t k = 0; k < filters; ++k) {
    if (k % kAtOnce == 0) {
      Array some = weights.rows(k, std::min(k + kAtOnce, filters));
      if (const int64_t count = some.shape()[0]; transposed) {
        some.view({depth, count}, {some.strides()[3], 1}).copy_to(DType::f32, across.data());
        some = Array::borrow(DType::f32, {depth, count}, across.data(), nullptr)
                   .view({count, depth}, {1, count});
      }
      some.copy_to(DType::f32, gathered.data());
    }
    const std::span<const float> filter = std::span(gathered).subspan(k % kAtOnce * depth, depth);
    // Magnitudes are in the order of their bits, which vectors can compare.
    int32_t bits = 0;
    for (const float weight : filter) bits = std::max(bits, std::bit_cast<int32_t>(weight) & INT32_MAX);
    auto largest = std::bit_cast<float>(bits);
    if (largest == 0) largest = 1;
    int count = -INT8_MIN;
    while (count > 0 && !divide_exactly(filter, largest / static_cast<float>(count),
                                        &found.weights.values<int8_t>()[k * depth]))
      --count;
    if (count == 0) {
      if (--may_narrow < 0 || !narrow_to_i8(filter, largest, &found.weights.values<int8_t>()[k * depth]))
        return {};
      count = INT8_MAX;
    }
    // Weights of seven bits also lie on the grid of half their step, but as they are they suit faster
    // kernels.
    const std::span<int8_t> whole = found.weights.values<int8_t>().subspan(k * depth, depth);
    if (count % 2 == 0 && std::ranges::all_of(whole, [](int8_t weight) { return weight % 2 == 0; })) {
      for (int8_t& weight : whole) weight /= 2;
      count /= 2;
    }
    found.steps.values<float>()[k] = largest / static_cast<float>(count);
  }
  return found;
}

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
  if (choice.picks(graph, *node)) {
    const Replacement steps = steps_of(graph, choice, inputs[0], grid, depth + 1);
    if (!steps) return std::nullopt;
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
    if (const Replacement residual = steps_of(graph, choice, inputs[Conv::kResidual], added)) {
      inputs[Conv::kResidual] = *residual;
      integer.residual = added;
    }
  }
  op.integer = integer;
  return graph.add(op, std::move(inputs));
}

// The value on the grid, quantised as early as nothing else needs it in floats.
ValueId quantised(Rewriter& graph, const IntegerChoice& choice, ValueId id, const Grid& grid, int depth = 0) {
  Grid own;
  if (const Replacement steps = steps_of(graph, choice, id, own))
    return own == grid ? *steps : add_quantise(graph, add_dequantise(graph, *steps, own), grid);
  const Node* node = graph.readers(id) == 1 && depth <= kDeepestRecursion ? graph.producer(id) : nullptr;
  if (node != nullptr && only_moves(*node) && !node->as<ir::Slice>()) {
    std::vector<ValueId> inputs = node->inputs;
    for (ValueId& part : inputs) part = quantised(graph, choice, part, grid, depth + 1);
    return graph.add(node->op, std::move(inputs));
  }
  if (node != nullptr && choice.picks(graph, *node)) {
    // A pool's input is larger than its result, so it pays only where a layer can write the u8.
    std::vector<ValueId> inputs = node->inputs;
    const Node* layer = graph.made_by<Conv>(inputs[0]);
    if (node->as<ir::Resize>() ||
        (layer != nullptr && layer->as<Conv>()->integer && graph.readers(inputs[0]) == 1)) {
      inputs[0] = quantised(graph, choice, inputs[0], grid, depth + 1);
      return graph.add(node->op, std::move(inputs));
    }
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
    if (const Grid grid = grid_in(&node, Fn::quantise)) return quantised(graph, choice, node.inputs[0], grid);
    return choice.takes(graph, node) ? convert(graph, choice, node, memo) : std::nullopt;
  });
}

}  // namespace darter::passes
