#include "cpu/backend.h"

#include <chrono>
#include <cstring>
#include <new>

#include "base/format.h"
#include "cpu/steps.h"
#include "cpu/thread_pool.h"
#include "plan/range.h"

namespace darter::cpu {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostThreads = 1024;

double milliseconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double, std::milli>(end - start).count();
}

// Work is done by the time that it is queued, so there is never anything to wait for.
class Event : public plan::Event {
 public:
  void record(plan::Lane /*lane*/) override { time_ = Clock::now(); }
  void block(plan::Lane /*lane*/) override {}
  void wait() override {}
  double milliseconds_since(const plan::Event& start) const override {
    return milliseconds_between(static_cast<const Event&>(start).time_, time_);
  }

 private:
  Clock::time_point time_;
};

// Memory that only grows, and keeps nothing when it does.
struct Region {
  std::shared_ptr<std::byte> data;
  size_t bytes = 0;

  void reserve(size_t needed) {
    if (data && needed <= bytes) return;
    data = allocate_pages(needed);
    bytes = needed;
  }
};

// What a back end's programs share.
struct Resources {
  ThreadPool pool;
  Machine machine;
  Region arena;
  // In equal parts for the threads. Unlike a place in the arena, a thread's part stays in that thread's
  // cache.
  Region scratch;
};

class Program : public plan::Program {
 public:
  Program(Resources& resources, plan::Schedule schedule, std::vector<Operation> operations)
      : resources_(resources),
        schedule_(std::move(schedule)),
        operations_(std::move(operations)),
        addresses_(schedule_.locations.size()) {
    for (int step = 0; step < operations_.size(); ++step) labels_.push_back(plan::label_of(schedule_, step));
  }

  const plan::Schedule& schedule() const override { return schedule_; }
  std::byte* arena() const override { return resources_.arena.data.get(); }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs) override {
    const ThreadPool::PinnedCaller pinned(resources_.pool);
    bind(inputs, outputs);
    for (size_t step = 0; step < operations_.size(); ++step) execute(step);
  }

  void run_step(int step, std::span<const void* const> inputs, std::span<void* const> outputs) override {
    bind(inputs, outputs);
    execute(step);
  }

  std::vector<double> time_steps(std::span<const void* const> inputs, std::span<void* const> outputs,
                                 int repeats) override {
    const ThreadPool::PinnedCaller pinned(resources_.pool);
    bind(inputs, outputs);
    std::vector<std::vector<double>> times(operations_.size());
    for (int repeat = 0; repeat < std::max(repeats, 1); ++repeat) {
      for (size_t step = 0; step < operations_.size(); ++step) {
        const Clock::time_point start = Clock::now();
        execute(step);
        times[step].push_back(milliseconds_between(start, Clock::now()));
      }
    }
    std::vector<double> medians;
    for (std::vector<double>& samples : times) {
      std::sort(samples.begin(), samples.end());
      medians.push_back(samples[samples.size() / 2]);
    }
    return medians;
  }

 private:
  void bind(std::span<const void* const> inputs, std::span<void* const> outputs) {
    const plan::Memory memory{arena(), inputs, outputs};
    for (int id = 0; id < addresses_.size(); ++id) {
      const Array& constant = schedule_.layout.graph.constant(id);
      addresses_[id] = constant ? constant.data() : memory.at(schedule_.locations[id]);
    }
  }

  void execute(size_t step) {
    const plan::Range range(labels_[step].c_str());
    const Operation& operation = operations_[step];
    std::byte* scratch = resources_.scratch.data.get();
    const size_t pitch = resources_.scratch.bytes / resources_.pool.threads();
    resources_.pool.run(operation.tasks, [&](int64_t task, int thread) {
      auto* own = reinterpret_cast<float*>(scratch + thread * pitch);
      operation.run({resources_.machine.kernels, addresses_.data(), own}, task);
    });
    if (operation.finish) operation.finish({resources_.machine.kernels, addresses_.data(), nullptr});
  }

  Resources& resources_;
  plan::Schedule schedule_;
  std::vector<Operation> operations_;  // By step.
  std::vector<std::string> labels_;    // By step.
  std::vector<std::byte*> addresses_;  // By value.
};

class Backend : public plan::Backend {
 public:
  Backend(int threads, bool pin) : resources_{ThreadPool(threads, pin), describe_machine()} {}

  std::string name() const override {
    const int threads = resources_.pool.threads();
    return text("{} ({}, {} thread{})", resources_.machine.name, resources_.machine.kernels.name, threads,
                threads == 1 ? "" : "s");
  }
  int ordinal() const override { return -1; }
  void* native_stream(plan::Lane /*lane*/) const override { return nullptr; }

  std::unique_ptr<plan::Program> compile(ir::Graph graph) override {
    plan::Layout layout = lay_out_for(resources_.machine, std::move(graph));
    const int threads = resources_.pool.threads();
    Context context{resources_.machine, layout, resources_.pool, threads, packed_, slabs_};
    context.workspaces.resize(threads);

    std::vector<plan::Step> steps;
    int64_t scratch_floats = 0;
    std::vector<Operation> operations;
    for (PreparedStep& step : prepare_steps(context)) {
      steps.push_back({std::move(step.nodes), step.operation.kernel});
      scratch_floats = std::max(scratch_floats, step.operation.scratch_floats);
      operations.push_back(std::move(step.operation));
    }
    packed_.sweep();

    plan::Schedule schedule = plan::schedule(std::move(layout), std::move(steps));
    resources_.arena.reserve(schedule.arena_bytes);
    // Whole pages, since a core prefetches up to the end of one.
    resources_.scratch.reserve(round_up(scratch_floats * sizeof(float), 4096) * threads);
    return std::make_unique<Program>(resources_, std::move(schedule), std::move(operations));
  }

  plan::Buffer allocate(size_t bytes, plan::Residence /*residence*/) override {
    static constexpr std::align_val_t kAlignment{plan::kBufferAlignment};
    return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
            [](std::byte* data) { operator delete(data, kAlignment); }};
  }
  void copy(void* to, const void* from, size_t bytes, plan::Lane /*lane*/) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  std::unique_ptr<plan::Event> make_event() override { return std::make_unique<Event>(); }
  void wait(plan::Lane /*lane*/) override {}

  void parallel_for(int count, const std::function<void(int)>& task) override {
    resources_.pool.run(count, [&](int64_t index, int /*thread*/) { task(static_cast<int>(index)); });
  }

 private:
  Resources resources_;
  Memo packed_;
  Slabs slabs_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(const Options& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail("{} threads were asked for; give 1 to {}, or 0 for every core", options.threads, kMostThreads);
  }
  return std::make_unique<Backend>(options.threads > 0 ? options.threads : usable_cores(),
                                   options.pin_threads);
}

bool has_bf16() { return describe_machine().kernels.multiply_bf16 != nullptr; }

}  // namespace darter::cpu
