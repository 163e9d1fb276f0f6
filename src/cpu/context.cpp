#include "cpu/context.h"

#include <chrono>

#include "base/pages.h"
#include "cpu/steps.h"
#include "ir/cost.h"
#include "plan/nvtx.h"

namespace darter::cpu {
namespace {

using Clock = std::chrono::steady_clock;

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

// What a context's programs share.
struct Resources : DeviceParts {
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
    Teams::Turn turn(resources_.teams);
    const ThreadPool::PinnedCaller pinned(turn.pool());
    bind(inputs, outputs);
    for (size_t step = 0; step < operations_.size(); ++step) {
      turn.give_way();
      execute(step, turn.pool());
    }
  }

  void run_step(int step, std::span<const void* const> inputs, std::span<void* const> outputs) override {
    bind(inputs, outputs);
    execute(step, Teams::Turn(resources_.teams).pool());
  }

  std::vector<double> time_steps(std::span<const void* const> inputs, std::span<void* const> outputs,
                                 int repeats) override {
    Teams::Turn turn(resources_.teams);
    const ThreadPool::PinnedCaller pinned(turn.pool());
    bind(inputs, outputs);
    std::vector<std::vector<double>> times(operations_.size());
    for (int repeat = 0; repeat < std::max(repeats, 1); ++repeat) {
      for (size_t step = 0; step < operations_.size(); ++step) {
        turn.give_way();
        const Clock::time_point start = Clock::now();
        execute(step, turn.pool());
        times[step].push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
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

  void execute(size_t step, ThreadPool& pool) {
    const plan::NvtxRange range(labels_[step].c_str());
    const Operation& operation = operations_[step];
    std::byte* scratch = resources_.scratch.data.get();
    const size_t pitch = resources_.scratch.bytes / pool.threads();
    pool.run(operation.tasks, [&](int64_t task, int thread) {
      auto* own = reinterpret_cast<float*>(scratch + thread * pitch);
      operation.run({resources_.machine.kernels, addresses_.data(), own, pool}, task);
    });
    if (operation.finish) operation.finish({resources_.machine.kernels, addresses_.data(), nullptr, pool});
  }

  Resources& resources_;
  plan::Schedule schedule_;
  std::vector<Operation> operations_;  // By step.
  std::vector<std::string> labels_;    // By step.
  std::vector<std::byte*> addresses_;  // By value.
};

class Context : public plan::Context {
 public:
  explicit Context(DeviceParts parts) : resources_{std::move(parts)} {}

  plan::Device& device() const override { return *resources_.device; }
  plan::Lanes& lanes() const override { return resources_.lanes; }

  ir::IntegerLayers integer_layers() const override {
    const Kernels& kernels = resources_.machine.kernels;
    // NEON's kernel for pairs is no faster than its floats.
    return {.any = std::string_view(kernels.name) != "neon",
            .channel_multiple = 4,
            .least_dynamic_intensity = 48,
            .first_layers = true,
            .picks = true};
  }

  // Only floats can merge parallel branches, which may save more products than 8 bits do.
  bool integers_pay(const ir::Graph& with, const ir::Graph& without) const override {
    const Kernels& kernels = resources_.machine.kernels;
    const double integer_share = kernels.has_matrices ? 0.25 : kernels.quads >= Quads::exact ? 0.4 : 0.65;
    const auto work_of = [&](const ir::Graph& graph) {
      double work = 0;
      for (const ir::Node& node : graph.nodes)
        work += static_cast<double>(ir::cost_of(graph, node).macs) *
                (node.is_conv_in_8_bits() ? integer_share : 1);
      return work;
    };
    return work_of(with) <= work_of(without);
  }

  std::unique_ptr<plan::Program> compile(ir::Graph graph) override {
    plan::Layout layout = lay_out_for(resources_.machine, std::move(graph));
    const int threads = resources_.teams.threads();
    Preparation preparation{resources_.machine, layout, resources_.teams, threads, packed_, slabs_};
    preparation.workspaces.resize(threads);

    std::vector<plan::Step> steps;
    int64_t scratch_floats = 0;
    std::vector<Operation> operations;
    for (PreparedStep& step : prepare_steps(preparation)) {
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

 private:
  Resources resources_;
  Memo packed_;
  Slabs slabs_;
};

}  // namespace

std::unique_ptr<plan::Context> make_context(DeviceParts parts) {
  return std::make_unique<Context>(std::move(parts));
}

}  // namespace darter::cpu
