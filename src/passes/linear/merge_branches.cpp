// Turns a sum of parallel linear branches into one Conv. A branch is a Conv of the common input or that input
// itself, under any scales and biases by channel. Networks that are meant to be "reparameterised" before they
// are deployed have such sums, and are often exported as they were trained.
#include <algorithm>
#include <map>

#include "passes/list.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

using ir::Conv;
using ir::Fn;

constexpr int kDeepest = 8;

// A value, or a Conv of it, with the constants that it is then multiplied or divided by.
struct Term {
  ValueId value;
  const Node* conv = nullptr;
  std::vector<std::pair<Fn, ValueId>> factors;
  bool negated = false;

  ir::Window window() const { return conv != nullptr ? conv->as<Conv>()->window : ir::Window{}; }
};

class Sum {
 public:
  Sum(Rewriter& graph, const Node& node) : graph_(graph), shape_(graph.shape(node.outputs[0])) {
    gather_operands(node, {}, kDeepest);
  }

  Replacement merge() {
    const auto reach = [](const Term& term) {
      return term.conv != nullptr ? term.window().size[0] * term.window().size[1] : 0;
    };
    if (branches_.size() < 2) return std::nullopt;
    const Term& widest = *std::max_element(branches_.begin(), branches_.end(),
                                           [&](const Term& a, const Term& b) { return reach(a) < reach(b); });
    const auto fits = [&](const Term& term) { return place_within(term, widest).has_value(); };
    if (widest.conv == nullptr || !std::all_of(branches_.begin(), branches_.end(), fits)) return std::nullopt;

    const Shape kernel = graph_.shape(widest.conv->inputs[Conv::kWeights]);
    const ValueId ones = graph_.broadcast(graph_.scalar(1), {kernel[0]});
    ValueId bias = graph_.broadcast(graph_.scalar(0), {kernel[0]});
    const auto add = [&](ValueId& sum, ValueId term) {
      sum = sum < 0 ? term : graph_.map(Fn::add, {sum, term});
    };
    for (const Term& term : constants_) add(bias, scaled(as_vector(term.value), term));
    // Every folded step is kept for later plans, so few are of the kernel's size: terms with the same taps
    // are summed before they are padded.
    std::map<std::pair<std::array<int, 2>, std::array<int, 2>>, ValueId> by_size_and_place;
    for (const Term& term : branches_) {
      if (term.conv != nullptr) add(bias, scaled(term.conv->inputs[Conv::kBias], term));
      const ValueId scale = graph_.reshape(
          scaled(term.conv != nullptr ? term.conv->inputs[Conv::kScale] : ones, term), {kernel[0], 1, 1, 1});
      const ValueId own = term.conv != nullptr ? term.conv->inputs[Conv::kWeights] : identity(kernel);
      const std::pair taps(term.window().size, place_within(term, widest).value_or(std::array{0, 0}));
      ValueId& sum = by_size_and_place.try_emplace(taps, graph_.scalar(0)).first->second;
      sum = graph_.map(Fn::multiply_add, {sum, own, scale});
    }
    ValueId weights = -1;
    for (const auto& [taps, sum] : by_size_and_place) add(weights, padded(sum, taps.second, kernel));
    return graph_.add(widest.conv->op, {widest.value, weights, ones, bias});
  }

 private:
  bool is_by_channel(ValueId id) const {
    return graph_.is_constant(id) && is_float(graph_.dtype(id)) &&
           (graph_.size(id) == 1 || graph_.size(id) == graph_.shape(id).back());
  }

  // Says whether the node is linear in its operands.
  bool gather_operands(const Node& node, Term outer, int depth) {
    if (computes(&node, Fn::add) || computes(&node, Fn::sub)) {
      gather(node.inputs[0], outer, depth);
      outer.negated ^= computes(&node, Fn::sub);
      gather(node.inputs[1], outer, depth);
      return true;
    }
    for (const int side : {0, 1}) {
      const bool scales = computes(&node, Fn::mul) || (side == 1 && computes(&node, Fn::div));
      if (!scales || !is_by_channel(node.inputs[side])) continue;
      outer.factors.emplace_back(sole_link(&node)->fn, node.inputs[side]);
      gather(node.inputs[1 - side], outer, depth);
      return true;
    }
    return false;
  }

