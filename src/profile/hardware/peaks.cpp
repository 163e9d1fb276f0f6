#include "profile/hardware/peaks.h"

#include <algorithm>

#include "base/cores.h"
#include "profile/hardware/kernels.h"
#include "profile/workload.h"

namespace darter::profile {
namespace {

using plan::Lane;
using plan::Residence;

constexpr Limit kBrief{0.1};
constexpr int kCpuTasks = 256;
constexpr size_t kBeyondCaches = 256 << 20;
constexpr size_t kTransferBytes = 64 << 20;

// `amount` a second. Other programs can only slow a CPU down, so its best run counts. A GPU's first runs
// borrow power that it cannot keep up, so its median does.
double rate(plan::Context& context, double amount, const std::function<void()>& queue) {
  const Timing timing = time_runs(context.lanes(), kBrief, queue);
  return amount * 1000 / (context.device().capabilities().time_shared ? timing.least : timing.median);
}

void measure_arithmetic(plan::Context& context, Precision precision, Peaks& peaks) {
  if (peaks.flops.contains(precision)) return;
#ifdef DARTER_WITH_CUDA
  if (const std::optional<int> ordinal = context.device().capabilities().cuda_ordinal) {
    const plan::Buffer sink = context.device().allocate(sizeof(float), Residence::device);
    const auto queue = [&] {
      double flops = 0;
      context.lanes().launch(Lane::compute, [&](void* stream) {
        flops = queue_gpu_products(precision, *ordinal, stream, reinterpret_cast<float*>(sink.get()));
      });
      return flops;
    };
    peaks.flops[precision] = rate(context, queue(), queue);
    return;
  }
#endif
  const double flops = run_cpu_products(precision);
  if (flops == 0) return;
  // About half a millisecond, which is short enough to slip in between other programs.
  const int tasks = 16 * usable_cores();
  peaks.flops[precision] = rate(context, flops * tasks, [&] {
    context.device().parallel_for(tasks, [&](int /*task*/) { run_cpu_products(precision); });
  });
}

double copy_rate(plan::Context& context, std::byte* to, const std::byte* from, size_t bytes) {
  return rate(context, static_cast<double>(bytes),
              [&] { context.lanes().copy(to, from, bytes, Lane::compute); });
}

double measure_memory(plan::Context& context) {
  const plan::Buffer memory = context.device().allocate(kBeyondCaches, Residence::device);
  if (!context.device().capabilities().host_memory) {
    return 2 * copy_rate(context, context.device().allocate(kBeyondCaches, Residence::device).get(),
                         memory.get(), kBeyondCaches);
  }
  constexpr size_t kPart = kBeyondCaches / kCpuTasks;
  context.device().parallel_for(kCpuTasks,
                                [&](int task) { std::memset(memory.get() + task * kPart, 1, kPart); });
  return rate(context, 2.0 * kBeyondCaches, [&] {
    context.device().parallel_for(kCpuTasks,
                                  [&](int task) { stream_through(memory.get() + task * kPart, kPart); });
  });
}

double measure_step(plan::Context& context) {
  const onnx::Binding input{{4}, Array::full(DType::f32, {4}, 1)};
  ir::Graph graph;
  const ir::ValueId x = graph.add_input({DType::f32, input.shape}, "x");
  graph.outputs.push_back({"y", graph.add_node(ir::Map{{{ir::Fn::neg}}}, {x}).outputs[0]});
  return Workload(context, context.compile(std::move(graph)), {&input, 1}).time_steps(50)[0];
}

Peaks::Transfers measure_transfers(plan::Context& context) {
  const plan::Buffer device = context.device().allocate(kTransferBytes, Residence::device);
  const plan::Buffer pinned = context.device().allocate(kTransferBytes, Residence::pinned);
  std::vector<std::byte> pageable(kTransferBytes);
  return {copy_rate(context, device.get(), pinned.get(), kTransferBytes),
          copy_rate(context, pinned.get(), device.get(), kTransferBytes),
          copy_rate(context, device.get(), pageable.data(), kTransferBytes),
          copy_rate(context, pageable.data(), device.get(), kTransferBytes)};
}

}  // namespace

Peaks measure_peaks(plan::Context& context, Precision precision) {
  Peaks peaks;
  for (const Precision each :
       {Precision::f32, context.device().capabilities().fastest_precision, precision}) {
    measure_arithmetic(context, each, peaks);
  }
  peaks.bytes_per_second = measure_memory(context);
  peaks.step_ms = measure_step(context);
  return peaks;
}

Peaks measure_all_peaks(plan::Context& context) {
  Peaks peaks = measure_peaks(context, Precision::tf32);
  measure_arithmetic(context, Precision::bf16, peaks);
  if (!context.device().capabilities().host_memory) peaks.transfers = measure_transfers(context);
  return peaks;
}

void remeasure_arithmetic(plan::Context& context, Peaks& peaks) {
  if (!context.device().capabilities().time_shared) return;
  Peaks later;
  for (auto& [precision, flops] : peaks.flops) {
    measure_arithmetic(context, precision, later);
    flops = std::max(flops, later.flops.at(precision));
  }
}

}  // namespace darter::profile
