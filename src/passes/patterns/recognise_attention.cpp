// Turns MatMul(Softmax(MatMul(q, k) * scale + biases), v) into Attention. Exporters put the scale on q, on k
// or on the scores, and reshape the scores to suit each bias. A scale for each head is moved to q.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/list.h"
#include "passes/maps.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

using ir::Fn;

constexpr int kWidestHead = 128;  // The sums of a wider one do not fit in a GPU's registers.
constexpr int kMostSteps = 12;    // Between the first MatMul and the Softmax.

struct Bias {
  ValueId value;
  Shape scores;  // Their shape where it is added.
  float factor;
};

struct Scores {
  const Node* product = nullptr;
  float scale = 1;
  const Node* head_scaling = nullptr;  // A Map that gives each matrix a factor of its own.
  std::vector<Bias> biases;
  std::string objection;
};

bool same_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && element_count(a) == element_count(b) &&
         std::equal(a.end() - 2, a.end(), b.end() - 2);
}

bool is_finite_constant(const Rewriter& graph, ValueId id) {
  if (!graph.is_constant(id)) return false;
  const std::vector<float> values = without_repeats(graph.constant_of(id)).floats();
  return std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); });
}

// Whether the node could as well scale the queries, as the learnt temperatures of cosine attention can.
bool scales_heads(const Rewriter& graph, const Node& node, const Scores& before) {
  if (!computes(&node, Fn::mul) || !is_finite_constant(graph, node.inputs[1])) return false;
  const Shape factors = graph.shape(node.inputs[1]);
  return before.head_scaling == nullptr && before.biases.empty() && factors.size() > 2 &&
         element_count(std::span(factors).last(2)) == 1 &&
         graph.shape(node.outputs[0]) == graph.shape(before.product->outputs[0]);
}

// Walks back from the Softmax's input. Gives nothing unless the walk arrives at a MatMul.
std::optional<Scores> trace_scores(Rewriter& graph, ValueId id, int steps_left) {
  const Node* node = graph.producer(id);
  if (node == nullptr || steps_left == 0) return std::nullopt;
  std::optional<Scores> scores;
  if (node->as<ir::MatMul>()) {
    scores = Scores{node};
  } else if (const std::optional<Scaled> scaled = as_scaled(graph, id)) {
    scores = trace_scores(graph, scaled->value, steps_left - 1);
    if (!scores) return std::nullopt;
    scores->scale *= scaled->factor;
    for (Bias& bias : scores->biases) bias.factor *= scaled->factor;
  } else if (node->as<ir::Reshape>() || node->as<ir::Map>()) {
    for (size_t i = 0; i < node->inputs.size() && !scores; ++i) {
      if (!same_matrices(graph.shape(node->inputs[i]), graph.shape(id))) continue;
      // Later inputs get fewer steps, which bounds the search.
      scores = trace_scores(graph, node->inputs[i], i == 0 ? steps_left - 1 : steps_left / 2);
      if (scores && computes(node, Fn::add) && is_float(graph.dtype(node->inputs[1 - i]))) {
        scores->biases.push_back({node->inputs[1 - i], graph.shape(id), 1});
      } else if (scores && scales_heads(graph, *node, *scores)) {
        scores->head_scaling = node;
      } else if (scores && node->as<ir::Map>()) {
        scores->objection = "the scores go through more than a scale and added biases";
      }
    }
  }
  if (scores && graph.readers(id) > 1) scores->objection = "the scores are read elsewhere too";
  return scores;
}

// PyTorch writes where(isnan(p), 0, p) for the sake of rows that are masked whole. Gives p.
std::optional<ValueId> guarded_value(Rewriter& graph, ValueId id) {
  const Node* select = graph.made_only_for_reader<ir::Map>(id);
  if (!computes(select, Fn::select) || uniform_value(graph, select->inputs[1]) != 0.0F) return std::nullopt;
  const Node* test = graph.made_only_for_reader<ir::Map>(select->inputs[0]);
  const ValueId guarded = select->inputs[2];
  if (test == nullptr || test->inputs != std::vector{guarded} || graph.shape(guarded) != graph.shape(id)) {
    return std::nullopt;
  }
  const std::vector<ir::Link>& links = test->as<ir::Map>()->links;
  return links.size() == 1 && links[0].fn == Fn::is_nan ? std::optional(guarded) : std::nullopt;
}

