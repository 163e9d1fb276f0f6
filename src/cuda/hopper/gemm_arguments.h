#pragma once

#include "cuda/hopper/gemm.h"
#include "cuda/hopper/pack.h"

namespace darter::cuda {

// Values that never leave their step get no tensor map.
// Everything but the persistent kernel's order of work. A copy of A takes `rows` pixels.
GemmArguments gemm_arguments(const Card& card, const GemmProblem& problem, const PackedGemm& packed, int rows,
                             const Addresses& addresses);

}  // namespace darter::cuda
