#include "passes/layout/spread.h"

#include <algorithm>

#include "passes/view.h"

namespace darter::passes {
namespace {

constexpr int64_t kVector = 8;

// The entries of one axis that the table names, and zeros where it is negative.
ValueId picked(Rewriter& graph, ValueId x, int axis, const std::vector<int32_t>& table) {
  Shape shape = graph.shape(x);
  const AxisSplit split = split_at(shape, axis, axis);
  shape[axis] = std::ssize(table);
  const ValueId indices = graph.constant(Array::of<int32_t>({1, shape[axis]}, table));
  const ValueId rows = graph.reshape(x, {split.outer, split.extent, split.inner});
  return graph.reshape(
      graph.add(ir::Gather{.pads = true}, {rows, graph.broadcast(indices, {split.outer, shape[axis]})}),
      shape);
}

}  // namespace

Positions aligned_positions(int64_t channels, const std::vector<int64_t>& cuts) {
  Positions positions;
  for (int64_t channel = 0, next = 0; channel < channels; ++channel) {
    if (std::ranges::count(cuts, channel) > 0) next = round_up(next, kVector);
    positions.push_back(next++);
  }
  return positions;
}

int64_t width_of(const Positions& positions) { return round_up(std::ranges::max(positions) + 1, kVector); }

bool is_run(const Positions& positions) {
  return std::ranges::adjacent_find(positions, [](int64_t a, int64_t b) { return b != a + 1; }) ==
         positions.end();
}

ValueId narrowed(Rewriter& graph, const Spread& spread) {
  const Positions& positions = spread.positions;
  const int axis = graph.rank(spread.wide) - 1;
  if (is_run(positions)) return graph.slice(spread.wide, axis, positions[0], std::ssize(positions));
  return picked(graph, spread.wide, axis, {positions.begin(), positions.end()});
}

Spread trimmed(Rewriter& graph, Spread spread) {
  const int64_t first = std::ranges::min(spread.positions) / kVector * kVector;
  for (int64_t& position : spread.positions) position -= first;
  spread.wide = graph.slice(spread.wide, graph.rank(spread.wide) - 1, first, width_of(spread.positions));
  return spread;
}

ValueId moved_to(Rewriter& graph, const Spread& spread, const Positions& positions) {
  if (const Spread own = trimmed(graph, spread); own.positions == positions) return own.wide;
  std::vector<int32_t> table(width_of(positions), -1);
  for (size_t i = 0; i < positions.size(); ++i)
    table[positions[i]] = static_cast<int32_t>(spread.positions[i]);
  return picked(graph, spread.wide, graph.rank(spread.wide) - 1, table);
}

ValueId scattered(Rewriter& graph, ValueId constant, int axis, const Positions& positions) {
  std::vector<int32_t> table(width_of(positions), -1);
  for (size_t i = 0; i < positions.size(); ++i) table[positions[i]] = static_cast<int32_t>(i);
  const bool unchanged = table.size() == positions.size() && std::ranges::is_sorted(positions);
  if (unchanged) return constant;
  // With that axis first, the table is not repeated, and so stays small enough for other plans to find the
  // fold.
  Permutation swap = identity_permutation(graph.rank(constant));
  std::swap(swap[0], swap[axis]);
  return graph.transpose(picked(graph, graph.transpose(constant, swap), 0, table), swap);
}

}  // namespace darter::passes
