#include "profile/profile.h"

#include <algorithm>

#include "profile/inputs.h"

namespace darter::profile {
namespace {

// Work that would take less than this cannot hide the cost of starting it on any device.
constexpr double kShortestWorkMs = 0.001;
constexpr double kClockTickMs = 1e-6;
// The plan and its steps are timed in turns, so that a change in the machine's speed touches both alike.
constexpr int kTurns = 5;
constexpr int kMostRepeatsInATurn = 100;

Measured judge(const Layer& layer, double ms, const Peaks& peaks) {
  const double compute_ms = static_cast<double>(layer.cost.flops) * 1000 / peaks.flops_at(layer.precision);
  const double memory_ms = static_cast<double>(layer.cost.bytes) * 1000 / peaks.bytes_per_second;
  Measured result{std::max(ms, kClockTickMs), std::max(compute_ms, memory_ms)};
  if (result.floor_ms >= std::max(2 * peaks.step_ms, kShortestWorkMs)) {
    result.bound = compute_ms >= memory_ms ? Bound::compute : Bound::memory;
  }
  return result;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace

std::string_view name_of(Bound bound) {
  constexpr std::string_view kNames[] = {"compute", "memory", "latency"};
  return kNames[static_cast<int>(bound)];
}

Profile profile(runtime::Engine& engine, std::vector<onnx::Binding> inputs, const Limit& limit) {
  std::unique_ptr<plan::Program> program = engine.compile(inputs);
  Profile result{inspect(engine, program->schedule(), batch_of(inputs)),
                 measure_peaks(engine.context(), engine.precision())};
  randomise(inputs);
  Workload workload(engine.context(), std::move(program), inputs);

  const std::vector<Layer>& layers = result.inspection.layers;
  std::vector<double> plan_times;
  std::vector<std::vector<double>> step_times(layers.size());
  const int turns = std::min(kTurns, limit.repeats);
  const double end = now() + 2 * limit.seconds;
  for (int turn = 0; turn == 0 || (turn < turns && now() < end); ++turn) {
    const Timing whole = workload.time({limit.seconds / (2 * turns), limit.repeats / turns});
    plan_times.push_back(whole.median);
    const std::vector<double> times = workload.time_steps(std::min(whole.runs, kMostRepeatsInATurn));
    for (size_t step = 0; step < layers.size(); ++step) step_times[step].push_back(times[step]);
  }

  remeasure_arithmetic(engine.context(), result.peaks);
  result.plan_ms = median(plan_times);
  for (size_t step = 0; step < layers.size(); ++step) {
    result.steps_ms +=
        result.steps.emplace_back(judge(layers[step], median(step_times[step]), result.peaks)).ms;
  }
  return result;
}

}  // namespace darter::profile
