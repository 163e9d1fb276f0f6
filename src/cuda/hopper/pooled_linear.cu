// A classifier's head for a few images: the mean over the pixels, and the product with the weights.
//
// Layout: a cluster takes 64 filters of one image, and each of its blocks an eighth of the channels. So a
// block has little to read once its input exists; its weights are in shared memory by then. Warps: all alike.
// Every block stores its partial products in the first one, which adds them in a fixed order. Barriers: one
// for the weights' copy, and the cluster's, first for its start and then for those stores.
#include <cooperative_groups.h>

#include "cuda/common/launch.cuh"
#include "cuda/hopper/epilogue.cuh"
#include "cuda/hopper/pooled_linear.h"

namespace darter::cuda {
namespace {

constexpr int kCluster = 8;
constexpr int kFilters = 64;
constexpr int kParts = kThreads / kFilters;
constexpr int kStepBytes = kFilters * kRowBytes;

template <DType kType>
DARTER_DEVICE void add_vector(float (&sums)[8], uint4 vector) {
  add_pairs<kType>(sums, {vector.x, vector.y, vector.z, vector.w});
}

template <DType kType>
__global__ void __launch_bounds__(kThreads)
    pooled_linear(const __grid_constant__ PooledLinearArguments arguments) {
  extern __shared__ __align__(1024) std::byte weights[];
  __shared__ __align__(16) float sums[kThreads * 8];
  __shared__ __align__(16) float means[kPooledLinearMaxSteps / kCluster * kStepChannels];
  __shared__ float products[kCluster * kParts][kFilters];
  __shared__ uint64_t barrier;
  release_dependents();
  const int thread = static_cast<int>(threadIdx.x);
  const int rank = static_cast<int>(blockIdx.x) % kCluster;
  const int first_filter = static_cast<int>(blockIdx.x) / kCluster * kFilters;
  const int first_step = arguments.steps * rank / kCluster;
  const int steps = arguments.steps * (rank + 1) / kCluster - first_step;
  const int vectors = min(steps * 8, arguments.channels / 8 - first_step * 8);
  if (thread == 0) {
    ptx::init_barrier(ptx::shared_address(&barrier), 1);
    ptx::publish_barriers();
    ptx::expect_bytes(ptx::shared_address(&barrier), steps * kStepBytes);
    for (int step = 0; step < steps; ++step) {
      ptx::load_bytes(
          ptx::shared_address(weights) + step * kStepBytes,
          arguments.weights + (first_step + step) * arguments.step_bytes + first_filter * kRowBytes,
          kStepBytes, ptx::shared_address(&barrier));
    }
  }
  const float bias = __ldg(arguments.epilogue.bias + first_filter + thread % kFilters);
  __syncwarp();
  ptx::sync_cluster();
  wait_for_inputs();

  // ---- The means. A thread sums one vector of channels over every so many pixels.
  const int groups = kThreads / vectors;
  float own[8] = {};
  const auto* from = reinterpret_cast<const uint4*>(arguments.input) +
                     int64_t{blockIdx.y} * arguments.pixels * (arguments.channels / 8) + first_step * 8 +
                     thread % vectors;
  for (int first = thread / vectors; first < arguments.pixels && thread < groups * vectors;
       first += 8 * groups) {
    uint4 loaded[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int pixel = first + i * groups;
      loaded[i] = pixel < arguments.pixels ? from[pixel * (arguments.channels / 8)] : uint4{};
    }
#pragma unroll
    for (const uint4& vector : loaded) add_vector<kType>(own, vector);
  }
  reinterpret_cast<float4*>(sums)[2 * thread] = {own[0], own[1], own[2], own[3]};
  reinterpret_cast<float4*>(sums)[2 * thread + 1] = {own[4], own[5], own[6], own[7]};
  __syncthreads();
  for (int channel = thread; channel < 8 * vectors; channel += kThreads) {
    float sum = 0;
#pragma unroll 8
    for (int group = 0; group < groups; ++group) sum += sums[group * 8 * vectors + channel];
    means[channel] = sum / static_cast<float>(arguments.pixels);
  }
  __syncthreads();

  // ---- The products.
  const int filter = thread % kFilters;
  float product = 0;
  ptx::wait(ptx::shared_address(&barrier), 0);
#pragma unroll 4
  for (int vector = thread / kFilters; vector < vectors; vector += kParts) {
    float row[8] = {};
    add_vector<kType>(row, reinterpret_cast<const uint4*>(
                               weights + vector / 8 * kStepBytes)[filter * 8 + (vector ^ filter) % 8]);
#pragma unroll
    for (int i = 0; i < 8; ++i) product = fmaf(row[i], means[8 * vector + i], product);
  }
  *cooperative_groups::this_cluster().map_shared_rank(&products[rank * kParts + thread / kFilters][filter],
                                                      0) = product;
  ptx::sync_cluster();

  if (rank != 0 || thread >= kFilters || first_filter + thread >= arguments.filters) return;
  float result[] = {bias};
#pragma unroll
  for (const auto& part : products) result[0] += part[thread];
  activate_fast(arguments.epilogue.activation, result);
  const int at = static_cast<int>(blockIdx.y) * arguments.epilogue.y_pitch + first_filter + thread;
  if (arguments.epilogue.is_wide()) {
    static_cast<float*>(arguments.epilogue.y.data)[at] = result[0];
  } else {
    static_cast<uint16_t*>(arguments.epilogue.y.data)[at] = pack_pair<kType>(result[0], 0);
  }
}

}  // namespace

void launch_pooled_linear(DType dtype, const PooledLinearArguments& arguments, int images,
                          cudaStream_t stream) {
  const dim3 grid((arguments.filters + kFilters - 1) / kFilters * kCluster, images);
  const size_t shared_bytes = (arguments.steps + kCluster - 1) / kCluster * kStepBytes;
  launch(dtype == DType::f16 ? pooled_linear<DType::f16> : pooled_linear<DType::bf16>,
         {grid, dim3(kThreads), shared_bytes, kCluster}, stream, arguments);
}

}  // namespace darter::cuda
