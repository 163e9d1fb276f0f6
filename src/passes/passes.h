#pragma once

#include <string>
#include <vector>

#include "base/memo.h"
#include "ir/graph.h"
#include "ir/integer.h"

namespace darter::passes {

// Rewrites a lowered graph for speed: cancels transposes, recognises patterns, folds and fuses.
// The inputs and outputs keep their names, order and types.
// With `integers`, a quantised graph has those layers in 8 bits and the others in plain floats. Without, it
// is computed in floats with every rounding that it asks for.
// `whole_vectors` is for a back end whose kernels want channels in multiples of eight.
ir::Graph optimise(ir::Graph graph, Memo& memo, const std::optional<ir::IntegerLayers>& integers = {},
                   bool whole_vectors = false);

// Sets each node's precision and narrows the values that can bear it. Coordinates, indices and statistics
// stay in f32, and so do the nodes that have an origin in `keep_f32`. Nodes and values keep their numbers.
void assign_precision(ir::Graph& graph, Precision precision, const std::vector<std::string>& keep_f32);

// Takes an optimised graph, and leaves out the work on rows that only a Slice would drop. It is apart from
// the other passes, so that a report counts a model's operations as its authors do.
void drop_unread_rows(ir::Graph& graph);

}  // namespace darter::passes
