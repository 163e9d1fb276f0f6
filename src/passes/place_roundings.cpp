// Quantisers round almost every tensor, also inside an activation or between a convolution and its sum. That
// would stand in the way of every fusion, and only adds noise to a layer that runs in floats.
#include <algorithm>

#include "passes/bounds.h"
#include "passes/grids.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

using ir::Fn;
using ir::Grid;

// How many nodes a search may visit. That bounds its time and its recursion in any graph.
constexpr int kLongestSearch = 256;

class Search {
 public:
  explicit Search(Rewriter& graph) : graph_(graph) {}

  // The real numbers of these steps, with the dequantisation moved up to where they were quantised.
  Replacement real(ValueId steps, const Grid& grid) {
    const Node* node = visit(steps);
    if (node == nullptr) return std::nullopt;
    if (grid_in(node, Fn::quantise)) return add_dequantise(graph_, steps, grid);
    if (const auto* map = node->as<ir::Map>()) {
      const ValueId x = node->inputs[0];
      // A pool goes by way of f32, and i8 is u8 less 128.
      if (map->links.empty()) {
        const bool exact = map->dtype == DType::f32 || (graph_.dtype(x) == DType::f32 && map->dtype == kind_);
        return exact ? real(x, grid) : std::nullopt;
      }
      const bool signs = map->dtype == DType::i8 && map->links.size() == 1 && map->links[0].fn == Fn::add &&
                         grid_in(graph_.producer(x), Fn::quantise) &&
                         uniform_value(graph_, node->inputs[1]) == INT8_MIN;
      return signs ? Replacement(add_dequantise(graph_, x, {grid.step, grid.zero - INT8_MIN})) : std::nullopt;
    }
    if (!only_moves(*node) && !only_picks(graph_, *node)) return std::nullopt;
    std::vector<ValueId> inputs = node->inputs;
    for (ValueId& id : std::span(inputs).first(only_moves(*node) ? inputs.size() : 1)) {
      const Replacement part = graph_.is_constant(id) ? add_dequantise(graph_, id, grid) : real(id, grid);
      if (!part) return std::nullopt;
      id = *part;
    }
    return graph_.add(node->op, std::move(inputs));
  }

  // The grid that the value is known to lie on. Zeros lie on every grid.
  Grid grid_of(ValueId id) {
    const Node* node = visit(id);
    if (node == nullptr) return {};
    if (const Grid grid = grid_in(node, Fn::dequantise)) {
      roundings.push_back(id);
      return graph_.dtype(node->inputs[0]) == DType::u8 ? grid : Grid{};
    }
    if (only_picks(graph_, *node)) {
      picks.push_back(node);
      return grid_of(node->inputs[0]);
    }
    // A model in 16 bits casts around its roundings.
    if (!only_moves(*node) && !is_cast_to_float(*node)) return {};
    Grid common;
    for (const ValueId part : node->inputs) {
      if (graph_.size(part) == 0 || uniform_value(graph_, part) == 0.0F) continue;
      const Grid grid = grid_of(part);
      if (!grid || (common && grid != common)) return {};
      common = grid;
    }
    return common;
  }

  // Of the steps that real() starts from.
  void set_kind(DType dtype) { kind_ = dtype; }

  // What grid_of() came across.
  std::vector<ValueId> roundings;
  std::vector<const Node*> picks;

 private:
  const Node* visit(ValueId id) { return ++visited_ > kLongestSearch ? nullptr : graph_.producer(id); }

  Rewriter& graph_;
  DType kind_ = DType::u8;
  int visited_ = 0;
};

// Files of integer operators move and pool their tensors as integers.
Replacement pair_up(Rewriter& graph, const Node& node) {
  const Grid grid = grid_in(&node, Fn::dequantise);
  if (!grid || grid_in(graph.producer(node.inputs[0]), Fn::quantise)) return std::nullopt;
  Search search(graph);
  search.set_kind(graph.dtype(node.inputs[0]));
  return search.real(node.inputs[0], grid);
}

// PyTorch rounds to 7 bits with a Clip between the two halves. Steps of half the size cover the same range,
// and need no Clip.
Replacement widen_7_bits(Rewriter& graph, const Node& node) {
  const Grid grid = grid_in(&node, Fn::dequantise);
  const Node* clip = grid ? graph.made_by<ir::Map>(node.inputs[0]) : nullptr;
  if (clip == nullptr || grid.zero > INT8_MAX) return std::nullopt;
  const Node* first = graph.producer(clip->inputs[0]);
  if (!std::ranges::equal(clip->as<ir::Map>()->links, std::array{Fn::min}, {}, &ir::Link::fn) ||
      grid_in(first, Fn::quantise) != grid || uniform_value(graph, clip->inputs[1]) != INT8_MAX ||
      graph.size(clip->inputs[1]) != 1) {
    return std::nullopt;
  }
  return add_rounding(graph, first->inputs[0], {grid.step / 2, grid.zero * 2});
}

Replacement drop_repeat(Rewriter& graph, const Node& node) {
  const Replacement x = unrounded(graph, node);
  return x && Search(graph).grid_of(*x) == grid_in(&node, Fn::dequantise) ? x : std::nullopt;
}

