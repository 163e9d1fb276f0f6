// Products on operands that never leave the registers. Every warp does the same work on its own, in chains
// that are independent of each other so that no latency shows. There are no barriers.
#include "cuda/common/ptx/sm80.cuh"
#include "cuda/common/target.h"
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

template <Precision kPrecision>
__device__ void multiply(float (&sums)[4], const uint32_t* a, const uint32_t* b) {
  if constexpr (kPrecision != Precision::f32) {
    constexpr DType kType = kPrecision == Precision::f16    ? DType::f16
                            : kPrecision == Precision::bf16 ? DType::bf16
                                                            : DType::f32;
    cuda::ptx::multiply_add<kType>(sums, {a[0], a[1], a[2], a[3]}, b);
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
  int multiprocessors = 0;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, ordinal);

  double flops = 0;
  const int capability = cuda::current_target().compute_capability;
  // Turing's tensor cores take only f16, so the other precisions run in f32 there.
  if (capability < 80 && precision != Precision::f16) precision = Precision::f32;
  if (capability == 90 && precision != Precision::f32) {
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
