// Turns spelled-out activations into single functions, which a convolution's epilogue can hold.
#include "passes/list.h"
#include "passes/maps.h"
#include "passes/patterns/pattern.h"

namespace darter::passes {
namespace {

using ir::Fn;

struct Formula {
  std::string_view name;
  Pattern pattern;
  Fn fn;
  std::optional<std::array<float, 2>> parameters;  // The pattern's captured numbers, unless given.
};

std::vector<Formula> formulas() {
  using namespace pattern;  // NOLINT(google-build-using-namespace): the formulas should read as formulas.
  constexpr float kSqrtHalf = 0.70710678F;
  constexpr float kSqrtTwoOverPi = 0.79788456F;
  constexpr float kCubic = 0.044715F;
  constexpr std::array<float, 2> kSixthAndHalf{1.0F / 6, 0.5F};
  const auto one_plus = [](Pattern term) { return call(Fn::add, {std::move(term), number(1)}); };
  const Pattern relu6 = call(Fn::clip, call(Fn::add, {x(), number(3)}), 0, 6);
  const Pattern cubic = either({
      product(kSqrtTwoOverPi, {call(Fn::add, {x(), product(kCubic, {x(), x(), x()})})}),
      product(kSqrtTwoOverPi, {x(), one_plus(product(kCubic, {x(), x()}))}),
  });
  return {
      {"SiLU", product(1, {x(), call(Fn::sigmoid, {any_multiple({x()})})}), Fn::silu},
      {"HardSwish", product(1, {x(), call(Fn::hard_sigmoid, {x()})}), Fn::hard_swish},
      {"HardSwish", product(1.0F / 6, {x(), relu6}), Fn::hard_swish, kSixthAndHalf},
      {"HardSigmoid", product(1.0F / 6, {relu6}), Fn::hard_sigmoid, kSixthAndHalf},
      {"GELU", product(0.5F, {x(), one_plus(call(Fn::erf, {product(kSqrtHalf, {x()})}))}), Fn::gelu},
      {"GELU", product(0.5F, {x(), one_plus(call(Fn::tanh, {cubic}))}), Fn::gelu_tanh},
  };
}

Replacement recognise(Rewriter& graph, const Node& node) {
  if (!computes(&node, Fn::mul) && !computes(&node, Fn::div)) return std::nullopt;
  static const std::vector<Formula> kFormulas = formulas();
  for (const Formula& formula : kFormulas) {
    const std::optional<Match> found = match(graph, formula.pattern, node);
    if (!found) continue;
    const auto [a, b] = formula.parameters.value_or(std::array{found->a, found->b});
    if (found->objection.empty()) return graph.map(formula.fn, {found->x}, a, b);
    graph.note_near_miss(node, formula.name, found->objection);
  }
  return std::nullopt;
}

}  // namespace

void recognise_activations(Rewriter& graph) { graph.apply(recognise); }

}  // namespace darter::passes
