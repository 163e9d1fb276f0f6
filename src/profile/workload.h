#pragma once

#include <memory>
#include <string>
#include <vector>

#include "profile/timing.h"
#include "runtime/engine.h"

namespace darter::profile {

// What every report opens with.
struct Setting {
  std::string device, device_name;
  Precision precision = Precision::f32;
  int64_t batch = 1;
  plan::Capabilities capabilities;
};

Setting setting_of(const runtime::Engine& engine, int64_t batch);

// A program with its inputs and outputs in the device's memory.
class Workload {
 public:
  Workload(plan::Context& context, std::unique_ptr<plan::Program> program,
           std::span<const onnx::Binding> inputs);

  const plan::Schedule& schedule() const { return program_->schedule(); }

  // These two only queue their work.
  void run() { program_->run(inputs_, outputs_); }
  void run_step(int step) { program_->run_step(step, inputs_, outputs_); }

  Timing time(const Limit& limit);
  std::vector<double> time_steps(int repeats) { return program_->time_steps(inputs_, outputs_, repeats); }
  // The milliseconds that all inputs take from pinned memory, and all outputs back to it.
  double time_upload();
  double time_download();

  // A value's elements once the work so far is done. It must have a place in memory.
  Array read(ir::ValueId id) const;

 private:
  size_t bytes_of(const ir::Port& port) const;
  void* allocate(const ir::Port& port);
  double time_copies(const std::vector<ir::Port>& ports, bool upload);

  plan::Context& context_;
  std::unique_ptr<plan::Program> program_;
  std::vector<plan::Buffer> buffers_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace darter::profile
