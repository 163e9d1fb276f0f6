// How a family of kernels joins the back end. Nothing here touches the GPU until a Choice is bound, so that
// demands and choices can be tested on any machine.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <optional>
#include <string>

#include "base/array.h"
#include "plan/device.h"

namespace darter::cuda {

struct Target {
  int compute_capability = 90;
  int multiprocessors = 132;
  int shared_bytes_per_block = 227 << 10;  // The opt-in limit.
  int driver_version = 13000;              // As cudaDriverGetVersion gives it.
  bool hopper_kernels = true;              // Whether wgmma and TMA may be used.
  // Only variants whose name starts with this are chosen, where one fits. Tests and benchmarks set it.
  std::string forced_variant;
};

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
  // The step's place in the plan. Large kernels walk their tiles backwards on odd steps.
  virtual int step_index() const = 0;
  // Makes Addresses::of valid for a value that is read as it is. It does nothing unless that is a constant.
  virtual void use(ir::ValueId id) = 0;
};

// Queues a step's kernels. It runs once for each new set of addresses, while the CUDA graph is captured.
using Launcher = std::function<void(const Addresses& addresses, cudaStream_t stream)>;

struct Choice {
  plan::Step step;
  std::function<Launcher(Binder& binder)> bind;
};

// The back end asks the families in order, and the first that takes a node runs it.
struct Family {
  // Decided before the layout exists, so from shapes and attributes alone.
  bool (*takes)(const Target& target, const ir::Graph& graph, const ir::Node& node);
  plan::Demand (*input)(const Target& target, const ir::Graph& graph, const ir::Node& node, int index);
  plan::Demand (*output)(const Target& target, const ir::Graph& graph, const ir::Node& node, int index);
  // Nodes are offered in order. The step may take in later nodes for which `taken` is false.
  Choice (*choose)(const Target& target, const plan::Layout& layout, int node,
                   const std::vector<bool>& taken);
};

}  // namespace darter::cuda