std::optional<Scores> trace_weights(Rewriter& graph, ValueId id) {
  bool shared = false;
  while (const Node* reshape = graph.made_by<ir::Reshape>(id)) {
    if (!same_matrices(graph.shape(id), graph.shape(reshape->inputs[0]))) break;
    shared |= graph.readers(id) > 1;
    id = reshape->inputs[0];
  }
  const std::optional<ValueId> guarded = guarded_value(graph, id);
  id = guarded.value_or(id);
  const Node* softmax = graph.made_by<ir::Softmax>(id);
  if (softmax == nullptr || softmax->as<ir::Softmax>()->log) return std::nullopt;
  std::optional<Scores> scores = trace_scores(graph, softmax->inputs[0], kMostSteps);
  if (!scores) return std::nullopt;
  if (shared || graph.readers(id) > (guarded ? 2 : 1))
    scores->objection = "the weights are read elsewhere too";
  if (softmax->as<ir::Softmax>()->axis != graph.rank(id) - 1)
    scores->objection = "the softmax is not over the keys";
  for (const Bias& bias : scores->biases) {
    if (guarded && !is_finite_constant(graph, bias.value)) scores->objection = "a mask may hide whole rows";
  }
  return scores;
}

// A view of q or k without the factor, which goes into `scale`.
View unscaled(Rewriter& graph, ValueId id, float& scale) {
  View view(graph, id);
  const std::optional<Scaled> scaled = as_scaled(graph, view.base());
  if (!scaled) return view;
  scale *= scaled->factor;
  view.rebase(scaled->value);
  return {graph, view.emit()};
}

// Any split of the matrices into batch and heads is right. The model's own needs no copies, and shows in the
// queries: heads lie closer together in memory than rows do.
int64_t count_heads(const View& queries, const Shape& scores) {
  if (scores.size() != 3) return scores.size() > 3 ? scores[scores.size() - 3] : 1;
  const auto axes = queries.axes();
  if (!axes || (*axes)[0].empty() || (*axes)[1].empty()) return 1;
  const View::Loop innermost = (*axes)[0].back();
  return innermost.stride < (*axes)[1].back().stride ? innermost.extent : 1;
}

// From the MatMul's [..., rows, columns] to Attention's order of axes.
ValueId by_head(Rewriter& graph, const View& view, const Shape& scores, int64_t heads,
                const Permutation& perm) {
  const ValueId matrices = view.emit();
  Shape shape = scores;
  const Shape own = graph.shape(matrices);
  std::copy(own.end() - 2, own.end(), shape.end() - 2);
  const int64_t count = element_count(std::span(shape).first(shape.size() - 2));
  const Shape split{count / heads, heads, own[own.size() - 2], own.back()};
  return transposed(graph, reshaped(graph, graph.broadcast(matrices, shape), split), perm);
}

// Gathers the leading axes of the scores along which the bias repeats into one, which comes first.
void gather_repeats(Rewriter& graph, Bias& bias) {
  Shape own = broadcast_shapes(graph.shape(bias.value), Shape(bias.scores.size(), 1));
  int64_t repeats = 1;
  while (own.size() > 2 && own.front() == 1) {
    repeats *= bias.scores.front();
    own.erase(own.begin());
    bias.scores.erase(bias.scores.begin());
  }
  bias.value = graph.reshape(bias.value, own);
  bias.scores.insert(bias.scores.begin(), repeats);
}

