#pragma once

#include <cuda_runtime_api.h>

#include "plan/device.h"

namespace darter::cuda {

// See plan::Lanes::count_non_finite(). It does nothing for other types than f32, f16 and bf16.
void launch_count_non_finite(const void* data, DType dtype, int64_t elements, plan::NonFinite* counts,
                             cudaStream_t stream);

}  // namespace darter::cuda
