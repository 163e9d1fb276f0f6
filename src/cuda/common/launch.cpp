#include "cuda/common/launch.h"

#include <array>

#include "cuda/common/target.h"
#include "cuda/error.h"

namespace darter::cuda {
namespace {

constexpr int kMaxPortableCluster = 8;
constexpr size_t kDefaultSharedBytes = 48 << 10;  // A block may have this much without asking.

}  // namespace

void launch_untyped(const void* kernel, const LaunchShape& shape, cudaStream_t stream, void** arguments) {
  cudaFuncAttributes function{};
  check(cudaFuncGetAttributes(&function, kernel), "load a kernel");
  if (shape.shared_bytes + function.sharedSizeBytes > kDefaultSharedBytes) {
    // Always the limit, so that launches from two threads cannot lower it under each other.
    const int limit = current_target().shared_bytes_per_block - static_cast<int>(function.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit),
          "raise a kernel's shared memory");
  }
  if (shape.cluster > kMaxPortableCluster) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
          "allow a large cluster");
  }

  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  // What counts is the target that the kernel was compiled for: an older one has no wait_for_inputs().
  if (function.ptxVersion >= 90) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{shape.grid, shape.block,       shape.shared_bytes,
                                  stream,     attributes.data(), count};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

}  // namespace darter::cuda
