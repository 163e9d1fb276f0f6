#pragma once

#include "cuda/hopper/pack.h"
#include "cuda/hopper/tiling.h"

namespace darter::cuda {

// Readies the constants that the problem reads.
PackedGemm prepare_gemm(Binder& binder, const GemmProblem& problem);

// Values that never leave their step get no tensor map.
// Everything but the persistent kernel's order of work. A copy of A takes `rows` pixels.
GemmArguments gemm_arguments(const Target& target, const plan::Layout& layout, const GemmProblem& problem,
                             const PackedGemm& packed, int rows, const Addresses& addresses);

}  // namespace darter::cuda
