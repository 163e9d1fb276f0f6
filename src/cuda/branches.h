// A plan's independent branches as parallel branches of its CUDA graph.
#pragma once

#include <functional>

#include "cuda/gpu.h"
#include "plan/strands.h"

namespace darter::cuda {

// One, unless the steps are so small that each leaves most of the GPU idle.
int strands_worth_having(const plan::Layout& layout, size_t steps);

// Calls `enqueue` for each step with its strand's stream. The first strand's is `capturing`, from which the
// others fork and which they join again.
void capture_strands(const plan::Strands& strands, cudaStream_t capturing,
                     const std::function<void(int step, cudaStream_t stream)>& enqueue);

}  // namespace darter::cuda