  // Such a layer is bound for 8 bits, and a sum of weights would leave their grid.
  bool reads_rounding(const Node& conv) const {
    return computes(graph_.producer(conv.inputs[Conv::kX]), Fn::dequantise);
  }

  void gather(ValueId id, Term term, int depth) {
    term.value = id;
    if (is_by_channel(id)) return constants_.push_back(std::move(term));
    const bool own = depth > 0 && graph_.readers(id) == 1 && graph_.shape(id) == shape_;
    const Node* node = own ? graph_.producer(id) : nullptr;
    if (node != nullptr && gather_operands(*node, term, depth - 1)) return;
    const Conv* conv = node != nullptr ? node->as<Conv>() : nullptr;
    if (conv != nullptr && conv->activation.fn == Fn::identity && conv->residual == ir::Residual::none &&
        !reads_rounding(*node)) {
      term.conv = node;
      term.value = node->inputs[Conv::kX];
    }
    branches_.push_back(std::move(term));
  }

  // Where the term's first tap lies in the other's window, if it reads the same input and that holds all of
  // its taps.
  std::optional<std::array<int, 2>> place_within(const Term& term, const Term& widest) const {
    const ir::Window inner = term.window(), outer = widest.window();
    const bool alike = term.conv != nullptr ? term.conv->as<Conv>()->groups == widest.conv->as<Conv>()->groups
                                            : graph_.shape(term.value) == shape_;
    if (term.value != widest.value || !alike || inner.stride != outer.stride) return std::nullopt;
    std::array<int, 2> place{};
    for (int axis = 0; axis < 2; ++axis) {
      const int distance = outer.pad_begin[axis] - inner.pad_begin[axis];
      place[axis] = distance / outer.dilation[axis];
      if (distance < 0 || distance % outer.dilation[axis] != 0 ||
          place[axis] + inner.size[axis] > outer.size[axis] ||
          (inner.size[axis] > 1 && inner.dilation[axis] != outer.dilation[axis])) {
        return std::nullopt;
      }
    }
    return place;
  }

  ValueId as_vector(ValueId constant) { return graph_.reshape(constant, {graph_.size(constant)}); }

  ValueId scaled(ValueId vector, const Term& term) {
    for (const auto& [fn, factor] : term.factors) vector = graph_.map(fn, {vector, as_vector(factor)});
    return term.negated ? graph_.map(Fn::neg, {vector}) : vector;
  }

  // The pointwise weights that change nothing, in the kernel's groups.
  ValueId identity(const Shape& kernel) {
    const auto channels = [&](const Shape& shape) {
      const Array numbers(DType::i32, shape);
      for (int64_t i = 0; i < numbers.size(); ++i)
        numbers.values<int32_t>()[i] = static_cast<int32_t>(i % kernel[3]);
      return graph_.constant(numbers);
    };
    // Folded from small constants, it is the same array in every plan.
    return graph_.map(Fn::equal, {channels({kernel[0], 1, 1, 1}), channels({kernel[3]})});
  }

  ValueId padded(ValueId weights, std::array<int, 2> place, const Shape& kernel) {
    for (int axis = 1; axis <= 2; ++axis) {
      Shape shape = graph_.shape(weights);
      std::vector<ValueId> parts{weights};
      const int64_t before = place[axis - 1], after = kernel[axis] - shape[axis] - before;
      const auto zeros = [&](int64_t extent) {
        shape[axis] = extent;
        return graph_.broadcast(graph_.scalar(0), shape);
      };
      if (before > 0) parts.insert(parts.begin(), zeros(before));
      if (after > 0) parts.push_back(zeros(after));
      weights = graph_.concat(std::move(parts), axis);
    }
    return weights;
  }

  Rewriter& graph_;
  const Shape shape_;
  std::vector<Term> branches_, constants_;
};

Replacement merge(Rewriter& graph, const Node& node) {
  if (!computes(&node, Fn::add) && !computes(&node, Fn::sub)) return std::nullopt;
  return Sum(graph, node).merge();
}

}  // namespace

void merge_branches(Rewriter& graph) { graph.apply(merge); }

}  // namespace darter::passes
