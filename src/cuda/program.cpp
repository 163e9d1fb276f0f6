#include "cuda/program.h"

#include <algorithm>
#include <cstdlib>

#include "base/format.h"
#include "cuda/branches.h"
#include "cuda/error.h"
#include "cuda/graph_cache.h"
#include "cuda/timestamp.h"
#include "plan/nvtx.h"

namespace darter::cuda {
namespace {

// Binds the steps in their order, and keeps the constants that kernels read as they are.
class StepBinder final : public Binder {
 public:
  StepBinder(const plan::Layout& layout, Constants& store)
      : layout_(layout), store_(store), buffers_(layout.graph.values.size()) {}

  const plan::Layout& layout() const override { return layout_; }
  Constants& constants() override { return store_; }
  bool backwards() const override { return step_index_ % 2 != 0; }
  void next_step() { ++step_index_; }
  std::byte* address(ir::ValueId id) const { return buffers_[id].get(); }

  // Uploads the span of storage that the view reaches, so that it keeps its strides and its alignment.
  void use(ir::ValueId id) override {
    const Array& array = layout_.graph.constant(id);
    if (!array || buffers_[id] || array.size() == 0) return;
    int64_t before = 0;
    int64_t span = 1;
    for (size_t axis = 0; axis < array.shape().size(); ++axis) {
      const int64_t reach = (array.shape()[axis] - 1) * array.strides()[axis];
      before -= std::min<int64_t>(reach, 0);
      span += std::abs(reach);
    }
    const Array storage = array.view({span}, {1}, -before);
    std::string key = "plain";
    storage.append_key(key);
    const plan::Buffer buffer = store_.get(key, [&] { return Array(storage); });
    buffers_[id] = {buffer, buffer.get() + before * size_of(array.dtype())};
  }

 private:
  const plan::Layout& layout_;
  Constants& store_;
  int step_index_ = 0;
  std::vector<plan::Buffer> buffers_;  // By value.
};

class StepAddresses final : public Addresses {
 public:
  StepAddresses(const plan::Schedule& schedule, const StepBinder& binder, const plan::Memory& memory,
                int step)
      : schedule_(schedule), binder_(binder), memory_(memory), step_(step) {}

  std::byte* of(ir::ValueId id) const override {
    return schedule_.layout.graph.constant(id) ? binder_.address(id) : memory_.at(schedule_.locations[id]);
  }
  std::byte* scratch() const override { return memory_.at(schedule_.scratch[step_]); }

 private:
  const plan::Schedule& schedule_;
  const StepBinder& binder_;
  const plan::Memory& memory_;
  int step_;
};

double median(std::vector<double>& samples) {
  const auto middle = samples.begin() + static_cast<std::ptrdiff_t>(samples.size() / 2);
  std::nth_element(samples.begin(), middle, samples.end());
  return *middle;
}

class CudaProgram final : public plan::Program {
 public:
  CudaProgram(Workspace& workspace, ChosenPlan chosen)
      : workspace_(workspace),
        layout_(std::move(chosen.layout)),
        schedule_(std::move(chosen.schedule)),
        strands_(std::move(chosen.strands)),
        binder_(*layout_, workspace.constants) {
    for (const auto& bind : chosen.binds) {
      launchers_.push_back(bind(binder_));
      binder_.next_step();
    }
    workspace.constants.settle();
  }

  CudaProgram(const CudaProgram&) = delete;
  CudaProgram& operator=(const CudaProgram&) = delete;
  ~CudaProgram() override {
    const Gpu::Current current(workspace_.lanes->gpu());
    graphs_ = {};
  }

