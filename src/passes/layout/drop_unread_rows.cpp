// A transformer's head often reads only the class token, so its last block need not finish the others. This
// moves a narrow Slice up through the nodes that work row by row.
#include <algorithm>

#include "passes/list.h"
#include "passes/passes.h"

namespace darter::passes {
namespace {

// The rest may need a copy, which must be small beside what is saved.
constexpr int64_t kLeastSaving = 4;

struct Rows {
  int axis;
  int64_t first, count;
};

std::optional<Rows> rows_of(const ir::Graph& graph, const Node& node) {
  const auto* slice = node.as<ir::Slice>();
  if (slice == nullptr || element_count(slice->shape) == 0 ||
      !std::ranges::all_of(slice->steps, [](int64_t step) { return step == 1; }))
    return std::nullopt;
  Shape whole = graph.shape(node.inputs[0]);
  const auto axis = static_cast<int>(std::ranges::mismatch(whole, slice->shape).in1 - whole.begin());
  if (axis + 1 >= std::ssize(whole) || slice->shape[axis] * kLeastSaving > whole[axis]) return std::nullopt;
  whole[axis] = slice->shape[axis];
  return whole == slice->shape ? std::optional(Rows{axis, slice->starts[axis], whole[axis]}) : std::nullopt;
}

// The axis of a Reshape's input that is this one of its result, or -1.
int axis_before(const Shape& input, const Shape& result, int axis) {
  const int64_t outer = element_count(std::span(result).first(axis));
  for (int own = 0; own < std::ssize(input); ++own) {
    if (input[own] == result[axis] && element_count(std::span(input).first(own)) == outer) return own;
  }
  return -1;
}

// For each input, the axis along which its rows make the result's, or -1 where it serves them all. Nothing if
// the node mixes its rows.
std::optional<std::vector<int>> row_axes(Rewriter& graph, const Node& node, int axis) {
  const Shape result = graph.shape(node.outputs[0]);
  std::vector<int> axes(node.inputs.size(), -1);
  const auto* conv = node.as<ir::Conv>();
  if (node.as<ir::Reshape>() || node.as<ir::Transpose>()) {
    axes[0] = node.as<ir::Reshape>() ? axis_before(graph.shape(node.inputs[0]), result, axis)
                                     : node.as<ir::Transpose>()->perm[axis];
    // Moving a Slice through a view is only of use if it can go on.
    const Node* before =
        axes[0] >= 0 && graph.readers(node.inputs[0]) == 1 ? graph.producer(node.inputs[0]) : nullptr;
    if (before == nullptr || !row_axes(graph, *before, axes[0])) return std::nullopt;
  } else if (node.as<ir::Map>()) {
    for (size_t i = 0; i < axes.size(); ++i) {
      const Shape own = graph.shape(node.inputs[i]);
      const auto own_axis = static_cast<int>(axis + std::ssize(own) - std::ssize(result));
      if (own_axis >= 0 && own[own_axis] > 1) axes[i] = own_axis;
    }
  } else if (node.as<ir::Attention>() && axis == 1) {
    axes[ir::Attention::kQuery] = axis;
    if (axes.size() > ir::Attention::kBias && graph.shape(node.inputs.back())[2] > 1) axes.back() = 2;
  } else if ((node.as<ir::Norm>() || (conv != nullptr && conv->window.is_pointwise())) &&
             axis + 1 < std::ssize(result)) {
    axes[0] = axis;
    if (conv != nullptr && conv->residual != ir::Residual::none) axes[ir::Conv::kResidual] = axis;
  } else {
    return std::nullopt;
  }
  return axes;
}

Replacement move_up(Rewriter& graph, const Node& slice) {
  const std::optional<Rows> rows = rows_of(graph.graph(), slice);
  const Node* node = rows && graph.readers(slice.inputs[0]) == 1 ? graph.producer(slice.inputs[0]) : nullptr;
  const std::optional<std::vector<int>> axes =
      node != nullptr ? row_axes(graph, *node, rows->axis) : std::nullopt;
  if (!rows || !axes) return std::nullopt;
  std::vector<ValueId> inputs = node->inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int axis = (*axes)[i];
    if (axis < 0) continue;
    ir::Slice part{Shape(graph.rank(inputs[i]), 0), Shape(graph.rank(inputs[i]), 1), graph.shape(inputs[i])};
    part.starts[axis] = rows->first;
    part.shape[axis] = rows->count;
    inputs[i] = graph.add(std::move(part), {inputs[i]});
  }
  return graph.add(node->as<ir::Reshape>() ? ir::Reshape{graph.shape(slice.outputs[0])} : node->op,
                   std::move(inputs));
}

}  // namespace

void drop_unread_rows(ir::Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return rows_of(graph, node).has_value(); }))
    return;
  constexpr int kMostRounds = 32;  // Each moves a Slice past one node.
  Memo memo;
  Rewriter rewriter(graph, memo);
  bool moved = true;
  for (int round = 0; moved && round < kMostRounds; ++round) {
    moved = false;
    rewriter.apply([&](Rewriter& /*graph*/, const Node& node) {
      const Replacement result = move_up(rewriter, node);
      moved |= result.has_value();
      return result;
    });
    // A residual and its branch take the same rows, and their source then has one reader again.
    if (moved) share_subexpressions(rewriter);
  }
  rewriter.finish();
}

}  // namespace darter::passes
