// Weights in the form in which the implicit-GEMM kernels read them.
#pragma once

#include "cuda/hopper/problem.h"

namespace darter::cuda {

struct PackedGemm {
  plan::Buffer weights;  // See GemmArguments.
  BoundEpilogue epilogue;
};

// Readies every constant that the problem reads.
PackedGemm pack_gemm(Binder& binder, const GemmProblem& problem);

}  // namespace darter::cuda
