// Lowering wraps each image primitive in Transposes to and from NHWC. This pass lets every node that can work
// in any order of axes work in the order in which its input lies in memory. The Transposes then travel down
// the graph until they meet their inverses.
#include <algorithm>

#include "passes/list.h"
#include "passes/maps.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

bool is_identity(const Permutation& perm) { return std::is_sorted(perm.begin(), perm.end()); }

// Whether two orders differ only in where they put the value's axes of extent one.
bool agree(const Shape& shape, Permutation a, Permutation b) {
  const auto is_unit = [&](int axis) { return shape[axis] == 1; };
  std::erase_if(a, is_unit);
  std::erase_if(b, is_unit);
  return a == b;
}

// The order of the largest transposed input, unless more elements would have to move than stay.
Permutation vote(Rewriter& graph, const std::vector<ValueId>& voters, size_t rank) {
  Permutation plain = identity_permutation(rank);
  std::vector<Permutation> orders;
  Permutation candidate = plain;
  int64_t largest = 0;
  for (const ValueId id : voters) {
    orders.push_back(View(graph, id).memory_order());
    if (!is_identity(orders.back()) && graph.size(id) > largest) {
      candidate = orders.back();
      largest = graph.size(id);
    }
  }
  int64_t balance = 0;
  for (size_t i = 0; i < voters.size() && voters.size() > 1; ++i) {
    const Shape& shape = graph.graph().shape(voters[i]);
    if (agree(shape, orders[i], candidate)) balance += graph.size(voters[i]);
    if (agree(shape, orders[i], plain)) balance -= graph.size(voters[i]);
  }
  // On a tie a residual stream keeps its order, so that only the branch that mixes tokens is transposed.
  for (size_t i = 0; i < voters.size() && balance == 0 && candidate.back() + 1 != rank; ++i) {
    if (graph.readers(voters[i]) > 1 && graph.producer(View(graph, voters[i]).base()) != nullptr &&
        !agree(graph.graph().shape(voters[i]), orders[i], candidate) && is_identity(orders[i])) {
      return plain;
    }
  }
  return balance >= 0 ? candidate : plain;
}

// A Map's small operands are cheap to read in any order, so only the full-sized ones have a vote.
Permutation order_for(Rewriter& graph, const Node& node, size_t tensors) {
  const ValueId output = node.outputs[0];
  std::vector<ValueId> voters;
  for (const ValueId id : std::span(node.inputs).first(tensors)) {
    const bool small = node.as<ir::Map>() && graph.graph().shape(id) != graph.graph().shape(output);
    if (!small && !graph.is_constant(id)) voters.push_back(id);
  }
  // The outer product of a gate by channel and one by pixel has no full-sized operand.
  for (const ValueId id :
       voters.empty() ? std::span(node.inputs).first(tensors) : std::span<const ValueId>()) {
    if (!graph.is_constant(id) && graph.rank(id) == graph.rank(output)) voters.push_back(id);
  }
  return vote(graph, voters, graph.rank(output));
}

std::optional<ir::Op> reordered(ir::Reduce op, const Shape& shape, const Permutation& order) {
  const bool positions = op.kind == ir::Reduce::Kind::arg_min || op.kind == ir::Reduce::Kind::arg_max;
  if (positions && op.first != op.last) return std::nullopt;
  const auto is_reduced = [&](int axis) { return axis >= op.first && axis <= op.last && shape[axis] != 1; };
  const auto first = std::find_if(order.begin(), order.end(), is_reduced);
  const auto end = std::find_if(order.rbegin(), order.rend(), is_reduced).base();
  if (first == order.end()) return std::nullopt;
  if (std::any_of(first, end, [&](int axis) { return !is_reduced(axis) && shape[axis] != 1; }))
    return std::nullopt;
  return ir::Reduce{op.kind, static_cast<int>(first - order.begin()),
                    static_cast<int>(end - order.begin()) - 1};
}

// The primitive that does the node's work on inputs that have been transposed by `order`.
std::optional<ir::Op> reordered(const Node& node, const Shape& shape, const Permutation& order) {
  const Permutation place = inverse(order);
  if (const auto* op = node.as<ir::Slice>()) {
    return ir::Slice{permuted(op->starts, order), permuted(op->steps, order), permuted(op->shape, order)};
  }
  if (const auto* op = node.as<ir::Concat>()) return ir::Concat{place[op->axis]};
  if (const auto* op = node.as<ir::Softmax>()) return ir::Softmax{place[op->axis], op->log};
  if (const auto* op = node.as<ir::Scan>()) return ir::Scan{place[op->axis], op->exclusive, op->reverse};
  if (const auto* op = node.as<ir::Reduce>()) return reordered(*op, shape, order);
  // Norms and linear layers work on rows, which may come in any order.
  if (node.as<ir::Map>() || order.back() == order.size() - 1) return node.op;
  return std::nullopt;
}

