#include "passes/patterns/pattern.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "passes/maps.h"

namespace darter::passes {
namespace {

using ir::Fn;
using Kind = Pattern::Kind;

// Wide enough for constants such as sqrt(2) that a model stores as f16.
constexpr float kTolerance = 2e-4F;
constexpr int kDeepestProduct = 4;

class Matcher {
 public:
  Matcher(Rewriter& graph, ValueId root) : graph_(graph), root_(root) {}

  // Leaves `found` in any state when it fails.
  bool matches(const Pattern& pattern, ValueId id, Match& found) {
    switch (pattern.kind) {
      case Kind::x:
        if (found.x < 0) found.x = id;
        return found.x == id;
      case Kind::number:
      case Kind::parameter: {
        const std::optional<float> value = uniform_value(graph_, id);
        if (value) take_numbers(pattern, *value, 0, found);
        return value.has_value();
      }
      case Kind::call: return matches_call(pattern, graph_.producer(id), found);
      case Kind::product: return matches_product(pattern, id, found);
      case Kind::mean: {
        const Node* node = graph_.made_by<ir::Reduce>(id);
        found.mean = node != nullptr ? node->as<ir::Reduce>() : nullptr;
        return node != nullptr && found.mean->kind == ir::Reduce::Kind::mean &&
               matches(pattern.parts[0], node->inputs[0], found);
      }
      default:
        return std::any_of(pattern.parts.begin(), pattern.parts.end(), [&](const Pattern& choice) {
          return attempt({&choice, 1}, {&id, 1}, found);
        });
    }
  }

 private:
  static void take_numbers(const Pattern& pattern, float a, float b, Match& found) {
    if (!pattern.numbers) {
      found.a = a;
      found.b = b;
      return;
    }
    for (const auto& [value, wanted] : {std::pair(a, (*pattern.numbers)[0]), {b, (*pattern.numbers)[1]}}) {
      if (!(std::abs(value - wanted) <= kTolerance * std::abs(wanted))) {
        found.objection = text("it has {:g} where the formula has {:g}", value, wanted);
      }
    }
  }

  // Changes `found` only when every pattern matches its value.
  bool attempt(std::span<const Pattern> patterns, std::span<const ValueId> ids, Match& found) {
    Match trial = found;
    for (size_t i = 0; i < patterns.size(); ++i) {
      if (!matches(patterns[i], ids[i], trial)) return false;
    }
    found = std::move(trial);
    return true;
  }

  bool matches_in_any_order(const Pattern& pattern, std::vector<ValueId> ids, Match& found) {
    if (ids.size() != pattern.parts.size()) return false;
    std::sort(ids.begin(), ids.end());
    do {
      if (attempt(pattern.parts, ids, found)) return true;
    } while (std::next_permutation(ids.begin(), ids.end()));
    return false;
  }

  bool matches_call(const Pattern& pattern, const Node* node, Match& found) {
    if (!computes(node, pattern.fn)) return false;
    if (pattern.fn == Fn::clip || pattern.fn == Fn::hard_sigmoid) {
      take_numbers(pattern, sole_link(node)->a, sole_link(node)->b, found);
    }
    return pattern.fn == Fn::add ? matches_in_any_order(pattern, node->inputs, found)
                                 : attempt(pattern.parts, node->inputs, found);
  }

  bool matches_product(const Pattern& pattern, ValueId id, Match& found) {
    std::vector<ValueId> factors;
    take_numbers(pattern, collect_factors(id, kDeepestProduct, factors), 0, found);
    return matches_in_any_order(pattern, std::move(factors), found);
  }

  // Gives the coefficient. A value with other readers is one factor, which keeps x whole when it is a
  // product.
  float collect_factors(ValueId id, int depth, std::vector<ValueId>& factors) {
    const Node* node = depth > 0 && (id == root_ || graph_.readers(id) == 1) ? graph_.producer(id) : nullptr;
    if (const std::optional<Scaled> scaled = node != nullptr ? as_scaled(graph_, id) : std::nullopt) {
      return scaled->factor * collect_factors(scaled->value, depth - 1, factors);
    }
    if (computes(node, Fn::mul)) {
      return collect_factors(node->inputs[0], depth - 1, factors) *
             collect_factors(node->inputs[1], depth - 1, factors);
    }
    if (computes(node, Fn::square)) {
      factors.insert(factors.end(), 2, node->inputs[0]);
    } else if (computes(node, Fn::pow) && uniform_value(graph_, node->inputs[1]) == 3.0F) {
      factors.insert(factors.end(), 3, node->inputs[0]);
    } else {
      factors.push_back(id);
    }
    return 1;
  }

  Rewriter& graph_;
  ValueId root_;
};

}  // namespace

namespace pattern {

Pattern x() { return {Kind::x}; }
Pattern number(float value) { return {.kind = Kind::number, .numbers = {{value, 0}}}; }
Pattern parameter() { return {Kind::parameter}; }
Pattern call(Fn fn, std::vector<Pattern> operands) { return {Kind::call, std::move(operands), fn}; }
Pattern call(Fn fn, Pattern operand, float a, float b) {
  return {Kind::call, {std::move(operand)}, fn, {{a, b}}};
}
Pattern product(float coefficient, std::vector<Pattern> factors) {
  return {.kind = Kind::product, .parts = std::move(factors), .numbers = {{coefficient, 0}}};
}
Pattern any_multiple(std::vector<Pattern> factors) { return {Kind::product, std::move(factors)}; }
Pattern mean(Pattern operand) { return {Kind::mean, {std::move(operand)}}; }
Pattern either(std::vector<Pattern> choices) { return {Kind::either, std::move(choices)}; }

}  // namespace pattern

std::optional<Match> match(Rewriter& graph, const Pattern& pattern, const Node& node) {
  const ValueId root = node.outputs[0];
  Match found;
  if (!Matcher(graph, root).matches(pattern, root, found)) return std::nullopt;
  if (!is_float(graph.dtype(found.x)) || graph.shape(found.x) != graph.shape(root)) return std::nullopt;
  return found;
}

}  // namespace darter::passes
