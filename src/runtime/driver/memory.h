// The tensors that pass between the steps of a driven model, and the memory that holds them.
#pragma once

#include <mutex>

#include "onnx/file/file.h"
#include "plan/device.h"

namespace darter::runtime {

// Memory on a device that the host cannot read. It is downloaded as a whole, and only once.
struct Remote {
  Remote(const std::byte* first, size_t size) : base(first), bytes(size) {}

  const std::byte* const base;
  const size_t bytes;
  std::mutex mutex;
  Array copy;
};

struct Patchwork;

struct Value {
  Array array;                     // Empty for an operand that is left out.
  std::shared_ptr<Remote> remote;  // Set if the array's addresses are the device's.
  // The memory holds this many rows, and those beyond the array's own are harmless to compute with.
  int64_t rows_held = 0;
  bool exclusive = false;  // Nothing outside the run holds this memory, so the caller may be given it.
  onnx::Element element = onnx::Element::undefined;
  std::shared_ptr<const std::vector<Value>> items;  // Of a sequence.
  std::shared_ptr<const Patchwork> patchwork;       // If set, the array only tells the type and the shape.
};

// The axes from the outermost in memory to the innermost, or none if that is their own order.
// Nothing if the elements are not dense in any order.
std::optional<std::vector<int>> storage_order(const Array& array);
Array transposed(const Array& array, const std::vector<int>& perm);

// Everything is queued on the compute lane, so memory may be used again as soon as nothing refers to it.
class Memory {
 public:
  explicit Memory(plan::Context& context) : device_(context.device()), lanes_(context.lanes()) {}

  // Dense tensors in the device's memory. The small ones lie together, to be downloaded together.
  std::vector<Value> allocate(std::span<const ir::Type> types);
  Value borrow(const Array& array, bool on_device) const;
  void copy(void* to, const void* from, size_t bytes) const;
  bool is_on_device(const Value& value) const;
  // Any thread may call it.
  Array on_host(const Value& value);
  // On the host, for what may become an output.
  Array for_result(const ir::Type& type);
  // With operands on the device, large results are likely to go there too.
  void begin_run(bool operands_on_device) { pins_results_ = operands_on_device; }
  // Frees what several runs in a row have not used.
  void end_run();

 private:
  struct Block {
    plan::Buffer buffer;
    size_t bytes = 0;
    plan::Residence residence;
    int idle_runs = 0;
  };

  plan::Buffer take(size_t bytes, plan::Residence residence);

  plan::Device& device_;
  plan::Lanes& lanes_;
  bool pins_results_ = false;
  std::mutex mutex_;
  // A run asks for the same sizes as the last, and so its programs see the same addresses.
  std::vector<Block> blocks_;
};

}  // namespace darter::runtime
