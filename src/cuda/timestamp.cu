#include "cuda/common/launch.cuh"
#include "cuda/timestamp.h"

namespace darter::cuda {
namespace {

__global__ void timestamp_kernel(uint64_t* destination) {
  wait_for_inputs();
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  *destination = now;
}

}  // namespace

void write_timestamp(uint64_t* destination, cudaStream_t stream) {
  launch(timestamp_kernel, {1, 1}, stream, destination);
}

}  // namespace darter::cuda
