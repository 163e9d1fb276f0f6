// Quantisers take out a Relu or a Clip before a rounding, whose range then does that work. So a rounding that
// is dropped may have to leave a clamp behind.
#pragma once

#include <cmath>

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

}  // namespace darter::passes
