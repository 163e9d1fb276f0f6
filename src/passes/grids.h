// What the passes for 8 bits share. A *rounding* is a dequantisation of a quantisation: a float that lies on
// a grid.
#pragma once

#include <set>

#include "ir/integer.h"
#include "passes/rewriter.h"

namespace darter::passes {

// The grid of a Map that is this one function, which is quantise or dequantise. Otherwise no grid.
ir::Grid grid_in(const Node* node, ir::Fn fn);

ValueId add_quantise(Rewriter& graph, ValueId x, const ir::Grid& grid);
ValueId add_dequantise(Rewriter& graph, ValueId steps, const ir::Grid& grid);
// Both halves: the nearest real number on the grid.
ValueId add_rounding(Rewriter& graph, ValueId x, const ir::Grid& grid);
// What was rounded, if the node is the second half of a rounding.
Replacement unrounded(Rewriter& graph, const Node& node);

bool is_cast_to_float(const Node& node);
// Reshape, Transpose, Slice or Concat.
bool only_moves(const Node& node);
// Whether each of the node's results is one of the elements of its first input, as in a max-pool.
bool only_picks(Rewriter& graph, const Node& node);

// The values from which an output is computed without another layer.
std::set<ValueId> after_last_layers(Rewriter& graph);

// For a group's filters and channels.
bool pays_in_integers(const ir::IntegerLayers& layers, int64_t groups, int64_t filters, int64_t channels,
                      int64_t taps);

// Says which convolutions of one graph should run in 8 bits, where their operands are on grids.
class IntegerChoice {
 public:
  IntegerChoice(Rewriter& graph, const ir::IntegerLayers& layers);

  bool takes(const Rewriter& graph, const Node& node) const;
  // For a node that it takes: whether it still does with its input on this grid.
  static bool takes_on(const Rewriter& graph, const Node& node, const ir::Grid& grid);
  // Whether the node is a max-pool or a nearest Resize that can run on the bytes of this grid.
  bool picks(Rewriter& graph, const Node& node, const ir::Grid& grid) const;
  bool wants_grids_from_zero() const { return layers_.grids_from_zero; }

 private:
  ir::IntegerLayers layers_;
  bool mobile_ = false;
};

// Drops the roundings that the lowering spelled out, or puts them on a Grid where a layer may then run in 8
// bits. True if it did the latter.
bool rewrite_spelled_roundings(Rewriter& graph, const ir::IntegerLayers& layers);
// Leaves a rounding where a layer in 8 bits reads it, or where it makes an output exactly the file's, and
// drops the others.
void place_roundings(Rewriter& graph, const IntegerChoice& choice);
// Turns the convolutions that read roundings into integer ones, and hands u8 from one to the next.
void use_integers(Rewriter& graph, const IntegerChoice& choice, Memo& memo);

}  // namespace darter::passes
