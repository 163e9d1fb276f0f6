// A value whose channels lie within a wider one, whose rows are whole vectors.
#pragma once

#include "passes/rewriter.h"

namespace darter::passes {

using Positions = std::vector<int64_t>;

struct Spread {
  ValueId wide = -1;    // Its other channels hold finite numbers that mean nothing.
  Positions positions;  // Of each channel.
};

// Channels that start a new vector at each of the cuts.
Positions aligned_positions(int64_t channels, const std::vector<int64_t>& cuts = {});
// The whole vectors that hold them.
int64_t width_of(const Positions& positions);
// Whether they lie side by side and in order.
bool is_run(const Positions& positions);

// The value itself.
ValueId narrowed(Rewriter& graph, const Spread& spread);
// Without the vectors at either end that hold none of its channels.
Spread trimmed(Rewriter& graph, Spread spread);
// A tensor of width_of(positions) with the channels there. It is a copy unless they lie so already.
ValueId moved_to(Rewriter& graph, const Spread& spread, const Positions& positions);
// A constant with the entries along one axis at these positions, and zeros between them.
ValueId scattered(Rewriter& graph, ValueId constant, int axis, const Positions& positions);

}  // namespace darter::passes