// For one period of the batch. A mask for each window of an image is then not written out for every image.
ValueId sum_of_biases(Rewriter& graph, std::vector<Bias> biases, Shape scores) {
  int64_t periods = scores[0];
  for (Bias& bias : biases) {
    gather_repeats(graph, bias);
    periods = std::gcd(periods, bias.scores[0]);
  }
  scores[0] /= periods;
  for (Bias& bias : biases) bias.scores[0] /= periods;

  ValueId sum = -1;
  for (const Bias& bias : biases) {
    ValueId term =
        bias.factor == 1 ? bias.value : graph.map(Fn::mul, {bias.value, graph.scalar(bias.factor)});
    if (const std::optional<Shape> shape = operand_shape(graph.shape(term), bias.scores, scores)) {
      term = graph.reshape(term, *shape);
    } else {
      term = graph.reshape(graph.broadcast(term, bias.scores), scores);
    }
    sum = sum < 0 ? term : graph.map(Fn::add, {sum, term});
  }
  return sum;
}

// The product of the weights and the values, which has the shape `result`.
Replacement attend(Rewriter& graph, const Node& node, ValueId weights, const View& values,
                   const Shape& result) {
  std::optional<Scores> scores = trace_weights(graph, weights);
  if (!scores) return std::nullopt;
  const Shape first = graph.shape(scores->product->outputs[0]);
  const Shape second = graph.shape(weights);
  if (!std::equal(second.begin(), second.end() - 1, result.begin())) {
    scores->objection = "several sets of values share the weights";
  }
  if (std::max(graph.shape(scores->product->inputs[0]).back(), result.back()) > kWidestHead) {
    scores->objection = "heads of more than 128 channels run faster as two matrix multiplications";
  }
  if (!scores->objection.empty()) {
    graph.note_near_miss(node, "Attention", scores->objection);
    return std::nullopt;
  }

  const View queries = unscaled(graph, scores->product->inputs[0], scores->scale);
  const View keys = unscaled(graph, scores->product->inputs[1], scores->scale);
  const int64_t heads = count_heads(queries, first);
  const View scaled = scores->head_scaling != nullptr
                          ? View(graph, graph.map(Fn::mul, {queries.emit(), scores->head_scaling->inputs[1]}))
                          : queries;
  std::vector<ValueId> inputs{by_head(graph, scaled, first, heads, {0, 2, 1, 3}),
                              by_head(graph, keys, first, heads, {0, 3, 1, 2}),
                              by_head(graph, values, second, heads, {0, 2, 1, 3})};
  if (!scores->biases.empty()) {
    const Shape q = graph.shape(inputs[0]);
    inputs.push_back(sum_of_biases(graph, scores->biases, {q[0], heads, q[1], first.back()}));
  }
  const ValueId attended = graph.add(ir::Attention{scores->scale}, std::move(inputs));
  return graph.reshape(graph.transpose(attended, {0, 2, 1, 3}), result);
}

Replacement recognise(Rewriter& graph, const Node& node) {
  if (!node.as<ir::MatMul>() || graph.size(node.inputs[0]) == 0 || graph.size(node.inputs[1]) == 0)
    return std::nullopt;
  const Shape shape = graph.shape(node.outputs[0]);
  if (const Replacement plain = attend(graph, node, node.inputs[0], {graph, node.inputs[1]}, shape))
    return plain;

  // Models that keep their channels first compute the transpose: values^T weights^T.
  Permutation swap = identity_permutation(shape.size());
  std::iter_swap(swap.end() - 2, swap.end() - 1);
  const Node* transpose = graph.made_only_for_reader<ir::Transpose>(node.inputs[1]);
  if (transpose == nullptr || transpose->as<ir::Transpose>()->perm != swap) return std::nullopt;
  View values(graph, node.inputs[0]);
  values.transpose(swap);
  const Replacement swapped = attend(graph, node, transpose->inputs[0], values, permuted(shape, swap));
  return swapped ? Replacement(graph.transpose(*swapped, swap)) : std::nullopt;
}

}  // namespace

void recognise_attention(Rewriter& graph) { graph.apply(recognise); }

}  // namespace darter::passes
