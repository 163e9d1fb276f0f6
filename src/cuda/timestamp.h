#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace darter::cuda {

// Queues a write of the device's clock, in nanoseconds. No earlier kernel is still running by then, and no
// later one has started.
void write_timestamp(uint64_t* destination, cudaStream_t stream);

}  // namespace darter::cuda
