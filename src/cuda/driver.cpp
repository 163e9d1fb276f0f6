#include "cuda/driver.h"

#include "base/format.h"
#include "cuda/backend.h"
#include "cuda/error.h"

namespace darter::cuda {

void* driver_address(const char* name) {
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault), "find a driver function");
  if (address == nullptr) fail("the NVIDIA driver lacks {}: install a newer one", name);
  return address;
}

int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

void require_gpu(int ordinal) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  const int driver = driver_version();
  if (driver == 0)
    fail("cannot use the GPU cuda:{}: no NVIDIA driver is installed; use --device cpu", ordinal);
  if (status == cudaErrorInsufficientDriver) {
    fail(
        "the NVIDIA driver supports CUDA {}.{}, but this build needs CUDA {}; update it, or use --device cpu",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status == cudaErrorNoDevice) {
    fail("the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu");
  }
  check(status, "list the GPUs");
  if (ordinal < 0 || ordinal >= count) {
    fail("there is no GPU cuda:{}; this machine's are cuda:0 to cuda:{}", ordinal, count - 1);
  }
}

bool seems_to_have_gpu() {
  int count = 0;
  return driver_version() != 0 && cudaGetDeviceCount(&count) != cudaErrorNoDevice;
}

int device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

}  // namespace darter::cuda
