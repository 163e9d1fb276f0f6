#pragma once

#include <optional>

#include "cuda/hopper/problem.h"

namespace darter::cuda {

// The step that runs `first` and the convolutions after it in the chain kernel, if they form a chain that it
// takes and it is the faster way.
std::optional<Choice> choose_chain(const Target& target, const plan::Layout& layout, const GemmProblem& first,
                                   const std::vector<bool>& taken);

}  // namespace darter::cuda
