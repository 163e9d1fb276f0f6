// Launching with programmatic dependent launch: on compute capability 9 and later a kernel may start while
// the one before it is still running.
//
// So every kernel calls wait_for_inputs() before it reads or writes any global memory but constants, and no
// kernel finishes without having called it: otherwise its successor could overtake its predecessor.
#pragma once

#include <type_traits>

#include "cuda/common/launch.h"

namespace darter::cuda {

// Lets the next kernel start once every block of this one has called it or finished.
__device__ __forceinline__ void release_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when the kernel before has finished and its writes can be seen.
__device__ __forceinline__ void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class... Parameters>
void launch(void (*kernel)(Parameters...), const LaunchShape& shape, cudaStream_t stream,
            const std::type_identity_t<Parameters>&... arguments) {
  void* addresses[] = {const_cast<void*>(static_cast<const void*>(&arguments))...};
  launch_untyped(reinterpret_cast<const void*>(kernel), shape, stream, addresses);
}

}  // namespace darter::cuda
