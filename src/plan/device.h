// What the runtime and the pipeline see of a back end. A Device is shared by every model that runs on it, and
// any thread may call it. Each model has a Context there; one thread at a time calls that and its Programs.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/integer.h"
#include "plan/schedule.h"

namespace darter::plan {

// A graph made ready to run. A context's programs share one arena and their packed weights, and must not
// outlive it. Addresses are in the device's memory, of dense tensors aligned to 64 bytes on a GPU, and to
// their element on a CPU.
class Program {
 public:
  virtual ~Program() = default;
  virtual const Schedule& schedule() const = 0;

  // Queues the whole plan on the compute lane. With addresses that it has seen before it allocates nothing.
  virtual void run(std::span<const void* const> inputs, std::span<void* const> outputs) = 0;

  // Queues one step, for tools that look at the values in between.
  virtual void run_step(int step, std::span<const void* const> inputs, std::span<void* const> outputs) = 0;
  // The base of the arena, valid until the context compiles another program.
  virtual std::byte* arena() const = 0;

  // Runs the plan `repeats` times and gives each step's median milliseconds, with no overlap between steps.
  virtual std::vector<double> time_steps(std::span<const void* const> inputs, std::span<void* const> outputs,
                                         int repeats) = 0;
};

// Queues that run side by side on a GPU. On a CPU, queued work is done before the call returns.
enum class Lane : uint8_t { upload, compute, download };

// A point in a lane. Any thread may wait for it.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record(Lane lane) = 0;
  // Holds back what is queued on `lane` from now on until the recorded point is reached.
  virtual void block(Lane lane) = 0;
  virtual void wait() = 0;
  // Between two points that have been reached, by the device's clock.
  virtual double milliseconds_since(const Event& start) const = 0;
};

struct NonFinite {
  uint32_t infinities = 0, nans = 0;
};

// One queue for each Lane. A device has a few such sets, so models may share one. Any thread may call it.
class Lanes {
 public:
  virtual ~Lanes() = default;

  // Either side may be in host or device memory.
  virtual void copy(void* to, const void* from, size_t bytes, Lane lane) = 0;
  // Calls `queue` with the lane's native stream while the device is current, to launch kernels of its own.
  virtual void launch(Lane lane, const std::function<void(void* stream)>& queue) = 0;
  // Adds those among a program's output to `counts`, which is in pinned memory. Only a device with narrow
  // activations can overflow, and needs to.
  virtual void count_non_finite(const void* /*output*/, DType /*dtype*/, int64_t /*elements*/,
                                NonFinite* /*counts*/, Lane /*lane*/) {}
  virtual std::unique_ptr<Event> make_event() = 0;
  virtual void wait(Lane lane) = 0;
  // The lane's cudaStream_t, or null.
  virtual void* native_stream(Lane lane) const = 0;
};

// On a CPU all three are plain memory.
enum class Residence : uint8_t {
  device,    // Freed once the work that the lanes hold is done. Nobody waits for that.
  exported,  // For the user, whose own streams may still be reading it. Freeing waits for the whole device.
  pinned,    // Host memory that a device copies at full speed and without blocking.
};
using Buffer = std::shared_ptr<std::byte>;

struct Capabilities {
  // Present if the device runs CUDA kernels, and can hand its streams to NVDEC.
  std::optional<int> cuda_ordinal;
  // The device works in the host's memory, so nothing needs uploading or downloading.
  bool host_memory = false;
  // Activations are stored in the precision's own type. Otherwise they are always f32.
  bool narrow_activations = false;
  // A program's first run loads its kernels, and is much slower than the rest.
  bool slow_first_run = false;
  // Other programs take the device's time away at random, so the best of several timings is the true one.
  bool time_shared = false;
  Precision default_precision = Precision::f32;
  Precision fastest_precision = Precision::f32;
  int default_batch = 1;  // Of frames.
  // In bytes, of a program's inputs and outputs. They are also aligned to their element.
  size_t alignment = 1;
};

class Context;

// Held through a shared_ptr, by its contexts among others. Its buffers may outlive it.
class Device {
 public:
  virtual ~Device() = default;

  // As in "NVIDIA H100 80GB HBM3".
  virtual std::string name() const = 0;
  virtual const Capabilities& capabilities() const = 0;
  virtual std::unique_ptr<Context> make_context() = 0;

  // Aligned to kBufferAlignment.
  virtual Buffer allocate(size_t bytes, Residence residence) = 0;
  // Runs task(0) to task(count - 1) on the host and waits. A CPU spreads them over its threads.
  virtual void parallel_for(int count, const std::function<void(int)>& task) = 0;
};

// One model's packed weights and arena.
class Context {
 public:
  virtual ~Context() = default;

  virtual Device& device() const = 0;
  // Those on which its programs run.
  virtual Lanes& lanes() const = 0;
  virtual ir::IntegerLayers integer_layers() const { return {}; }
  // Given one model with layers in 8 bits and without any, as compile() would take them.
  virtual bool integers_pay(const ir::Graph& /*with*/, const ir::Graph& /*without*/) const { return true; }
  // Takes a graph that has been through the passes.
  virtual std::unique_ptr<Program> compile(ir::Graph graph) = 0;
};

}  // namespace darter::plan
