#pragma once

namespace darter::cuda {

// A function of the driver's API. It is looked up at run time, so that the program starts where there is no
// driver to link.
void* driver_address(const char* name);

template <class Function>
Function driver_function(const char* name) {
  return reinterpret_cast<Function>(driver_address(name));
}

// As in 13000 for CUDA 13.0. Zero if no driver is installed.
int driver_version();

// Fails with the cause unless the driver offers this GPU.
void require_gpu(int ordinal);

}  // namespace darter::cuda
