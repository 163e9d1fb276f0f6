#include "cuda/gpu.h"

#include <cudaTypedefs.h>

#include "base/format.h"
#include "cuda/driver.h"
#include "cuda/error.h"

namespace darter::cuda {
namespace {

// cp.async and the mma.sync shapes of the portable kernels came with Ampere.
constexpr int kOldestComputeCapability = 80;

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
    fail("cuda:{} is a {} of compute capability {}.{}, and Darter needs 8.0 or later; use --device cpu",
         ordinal, name_, properties.major, properties.minor);
  }
  card_ = {.compute_capability = capability,
           .multiprocessors = properties.multiProcessorCount,
           .shared_bytes_per_block = static_cast<int>(properties.sharedMemPerBlockOptin),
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
