#include "profile/workload.h"

#include <algorithm>

#include "plan/placement.h"
#include "runtime/device.h"

namespace darter::profile {

using plan::Lane;

Setting setting_of(const runtime::Engine& engine, int64_t batch) {
  return {runtime::device_id(engine.device()), engine.device().name(), engine.precision(), batch,
          engine.device().capabilities()};
}

Workload::Workload(plan::Context& context, std::unique_ptr<plan::Program> program,
                   std::span<const onnx::Binding> inputs)
    : context_(context), program_(std::move(program)) {
  const ir::Graph& graph = schedule().layout.graph;
  for (size_t i = 0; i < inputs.size(); ++i) {
    void* address = allocate(graph.inputs[i]);
    const Array elements = inputs[i].value.dense();
    context.lanes().copy(address, elements.data(), elements.bytes(), Lane::compute);
    context.lanes().wait(Lane::compute);
    inputs_.push_back(address);
  }
  for (const ir::Port& output : graph.outputs) outputs_.push_back(allocate(output));
}

size_t Workload::bytes_of(const ir::Port& port) const {
  const ir::Graph& graph = schedule().layout.graph;
  return element_count(graph.shape(port.value)) * size_of(graph.dtype(port.value));
}

void* Workload::allocate(const ir::Port& port) {
  return buffers_
      .emplace_back(context_.device().allocate(std::max<size_t>(bytes_of(port), 1), plan::Residence::device))
      .get();
}

Timing Workload::time(const Limit& limit) {
  return time_runs(context_.lanes(), limit, [this] { run(); });
}

double Workload::time_upload() { return time_copies(schedule().layout.graph.inputs, true); }
double Workload::time_download() { return time_copies(schedule().layout.graph.outputs, false); }

double Workload::time_copies(const std::vector<ir::Port>& ports, bool upload) {
  if (context_.device().capabilities().host_memory) return 0;
  std::vector<plan::Buffer> pinned;
  pinned.reserve(ports.size());
  for (const ir::Port& port : ports) {
    pinned.push_back(
        context_.device().allocate(std::max<size_t>(bytes_of(port), 1), plan::Residence::pinned));
  }
  const auto copy_all = [&](bool to_device) {
    for (size_t i = 0; i < ports.size(); ++i) {
      std::byte* host = pinned[i].get();
      std::byte* device = plan::Memory{nullptr, inputs_, outputs_}.at(schedule().locations[ports[i].value]);
      context_.lanes().copy(to_device ? device : host, to_device ? host : device, bytes_of(ports[i]),
                            Lane::compute);
    }
  };
  copy_all(false);  // So that uploading leaves the inputs as they are.
  return time_runs(context_.lanes(), {0.05, 20}, [&] { copy_all(upload); }).median;
}

Array Workload::read(ir::ValueId id) const {
  const plan::Layout& layout = schedule().layout;
  const Shape& shape = layout.graph.shape(id);
  const Strides& strides = layout.placements[id].strides;
  if (element_count(shape) == 0) return {layout.graph.dtype(id), shape};
  const Array span(layout.graph.dtype(id), {plan::reach(shape, {id, 0, strides})});
  const plan::Memory memory{program_->arena(), inputs_, outputs_};
  context_.lanes().copy(span.data(), memory.at(schedule().locations[id]), span.bytes(), Lane::compute);
  context_.lanes().wait(Lane::compute);
  return span.view(shape, strides);
}

}  // namespace darter::profile