  const plan::Schedule& schedule() const override { return schedule_; }
  std::byte* arena() const override { return workspace_.arena.reserve(schedule_.arena_bytes); }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs) override {
    if (launchers_.empty()) return;
    const plan::NvtxRange range("darter: plan");
    const Gpu::Current current(workspace_.lanes->gpu());
    const plan::Memory memory{arena(), inputs, outputs};
    addresses_.assign(inputs.begin(), inputs.end());
    addresses_.insert(addresses_.end(), outputs.begin(), outputs.end());
    addresses_.push_back(memory.arena);
    launch_graph(graphs_.get(addresses_, workspace_.capture.get(), [this, &memory] {
      capture_strands(strands_, workspace_.capture.get(),
                      [&](int step, cudaStream_t stream) { enqueue(step, memory, stream); });
    }));
  }

  void run_step(int step, std::span<const void* const> inputs, std::span<void* const> outputs) override {
    const Gpu::Current current(workspace_.lanes->gpu());
    enqueue(step, {arena(), inputs, outputs}, workspace_.lanes->stream(plan::Lane::compute));
  }

  // The device stamps its own clock between the steps of one graph. Two stamps in a row at the end measure
  // what a stamp and its launch add.
  std::vector<double> time_steps(std::span<const void* const> inputs, std::span<void* const> outputs,
                                 int repeats) override {
    const Gpu::Current current(workspace_.lanes->gpu());
    const plan::Memory memory{arena(), inputs, outputs};
    const int intervals = step_count() + 1;
    std::vector<uint64_t> stamps(intervals + 1);
    const size_t bytes = stamps.size() * sizeof(uint64_t);
    const plan::Buffer device_stamps = workspace_.pools.allocate(bytes, plan::Residence::device);
    cudaStream_t capture = workspace_.capture.get();
    const Executable graph = make_executable(capture, [&] {
      for (int i = 0; i <= intervals; ++i) {
        write_timestamp(reinterpret_cast<uint64_t*>(device_stamps.get()) + i, capture);
        if (i < step_count()) enqueue(i, memory, capture);
      }
    });

    cudaStream_t compute = workspace_.lanes->stream(plan::Lane::compute);
    std::vector<std::vector<double>> nanoseconds(intervals);
    launch_graph(graph.get());
    for (int repeat = 0; repeat < std::max(repeats, 1); ++repeat) {
      launch_graph(graph.get());
      check(cudaMemcpyAsync(stamps.data(), device_stamps.get(), bytes, cudaMemcpyDeviceToHost, compute),
            "read the timestamps");
      check(cudaStreamSynchronize(compute), "run the model");
      for (int i = 0; i < intervals; ++i)
        nanoseconds[i].push_back(static_cast<double>(stamps[i + 1] - stamps[i]));
    }
    const double overhead = median(nanoseconds.back());
    std::vector<double> milliseconds(step_count());
    for (int step = 0; step < step_count(); ++step) {
      milliseconds[step] = std::max(median(nanoseconds[step]) - overhead, 1.0) * 1e-6;
    }
    return milliseconds;
  }

 private:
  int step_count() const { return static_cast<int>(launchers_.size()); }

  void launch_graph(cudaGraphExec_t graph) const {
    check(cudaGraphLaunch(graph, workspace_.lanes->stream(plan::Lane::compute)), "launch the model's graph");
  }

  void enqueue(int step, const plan::Memory& memory, cudaStream_t stream) const {
    const std::string label = plan::label_of(schedule_, step);
    const plan::NvtxRange range(label.c_str());
    try {
      launchers_[step](StepAddresses(schedule_, binder_, memory, step), stream);
    } catch (const Error& error) {
      fail("{}: {}", label, error.what());
    }
  }

  Workspace& workspace_;
  std::unique_ptr<const plan::Layout> layout_;
  plan::Schedule schedule_;
  plan::Strands strands_;
  StepBinder binder_;
  std::vector<Launcher> launchers_;
  GraphCache graphs_;
  std::vector<const void*> addresses_;  // A member only so that a run allocates nothing.
};

}  // namespace

std::unique_ptr<plan::Program> make_program(Workspace& workspace, ChosenPlan chosen) {
  return std::make_unique<CudaProgram>(workspace, std::move(chosen));
}

}  // namespace darter::cuda
