// What a step is given once it has been chosen: its constants, and in each run its addresses.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>

#include "base/array.h"
#include "plan/device.h"

namespace darter::cuda {

// Read-only data in device memory, shared between the plans of one model.
class Constants {
 public:
  virtual ~Constants() = default;
  // The bytes of the dense array that `make` returns. It is called only if `key` is new.
  virtual plan::Buffer get(const std::string& key, const std::function<Array()>& make) = 0;
};

// The device address of each operand in one run.
class Addresses {
 public:
  virtual ~Addresses() = default;
  // A value's first element; its strides are its placement's. A constant must have been given to use().
  virtual std::byte* of(ir::ValueId id) const = 0;
  virtual std::byte* scratch() const = 0;
};

// What a step is given when it is bound.
class Binder {
 public:
  virtual ~Binder() = default;
  virtual const plan::Layout& layout() const = 0;  // It outlives the Launcher.
  virtual Constants& constants() = 0;
  // Every other step walks its tensors from the end, and so starts with what the one before left in L2.
  virtual bool backwards() const = 0;
  // Makes Addresses::of valid for a value that is read as it is. It does nothing unless that is a constant.
  virtual void use(ir::ValueId id) = 0;
};

// Queues a step's kernels. It runs once for each new set of addresses, while the CUDA graph is captured.
using Launcher = std::function<void(const Addresses& addresses, cudaStream_t stream)>;

}  // namespace darter::cuda
