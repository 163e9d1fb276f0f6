// What the runtime and the pipeline see of a device. One thread at a time calls a Backend and its Programs,
// except where a comment says otherwise.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plan/schedule.h"

namespace darter::plan {

// A graph made ready to run. A back end's programs share one arena and their packed weights, and must not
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
  // The base of the arena, valid until the back end compiles another program.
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

// `pinned` is host memory that a device copies at full speed and without blocking. On a CPU both are plain.
enum class Residence : uint8_t { device, pinned };
using Buffer = std::shared_ptr<std::byte>;

class Backend {
 public:
  virtual ~Backend() = default;

  // As in "NVIDIA H100 80GB HBM3".
  virtual std::string name() const = 0;
  // The CUDA ordinal, or -1 where the device's memory is the host's.
  virtual int ordinal() const = 0;
  // The lane's cudaStream_t, or null.
  virtual void* native_stream(Lane lane) const = 0;

  // Takes a graph that has been through the passes.
  virtual std::unique_ptr<Program> compile(ir::Graph graph) = 0;

  // Aligned to kBufferAlignment. Any thread may allocate and free.
  virtual Buffer allocate(size_t bytes, Residence residence) = 0;
  // Either side may be in host or device memory.
  virtual void copy(void* to, const void* from, size_t bytes, Lane lane) = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  virtual void wait(Lane lane) = 0;

  // Runs task(0) to task(count - 1) on the host and waits. A CPU back end spreads them over its threads.
  virtual void parallel_for(int count, const std::function<void(int)>& task) = 0;
};

}  // namespace darter::plan
