// What the kernels may count on, which can be less than the GPU has. That lets one card test the code of
// others.
#pragma once

namespace darter::cuda {

struct Target {
  int compute_capability;
  int shared_bytes_per_block;
  bool hopper_kernels;
  int multiprocessors;
};

// Of the current GPU, as the build's architectures and DARTER_CUDA_PATH narrow it.
Target current_target();

}  // namespace darter::cuda
