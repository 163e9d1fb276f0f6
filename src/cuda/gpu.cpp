#include "cuda/gpu.h"

#include <cudaTypedefs.h>

#include "base/format.h"
#include "cuda/driver.h"
#include "cuda/error.h"

namespace darter::cuda {
namespace {

// ldmatrix and the mma.sync shape of the portable kernels came with Turing.
constexpr int kOldestComputeCapability = 75;

double memory_bytes_per_us(int ordinal, const cudaDeviceProp& properties) {
  int kilohertz = 0;
  check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, ordinal), "query the GPU");
  // Two transfers a cycle. Some integrated GPUs report no clock.
  return std::max(2.0 * kilohertz / 1000 * properties.memoryBusWidth / 8, 50e3);
}

CUcontext current_context() {
  static const auto get = driver_function<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  get(&context);
  return context;
}

void set_context(CUcontext context) {
  static const auto set = driver_function<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent");
  set(context);
}

}  // namespace

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  require_gpu(ordinal);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "query the GPU");
  name_ = static_cast<const char*>(properties.name);
  const int capability = properties.major * 10 + properties.minor;
  if (capability < kOldestComputeCapability) {
    fail("cuda:{} is a {} of compute capability {}.{}, and Darter needs 7.5 or later; use --device cpu",
         ordinal, name_, properties.major, properties.minor);
  }
  card_ = {.compute_capability = capability,
           .multiprocessors = properties.multiProcessorCount,
           .shared_bytes_per_block = static_cast<int>(properties.sharedMemPerBlockOptin),
           .memory_bytes_per_us = memory_bytes_per_us(ordinal, properties),
           .driver_version = driver_version(),
           .hopper_kernels = capability == 90};
  const Current restored_afterwards(*this);
  check(cudaSetDevice(ordinal), "open the GPU");
  context_ = current_context();
}

Gpu::Current::Current(const Gpu& gpu) : before_(current_context()) { set_context(gpu.context_); }
Gpu::Current::~Current() { set_context(before_); }

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

Mark make_mark() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return Mark(event);
}

}  // namespace darter::cuda