// How many of the node's first inputs would be transposed. Zero when its axes have fixed meanings.
size_t count_tensors(const Node& node) {
  if (node.as<ir::Map>() || node.as<ir::Concat>()) return node.inputs.size();
  if (const auto* conv = node.as<ir::Conv>()) {
    return conv->window.is_pointwise() && conv->residual == ir::Residual::none ? 1 : 0;
  }
  const bool any_order = node.as<ir::Slice>() || node.as<ir::Softmax>() || node.as<ir::Scan>() ||
                         node.as<ir::Reduce>() || node.as<ir::Norm>();
  return any_order ? 1 : 0;
}

// PyTorch's attention flattens [tokens, batch] for its last layer. That layer and its bias take the rows as
// they lie, and the Transpose then meets its inverse.
Replacement sink_rows(Rewriter& graph, const Node& node) {
  const auto is_by_channel = [&](ValueId id) { return graph.is_constant(id) && graph.rank(id) <= 1; };
  const bool works_on_rows =
      node.as<ir::Conv>() ||
      (node.as<ir::Map>() && graph.shape(node.inputs[0]) == graph.shape(node.outputs[0]) &&
       std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_by_channel));
  if (!works_on_rows) return std::nullopt;
  View view(graph, node.inputs[0]);
  const auto axes = view.axes();
  if (!axes || axes->size() != 2 || (*axes)[0].size() != 2 || (*axes)[1].size() != 1 ||
      (*axes)[1][0].stride != 1)
    return std::nullopt;
  const Permutation swap{1, 0, 2};
  view.reshape({(*axes)[0][0].extent, (*axes)[0][1].extent, (*axes)[1][0].extent});
  view.transpose(swap);
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = view.emit();
  return graph.reshape(graph.transpose(graph.add(node.op, std::move(inputs)), swap),
                       graph.shape(node.outputs[0]));
}

// Unit vectors along the tokens, as in attention among channels, are an instance norm where they lie.
Replacement sink_unit_vectors(Rewriter& graph, const Node& node, const Permutation& order) {
  const auto* norm = node.as<ir::Norm>();
  if (norm == nullptr || norm->centred || uniform_value(graph, node.inputs[ir::Norm::kScale]) != 1.0F ||
      uniform_value(graph, node.inputs[ir::Norm::kBias]) != 0.0F) {
    return std::nullopt;
  }
  constexpr int64_t kFewestChannels = 8;
  const Shape shape = permuted(graph.shape(node.inputs[0]), order);
  const size_t axis = inverse(order).back();
  const int64_t channels = element_count(std::span(shape).subspan(axis + 1));
  if (channels < kFewestChannels) return std::nullopt;
  const ValueId image = reshaped(graph, transposed(graph, node.inputs[0], order),
                                 {element_count(std::span(shape).first(axis)), shape[axis], channels});
  const ValueId units = graph.add(
      ir::GroupNorm{static_cast<int>(channels), norm->epsilon, {}, false},
      {image, graph.broadcast(graph.scalar(1), {channels}), graph.broadcast(graph.scalar(0), {channels})});
  return graph.transpose(graph.reshape(units, shape), inverse(order));
}

Replacement sink(Rewriter& graph, const Node& node) {
  if (node.as<ir::Reshape>() || node.as<ir::Transpose>()) return View(graph, node.outputs[0]).emit();
  const size_t tensors = count_tensors(node);
  if (tensors == 0 || graph.rank(node.outputs[0]) < 2) return std::nullopt;
  if (const Replacement sunk = sink_rows(graph, node)) return sunk;
  const Permutation order = order_for(graph, node, tensors);
  if (is_identity(order)) return std::nullopt;
  std::optional<ir::Op> op = reordered(node, graph.shape(node.inputs[0]), order);
  if (!op) return sink_unit_vectors(graph, node, order);
  std::vector<ValueId> inputs = node.inputs;
  for (ValueId& id : std::span(inputs).first(tensors))
    id = transposed(graph, with_rank(graph, id, order.size()), order);
  return graph.transpose(graph.add(std::move(*op), std::move(inputs)), inverse(order));
}

}  // namespace

void sink_transposes(Rewriter& graph) { graph.apply(sink); }

}  // namespace darter::passes
