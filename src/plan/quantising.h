// The Maps that lead into a layer in 8 bits, which are too frequent to interpret.
#pragma once

#include "plan/layout.h"

namespace darter::plan {

// u8 from floats, from floats times a factor for each channel, or from u8 on another grid.
struct Quantising {
  ir::ValueId x, factors = -1;
  ir::Grid from, to;
  int64_t images = 1;  // Each has its own factors, which are dense f32.
};

std::optional<Quantising> match_quantising(const Layout& layout, const ir::Node& node);

}  // namespace darter::plan
