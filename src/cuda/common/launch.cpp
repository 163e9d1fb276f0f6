#include "cuda/common/launch.h"

#include <algorithm>
#include <array>

#include "base/shape.h"
#include "cuda/common/target.h"
#include "cuda/error.h"

namespace darter::cuda {
namespace {

constexpr int kMaxPortableCluster = 8;
constexpr size_t kDefaultSharedBytes = 48 << 10;  // A block may have this much without asking.

// Blocks that start while the kernel before still runs would crowd onto the multiprocessors that have room
// then. So each asks for so much dynamic shared memory that one more than a multiprocessor's share would not
// fit. A larger grid evens itself out, and a cluster needs several multiprocessors to have room at once.
size_t shared_bytes_to_spread(const LaunchShape& shape, size_t static_bytes) {
  constexpr int kMostShare = 4;
  constexpr size_t kReserved = 1 << 10, kGrain = 256;  // The driver's for each block, and what it rounds to.
  const Target target = current_target();
  const int64_t blocks = int64_t{shape.grid.x} * shape.grid.y * shape.grid.z;
  const int64_t share = ceil_div(blocks, target.multiprocessors);
  if (blocks == 1 || share > kMostShare || shape.cluster > 1) return shape.shared_bytes;
  const size_t bytes = (target.shared_bytes_per_block + kReserved) / (share + 1) - kReserved + kGrain;
  return std::max(shape.shared_bytes + static_bytes, bytes) - static_bytes;
}

}  // namespace

void launch_untyped(const void* kernel, const LaunchShape& shape, cudaStream_t stream, void** arguments) {
  cudaFuncAttributes function{};
  check(cudaFuncGetAttributes(&function, kernel), "load a kernel");
  // What counts is the target that the kernel was compiled for: an older one has no wait_for_inputs().
  const bool starts_early = function.ptxVersion >= 90;
  const size_t shared_bytes =
      starts_early ? shared_bytes_to_spread(shape, function.sharedSizeBytes) : shape.shared_bytes;
  if (shared_bytes + function.sharedSizeBytes > kDefaultSharedBytes) {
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
  if (starts_early) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{shape.grid, shape.block, shared_bytes, stream, attributes.data(), count};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

}  // namespace darter::cuda
