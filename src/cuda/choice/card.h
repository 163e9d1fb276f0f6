// All that the choice of kernels knows of a GPU.
#pragma once

#include "cuda/choice/rates.h"

namespace darter::cuda {

// The defaults describe an H100.
struct Card {
  int compute_capability = 90;
  int multiprocessors = 132;
  int shared_bytes_per_block = 227 << 10;  // The opt-in limit.
  int driver_version = 13000;              // As cudaDriverGetVersion gives it.
  bool hopper_kernels = true;              // Whether wgmma and TMA may be used.
  Rates rates;
};

}  // namespace darter::cuda
