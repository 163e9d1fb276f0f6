// Straightens a region on the GPU. A thread owns one output pixel, and there are no barriers.
#include "cuda/error.h"
#include "vision/preprocess/warp.h"

namespace darter::vision {
namespace {

constexpr int kBlockColumns = 32, kBlockRows = 8;

__global__ void __launch_bounds__(kBlockColumns* kBlockRows) warp_region(const __grid_constant__ Warp warp) {
  const int column = blockIdx.x * kBlockColumns + threadIdx.x, row = blockIdx.y * kBlockRows + threadIdx.y;
  if (column >= warp.width || row >= warp.height) return;
  if (warp.wide) {
    warp_pixel<uint16_t>(warp, column, row);
  } else {
    warp_pixel<uint8_t>(warp, column, row);
  }
}

}  // namespace

void warp_on_gpu(const Warp& warp, void* stream) {
  const dim3 grid((warp.width + kBlockColumns - 1) / kBlockColumns,
                  (warp.height + kBlockRows - 1) / kBlockRows);
  warp_region<<<grid, dim3(kBlockColumns, kBlockRows), 0, static_cast<cudaStream_t>(stream)>>>(warp);
  cuda::check(cudaGetLastError(), "launch the kernel that straightens a region");
}

}  // namespace darter::vision
