#pragma once

#include <optional>

#include "cuda/hopper/problem.h"

namespace darter::cuda {

// The step that runs the problem in the patch kernel, if that takes it and should need less than
// `microseconds`.
std::optional<Choice> choose_patch(const Target& target, const plan::Layout& layout,
                                   const GemmProblem& problem, double microseconds);

}  // namespace darter::cuda
