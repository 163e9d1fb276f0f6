// Quantisers take out a Relu or a Clip before a rounding, whose range then does that work. So a rounding that
// is dropped may have to leave a clamp behind.
#pragma once

#include <cmath>
#include <set>

#include "passes/rewriter.h"

namespace darter::passes {

struct Bounds {
  float lowest = -INFINITY, highest = INFINITY;
};

bool is_never_negative(Rewriter& graph, ValueId x);

// Whether rounding x to this range is likely to bound it on purpose. That is so where the range starts at
// zero and x may lie below, and where it spans a whole number, as after a Clip that saturates, and x may lie
// outside.
bool stands_for_clamp(Rewriter& graph, ValueId x, Bounds range);

// The means of squeeze-and-excitation blocks: each becomes a gate on the tensor that it is taken of.
class Squeezes {
 public:
  explicit Squeezes(Rewriter& graph);

  // Whether x is such a mean of an activation like SiLU, whose roundings must have been dropped. Those means
  // are often all positive, so a range from zero is no sign of a Relu, and a clamp would split the block.
  bool averages_activation(Rewriter& graph, ValueId x) const;

 private:
  std::set<const Node*> means_;
};

}  // namespace darter::passes
