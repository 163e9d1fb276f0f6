// Turns spelled-out layer, RMS and L2 normalisation, along any one axis, into Norm. fuse_epilogues then folds
// in the scale and the bias.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "passes/list.h"
#include "passes/maps.h"
#include "passes/patterns/pattern.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

using ir::Fn;
using namespace pattern;  // NOLINT(google-build-using-namespace): the formulas should read as formulas.

Pattern divided_by_root_mean_square() {
  const Pattern variance = call(Fn::add, {mean(call(Fn::square, {x()})), parameter()});
  const Pattern deviation = either({call(Fn::sqrt, {variance}), call(Fn::pow, {variance, number(0.5F)})});
  const Pattern reciprocal = either({call(Fn::reciprocal, {deviation}), call(Fn::div, {number(1), deviation}),
                                     call(Fn::pow, {variance, number(-0.5F)})});
  return either(
      {call(Fn::div, {x(), deviation}), call(Fn::mul, {x(), reciprocal}), call(Fn::mul, {reciprocal, x()})});
}

ValueId add_norm(Rewriter& graph, const ir::Norm& norm, ValueId input, int axis) {
  const Shape channels{graph.shape(input)[axis]};
  Permutation axis_last = identity_permutation(graph.rank(input));
  std::rotate(axis_last.begin() + axis, axis_last.begin() + axis + 1, axis_last.end());
  const ValueId ones = graph.broadcast(graph.scalar(1), channels);
  const ValueId zeros = graph.broadcast(graph.scalar(0), channels);
  return graph.transpose(graph.add(norm, {graph.transpose(input, axis_last), ones, zeros}),
                         inverse(axis_last));
}

// x / max(|x|, least) is an RMS norm under a scale. The two differ only for vectors about as short as
// `least`.
Replacement recognise_unit_vectors(Rewriter& graph, const Node& node) {
  constexpr float kNegligible = 1e-10F;
  const Node* clip = computes(&node, Fn::div) ? graph.producer(node.inputs[1]) : nullptr;
  if (!computes(clip, Fn::clip)) return std::nullopt;
  const ir::Link bounds = *sole_link(clip);
  const Node* root = graph.producer(clip->inputs[0]);
  const Node* sum = computes(root, Fn::sqrt) ? graph.made_by<ir::Reduce>(root->inputs[0]) : nullptr;
  const Node* square = sum != nullptr ? graph.producer(sum->inputs[0]) : nullptr;
  const ValueId input = node.inputs[0];
  if (!computes(square, Fn::square) || square->inputs[0] != input || graph.size(input) == 0)
    return std::nullopt;
  const ir::Reduce axes = *sum->as<ir::Reduce>();
  const auto length = static_cast<float>(graph.shape(input)[axes.first]);
  const float epsilon = bounds.a * bounds.a / length;
  if (axes.kind != ir::Reduce::Kind::sum || axes.first != axes.last || !std::isnormal(epsilon) ||
      bounds.a < 0 || bounds.a > kNegligible || bounds.b < std::numeric_limits<float>::max()) {
    return std::nullopt;
  }
  return graph.map(
      Fn::mul, {add_norm(graph, {epsilon, false}, input, axes.first), graph.scalar(1 / std::sqrt(length))});
}

Replacement recognise(Rewriter& graph, const Node& node) {
  if (const Replacement unit = recognise_unit_vectors(graph, node)) return unit;
  if (!computes(&node, Fn::mul) && !computes(&node, Fn::div)) return std::nullopt;
  static const Pattern kNormalised = divided_by_root_mean_square();
  static const Pattern kCentred = call(Fn::sub, {x(), mean(x())});
  std::optional<Match> found = match(graph, kNormalised, node);
  if (!found) return std::nullopt;
  const int axis = found->mean->first;
  if (found->mean->last != axis) {
    found->objection =
        text("it normalises over the axes {} to {}, and not over one", axis, found->mean->last);
  }
  if (!found->objection.empty()) {
    graph.note_near_miss(node, "LayerNorm", found->objection);
    return std::nullopt;
  }
  const Node* difference = graph.producer(found->x);
  const std::optional<Match> centring =
      difference != nullptr ? match(graph, kCentred, *difference) : std::nullopt;
  const bool centred = centring && centring->mean->first == axis && centring->mean->last == axis;
  return add_norm(graph, {found->a, centred}, centred ? centring->x : found->x, axis);
}

}  // namespace

void recognise_norms(Rewriter& graph) { graph.apply(recognise); }

}  // namespace darter::passes
