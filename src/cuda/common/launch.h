#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace darter::cuda {

struct LaunchShape {
  dim3 grid, block;
  size_t shared_bytes = 0;  // Dynamic shared memory, up to the device's opt-in limit.
  int cluster = 1;          // Blocks along x in a cluster.
};

// Queues a kernel on the current device, given the addresses of its arguments. See launch() in launch.cuh.
void launch_untyped(const void* kernel, const LaunchShape& shape, cudaStream_t stream, void** arguments);

}  // namespace darter::cuda
