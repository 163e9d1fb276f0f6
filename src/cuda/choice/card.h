// All that the choice of kernels knows of a GPU.
#pragma once

#include "cuda/choice/rates.h"
#include "darter/types.h"

namespace darter::cuda {

// The defaults describe an H100.
struct Card {
  int compute_capability = 90;
  int multiprocessors = 132;
  int shared_bytes_per_block = 227 << 10;  // The opt-in limit.
  double memory_bytes_per_us = 3.35e6;
  int driver_version = 13000;  // As cudaDriverGetVersion gives it.
  bool hopper_kernels = true;  // Whether wgmma and TMA may be used.
  Rates rates;

  // Turing has no asynchronous copies, and its tensor cores take neither bf16 nor tf32.
  bool is_turing() const { return compute_capability < 80; }
  // Whether products in this precision run on its tensor cores.
  bool has_tensor_cores_for(Precision precision) const {
    return precision == Precision::f16 || (precision != Precision::f32 && !is_turing());
  }
  // How many blocks a multiprocessor's shared memory holds. Since Ampere the driver keeps 1 KiB of each.
  int blocks_with(int shared_bytes) const {
    const int reserved = is_turing() ? 0 : 1 << 10;
    return (shared_bytes_per_block + reserved) / (shared_bytes + reserved);
  }
};

}  // namespace darter::cuda
