#pragma once

#include <cuda_runtime_api.h>

#include "cuda/common/epilogue.h"

namespace darter::cuda {

// Adds up dense partial sums [splits][pixels][channels], and finishes them. `aligned` says whether the rows
// of the epilogue's tensors start on vectors.
void launch_add_splits(const float* partial, int splits, int pixels, int channels, const Epilogue& epilogue,
                       bool aligned, cudaStream_t stream);

}  // namespace darter::cuda