// A quantiser evens out the channels before it rounds them. Without the rounding, the weights take that back.
Replacement fold_factors(Rewriter& graph, const Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1) return std::nullopt;
  const Node* transpose = graph.made_by<ir::Transpose>(node.inputs[0]);
  const ValueId x = transpose != nullptr ? transpose->inputs[0] : node.inputs[0];
  const Node* product = graph.producer(x);
  if (!computes(product, Fn::mul) || !graph.is_constant(product->inputs[1]) ||
      graph.shape(product->inputs[0]) != graph.shape(x) || !is_float(graph.dtype(product->inputs[0]))) {
    return std::nullopt;
  }
  const int axis = transpose != nullptr ? transpose->as<ir::Transpose>()->perm.back() : graph.rank(x) - 1;
  Shape along(graph.rank(x) - axis, 1);
  along[0] = graph.shape(x)[axis];
  if (graph.shape(product->inputs[1]) != along) return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = transpose != nullptr ? graph.add(transpose->op, {product->inputs[0]}) : product->inputs[0];
  inputs[ir::Conv::kWeights] =
      graph.map(Fn::mul, {inputs[ir::Conv::kWeights], graph.reshape(product->inputs[1], {along[0]})});
  return graph.is_constant(inputs[ir::Conv::kWeights]) ? Replacement(graph.add(node.op, std::move(inputs)))
                                                       : std::nullopt;
}

// Whether it is part of an input with the shape of a picture: few channels, under longer sides. Its grid
// starts at zero because its pixels do, which for small feature maps would more likely be the work of a Relu.
bool is_picture(Rewriter& graph, ValueId id) {
  while (graph.producer(id) != nullptr && (is_view(*graph.producer(id)) || graph.made_by<ir::Gather>(id)))
    id = graph.producer(id)->inputs[0];
  const Shape shape = graph.shape(id);
  const auto is_few = [&](int axis) { return shape[axis] <= ir::kFewChannels; };
  return graph.producer(id) == nullptr && shape.size() == 4 && !is_few(2) && is_few(1) != is_few(3);
}

// Those of the roundings whose grids have steps under zero that nothing can land on, as a signed one has
// after a Relu. Roundings that share a grid may meet in a Concat, so it is all of them or none.
std::set<ValueId> with_unused_steps(Rewriter& graph, std::set<ValueId> roundings) {
  const auto grid_of = [&](ValueId id) { return grid_in(graph.producer(id), Fn::dequantise); };
  std::vector<Grid> needed;
  for (const ValueId id : roundings) {
    const Grid grid = grid_of(id);
    if (grid.is_f8() || grid.zero == 0 || grid.zero == UINT8_MAX || !is_never_negative(graph, id))
      needed.push_back(grid);
  }
  std::erase_if(roundings, [&](ValueId id) { return std::ranges::count(needed, grid_of(id)) > 0; });
  return roundings;
}

}  // namespace

void place_roundings(Rewriter& graph, const IntegerChoice& choice) {
  const std::set<ValueId> outputs = after_last_layers(graph);
  graph.apply([&](Rewriter& /*graph*/, const Node& node) {
    return outputs.contains(node.outputs[0]) ? std::nullopt : widen_7_bits(graph, node);
  });
  graph.apply(pair_up);
  graph.apply(drop_repeat);

  const std::set<ValueId> last = after_last_layers(graph);
  std::set<ValueId> kept;
  graph.apply([&](Rewriter& /*graph*/, const Node& node) -> Replacement {
    Search search(graph);
    const Grid grid = choice.takes(graph, node) ? search.grid_of(node.inputs[0]) : Grid{};
    if (!grid || !IntegerChoice::takes_on(graph, node, grid)) return std::nullopt;
    // Parts that are joined on one grid are best written in u8 by their own layers.
    const auto picks = [&](const Node* pick) { return choice.picks(graph, *pick, grid); };
    if (search.picks.empty() || (search.roundings.size() > 1 && std::ranges::all_of(search.picks, picks))) {
      kept.insert(search.roundings.begin(), search.roundings.end());
      return std::nullopt;
    }
    // Rounding after a max-pool gives the same, and lets a layer in floats take the pool in.
    std::vector<ValueId> inputs = node.inputs;
    inputs[0] = add_rounding(graph, inputs[0], grid);
    kept.insert(inputs[0]);
    return graph.add(node.op, std::move(inputs));
  });

  const std::set<ValueId> refined =
      choice.wants_grids_from_zero() ? with_unused_steps(graph, kept) : std::set<ValueId>();
  const Squeezes squeezes(graph);
  // An output is rounded as the file says while all before it is. After a dropped rounding, it would no
  // longer be the file's own number, and only gain noise.
  std::set<ValueId> inexact;
  graph.apply([&](Rewriter& /*graph*/, const Node& node) -> Replacement {
    const ValueId id = node.outputs[0];
    if (std::ranges::any_of(node.inputs, [&](ValueId input) { return inexact.contains(input); }))
      inexact.insert(id);
    const bool stays = kept.contains(id) ? !refined.contains(id) : last.contains(id) && !inexact.contains(id);
    Replacement x = stays ? std::nullopt : unrounded(graph, node);
    if (!x) return std::nullopt;
    const Grid grid = grid_in(&node, Fn::dequantise);
    const auto zero = static_cast<float>(grid.zero);
    const Bounds range{-zero * grid.step, (UINT8_MAX - zero) * grid.step};
    if (refined.contains(id)) {
      x = add_rounding(graph, *x, {range.highest / UINT8_MAX, 0});
    } else if (!grid.is_f8() && !is_picture(graph, *x) && stands_for_clamp(graph, *x, range) &&
               !squeezes.averages_activation(graph, *x)) {
      x = graph.map(Fn::clip, {*x}, range.lowest, range.highest);
    }
    inexact.insert(*x);
    return x;
  });
  graph.apply(fold_factors);
}

}  // namespace darter::passes
