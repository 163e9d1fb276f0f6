#include "passes/bounds.h"

#include <algorithm>

#include "base/f8.h"
#include "passes/grids.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

using ir::Fn;

// What the nodes before a value prove about it.
class Search {
 public:
  explicit Search(Rewriter& graph) : graph_(graph) {}

  Bounds of(ValueId id) {
    // That bounds the time and the recursion in any graph.
    constexpr int kMostVisited = 256;
    if (++visited_ > kMostVisited) return {};
    if (graph_.size(id) == 0) return {0, 0};
    if (graph_.is_constant(id)) {
      const auto [lowest, highest] = std::ranges::minmax(without_repeats(graph_.constant_of(id)).floats());
      return {lowest, highest};
    }
    const Node* node = graph_.producer(id);
    if (node == nullptr) return {};
    if (const ir::Link* link = sole_link(node)) {
      const Bounds own = of_function(*link, node->inputs);
      const Replacement rounded = unrounded(graph_, *node);
      return rounded && of(*rounded).lowest >= 0 ? Bounds{0, own.highest} : own;
    }
    if (const auto* softmax = node->as<ir::Softmax>()) return softmax->log ? Bounds{} : Bounds{0, 1};
    if (is_cast_to_float(*node) && is_float(graph_.dtype(node->inputs[0]))) return of(node->inputs[0]);
    if (only_picks(graph_, *node)) return of(node->inputs[0]);
    if (only_moves(*node)) {
      Bounds all{INFINITY, -INFINITY};
      for (const ValueId part : node->inputs) {
        const Bounds own = of(part);
        all = {std::min(all.lowest, own.lowest), std::max(all.highest, own.highest)};
      }
      return all;
    }
    const auto is_positive = [&](int table) { return of(node->inputs[table]).lowest >= 0; };
    const bool folds = node->as<ir::Pool>() || node->as<ir::Reduce>() || node->as<ir::Gather>() ||
                       (node->as<ir::Resize>() && is_positive(ir::Resize::kRowWeights) &&
                        is_positive(ir::Resize::kColumnWeights));
    return folds && of(node->inputs[0]).lowest >= 0 ? Bounds{0, INFINITY} : Bounds{};
  }

 private:
  // x times a gate of x dips only a little under zero.
  static Bounds of_gated_self(const ir::Link& link) {
    if (link.fn == Fn::gelu || link.fn == Fn::gelu_tanh) return {-0.171F, INFINITY};
    if (link.a <= 0) return {};
    return {link.fn == Fn::silu ? -0.279F / link.a : -link.b * link.b / (4 * link.a), INFINITY};
  }

  Bounds of_function(const ir::Link& link, const std::vector<ValueId>& operands) {
    switch (link.fn) {
      case Fn::relu:
      case Fn::abs:
      case Fn::square:
      case Fn::sqrt:
      case Fn::exp:
      case Fn::softplus: return {0, INFINITY};
      case Fn::silu:
      case Fn::hard_swish:
      case Fn::gelu:
      case Fn::gelu_tanh: return of_gated_self(link);
      case Fn::clip: return {std::min(link.a, link.b), link.b};
      case Fn::sigmoid:
      case Fn::hard_sigmoid: return {0, 1};
      case Fn::erf:
      case Fn::tanh: return {-1, 1};
      case Fn::dequantise:
        if (link.b == ir::Grid::kF8) return {-kLargestF8 * link.a, kLargestF8 * link.a};
        return {-link.b * link.a, (UINT8_MAX - link.b) * link.a};
      case Fn::div:
        return of(operands[0]).lowest >= 0 && of(operands[1]).lowest >= 0 ? Bounds{0, INFINITY} : Bounds{};
      case Fn::add:
      case Fn::mul: {
        const Node* gate = link.fn == Fn::mul ? graph_.producer(operands[1]) : nullptr;
        if (computes(gate, Fn::sigmoid) && gate->inputs[0] == operands[0])
          return of_gated_self({.fn = Fn::silu, .a = 1});
        if (computes(gate, Fn::hard_sigmoid) && gate->inputs[0] == operands[0])
          return of_gated_self(*sole_link(gate));
        const Bounds x = of(operands[0]), y = of(operands[1]);
        if (link.fn == Fn::add) return {x.lowest + y.lowest, x.highest + y.highest};
        return x.lowest >= 0 && y.lowest >= 0 ? Bounds{0, x.highest * y.highest} : Bounds{};
      }
      default: return {};
    }
  }

  Rewriter& graph_;
  int visited_ = 0;
};

ValueId before_views_and_roundings(Rewriter& graph, ValueId id) {
  while (const Node* node = graph.producer(id)) {
    if (!is_view(*node) && !grid_in(node, Fn::quantise) && !grid_in(node, Fn::dequantise)) break;
    id = node->inputs[0];
  }
  return id;
}

// The reduction that a gate is computed from, if it lies no further back than two layers can.
const Node* reduction_before(Rewriter& graph, ValueId gate) {
  constexpr int kMostSteps = 8;
  for (int step = 0; step < kMostSteps; ++step) {
    const Node* node = graph.producer(before_views_and_roundings(graph, gate));
    if (node == nullptr || node->as<ir::Reduce>()) return node;
    if (!node->as<ir::Map>() && !node->as<ir::Conv>()) break;
    gate = node->inputs[0];
  }
  return nullptr;
}

}  // namespace

bool is_never_negative(Rewriter& graph, ValueId x) { return Search(graph).of(x).lowest >= 0; }

bool stands_for_clamp(Rewriter& graph, ValueId x, Bounds range) {
  const float span = range.highest - range.lowest;
  const bool is_whole = std::abs(span - std::round(span)) <= 1e-6F * span;
  if (range.lowest != 0 && !is_whole) return false;
  const Bounds known = Search(graph).of(x);
  // A zero point moves the range by up to half a step.
  const float step = span / UINT8_MAX;
  if (range.lowest == 0 && known.lowest < -step) return true;
  return is_whole && !(known.lowest >= range.lowest - step && known.highest <= range.highest + step);
}

Squeezes::Squeezes(Rewriter& graph) {
  const auto source = [&](ValueId id) { return before_views_and_roundings(graph, id); };
  for (ValueId id = 0; id < graph.graph().values.size(); ++id) {
    const Node* product = graph.producer(id);
    if (!computes(product, Fn::mul)) continue;
    for (const int gate : {0, 1}) {
      const Node* mean = reduction_before(graph, product->inputs[gate]);
      if (mean != nullptr && mean->as<ir::Reduce>()->kind == ir::Reduce::Kind::mean &&
          source(mean->inputs[0]) == source(product->inputs[1 - gate])) {
        means_.insert(mean);
      }
    }
  }
}

bool Squeezes::averages_activation(Rewriter& graph, ValueId x) const {
  const Node* mean = graph.producer(before_views_and_roundings(graph, x));
  if (!means_.contains(mean)) return false;
  const Bounds known = Search(graph).of(mean->inputs[0]);
  return std::isfinite(known.lowest) && !std::isfinite(known.highest);
}

}  // namespace darter::passes
