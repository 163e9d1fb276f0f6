#pragma once

#include "cuda/choice/family.h"
#include "plan/quantising.h"

namespace darter::cuda {

// What a kernel needs in order to write u8 in place of floats.
struct Rounding {
  const float* factors = nullptr;  // For each channel, or null.
  float per_step = 0;
  int zero = 0;
};

// The node as a quantising Map whose factors are constant, and whose operands are rows of whole vectors.
std::optional<plan::Quantising> match_quantising(const Site& site);
// The Map that alone reads the node's result and rounds it to integers, or -1.
int rounding_after(const Start& start, int node);
std::function<Rounding()> bind_rounding(Binder& binder, const plan::Quantising& map);

}  // namespace darter::cuda
