// Products on operands that never leave the registers. Every warp does the same work on its own, in chains
// that are independent of each other so that no latency shows. There are no barriers.
#include "cuda/error.h"
#include "profile/hardware/kernels.h"
#include "profile/hardware/operands.cuh"

namespace darter::profile {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 4;
constexpr int kChains = 8;
constexpr int kRounds = 4096;
constexpr int kScalarsPerRound = 8;  // Multiply-adds on each of a chain's four sums.

#define DARTER_MMA(shape_and_types)                                                                         \
  asm volatile("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                 \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <Precision kPrecision>
__device__ void multiply(float (&sums)[4], const uint32_t* a, const uint32_t* b) {
  if constexpr (kPrecision == Precision::f16) {
    DARTER_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (kPrecision == Precision::bf16) {
    DARTER_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else if constexpr (kPrecision == Precision::tf32) {
    DARTER_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  } else {
#pragma unroll
    for (int i = 0; i < 4 * kScalarsPerRound; ++i) {
      sums[i % 4] = fmaf(__uint_as_float(a[i % 4]), __uint_as_float(b[i / 4 % 2]), sums[i % 4]);
    }
  }
}

template <Precision kPrecision>
__global__ void __launch_bounds__(kThreads) products(float* sink) {
  uint32_t operands[4 + 2 * kChains];
  float sums[kChains][4] = {};
#pragma unroll
  for (int i = 0; i < 4 + 2 * kChains; ++i) operands[i] = random_operands<kPrecision>(threadIdx.x * 32 + i);
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain)
      multiply<kPrecision>(sums[chain], operands, operands + 4 + 2 * chain);
  }
  float total = 0;
#pragma unroll
  for (int i = 0; i < kChains * 4; ++i) total += sums[i / 4][i % 4];
  if (total == 0) *sink = total;
}

}  // namespace

double queue_gpu_products(Precision precision, int ordinal, void* stream, float* sink) {
  int major = 0;
  int multiprocessors = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, ordinal);

  double flops = 0;
  if (major == 9 && precision != Precision::f32) {
    flops = queue_hopper_products(precision, multiprocessors, stream, sink);
  } else {
    // By Precision.
    void (*const kernels[])(float*) = {products<Precision::f32>, products<Precision::tf32>,
                                       products<Precision::f16>, products<Precision::bf16>};
    const int macs_per_warp[] = {32 * 4 * kScalarsPerRound, 16 * 8 * 8, 16 * 8 * 16, 16 * 8 * 16};
    const int blocks = multiprocessors * kBlocksPerMultiprocessor;
    kernels[static_cast<int>(precision)]<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(sink);
    flops = 2.0 * macs_per_warp[static_cast<int>(precision)] * kChains * kRounds * blocks * (kThreads / 32);
  }
  cuda::check(cudaGetLastError(), "launch the kernel that measures arithmetic");
  return flops;
}

}  // namespace darter::profile
