#include <algorithm>
#include <cstdlib>
#include <string>

#include "cuda/common/target.h"
#include "cuda/error.h"
#include "darter/error.h"

namespace darter::cuda {
namespace {

__global__ void probe() {}

int attribute(cudaDeviceAttr which) {
  int device = 0, value = 0;
  check(cudaGetDevice(&device), "find the current GPU");
  check(cudaDeviceGetAttribute(&value, which, device), "query the GPU");
  return value;
}

}  // namespace

Target current_target() {
  const int capability =
      attribute(cudaDevAttrComputeCapabilityMajor) * 10 + attribute(cudaDevAttrComputeCapabilityMinor);
  const int shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const int multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  const char* setting = std::getenv("DARTER_CUDA_PATH");
  const std::string path = setting != nullptr ? setting : "";
  if (!path.empty() && path != "portable" && path != "ada")
    throw Error("DARTER_CUDA_PATH is \"" + path + "\"; set it to \"portable\" or \"ada\", or unset it");
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, probe), "load a kernel");
  if (compiled.ptxVersion < 80) return {75, std::min(shared_bytes, 64 << 10), false, multiprocessors};
  if (path == "ada")
    return {std::min(capability, 89), std::min(shared_bytes, 99 << 10), false, multiprocessors};
  return {capability, shared_bytes, capability == 90 && path.empty(), multiprocessors};
}

}  // namespace darter::cuda
