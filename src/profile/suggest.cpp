// Each rule estimates its gain from the steps' times and the roofline alone.
#include <algorithm>

#include "base/format.h"
#include "profile/profile.h"

namespace darter::profile {
namespace {

constexpr size_t kMostSuggestions = 5;
constexpr double kLeastGain = 0.01;      // Of the plan's time.
constexpr double kReachableShare = 0.8;  // Of the roofline: what a well-tuned kernel attains.
constexpr int kBatchFactor = 8;

// The gains of some steps, and the step that gains most.
struct Tally {
  double gain_ms = 0, largest_ms = 0;
  int steps = 0;
  std::string largest;

  void add(const Layer& layer, double gain) {
    if (gain <= 0) return;
    ++steps;
    gain_ms += gain;
    if (gain <= largest_ms) return;
    largest_ms = gain;
    largest = layer.name;
  }
  std::string counted() const { return text("{} step{}", steps, steps == 1 ? "" : "s"); }
};

Suggestion larger_batch(const Profile& profile) {
  Tally tally;
  for (size_t i = 0; i < profile.steps.size(); ++i) {
    const Measured& step = profile.steps[i];
    if (step.bound != Bound::latency) continue;
    const double shared_ms = std::max(step.ms / kBatchFactor, step.floor_ms / kReachableShare);
    tally.add(profile.inspection.layers[i], step.ms - shared_ms);
  }
  const std::vector<onnx::Signature>& inputs = profile.inspection.header.inputs;
  const bool fixed = !inputs.empty() && !inputs[0].shape.empty() && inputs[0].shape[0] >= 0;
  return {text("{} batches of {}, to share the fixed cost of {} bound by latency",
               fixed ? "Export the model with a dynamic batch dimension and run" : "Run",
               profile.inspection.setting.batch * kBatchFactor, tally.counted()),
          tally.gain_ms};
}

Suggestion narrower_precision(const Profile& profile) {
  const plan::Capabilities& device = profile.inspection.setting.capabilities;
  const Precision narrow = device.fastest_precision;
  const Precision current = profile.inspection.setting.precision;
  if (current == narrow || current == Precision::bf16) return {};
  Tally tally;
  for (size_t i = 0; i < profile.steps.size(); ++i) {
    const Layer& layer = profile.inspection.layers[i];
    const Measured& step = profile.steps[i];
    if (step.bound == Bound::latency) continue;
    // The step is taken to keep its share of a roof that moves. Only a GPU halves its traffic too.
    const double peak = profile.peaks.flops_at(layer.cost.macs > 0 ? narrow : Precision::f32);
    const double bytes = static_cast<double>(layer.cost.bytes) / (device.narrow_activations ? 2 : 1);
    const double floor_ms =
        1000 * std::max(static_cast<double>(layer.cost.flops) / peak, bytes / profile.peaks.bytes_per_second);
    tally.add(layer, step.ms - floor_ms / step.share());
  }
  return {text("Use --precision {}, if `darter check` passes with it", darter::name_of(narrow)),
          tally.gain_ms};
}

Suggestion fewer_passes(const Profile& profile) {
  Tally tally;
  for (size_t i = 0; i < profile.steps.size() && profile.steps.size() > 1; ++i) {
    const Layer& layer = profile.inspection.layers[i];
    if (layer.op == "Copy" || layer.op == "Map") tally.add(layer, profile.steps[i].ms);
  }
  return {text("Fuse or remove {} of copying and element-wise work, above all '{}'; `darter inspect` lists "
               "near misses",
               tally.counted(), tally.largest),
          tally.gain_ms};
}

void add_slow_kernels(const Profile& profile, std::vector<Suggestion>& suggestions) {
  std::map<std::string, Tally> by_kernel;
  for (size_t i = 0; i < profile.steps.size(); ++i) {
    const Layer& layer = profile.inspection.layers[i];
    const Measured& step = profile.steps[i];
    if (step.bound != Bound::latency)
      by_kernel[layer.kernel].add(layer, step.ms - step.floor_ms / kReachableShare);
  }
  for (const auto& [kernel, tally] : by_kernel) {
    suggestions.push_back({text("Bring {} on {} to {:.0f}% of the roofline, above all '{}'", tally.counted(),
                                kernel, kReachableShare * 100, tally.largest),
                           tally.gain_ms});
  }
}

// Stages overlap, so speeding up the slowest gains no more than its lead over the next.
Suggestion slowest_stage(const PipelineTimes& pipeline, int64_t batch) {
  std::vector<PipelineTimes::Stage> stages = pipeline.stages;
  std::sort(stages.begin(), stages.end(),
            [](const auto& a, const auto& b) { return a.ms_per_frame > b.ms_per_frame; });
  if (stages.size() < 2 || stages[0].name == "infer") return {};
  return {text("Speed up {}, which sets the pipeline's pace: {}smaller frames, or fewer with --fps",
               stages[0].name, stages[0].name == "decode" ? "several sources at once, " : ""),
          (stages[0].ms_per_frame - stages[1].ms_per_frame) * static_cast<double>(batch)};
}

}  // namespace

std::vector<Suggestion> suggest(const Profile& profile, bool for_developers) {
  std::vector<Suggestion> suggestions{larger_batch(profile), narrower_precision(profile)};
  if (for_developers) {
    suggestions.push_back(fewer_passes(profile));
    add_slow_kernels(profile, suggestions);
  }
  // Steps that overlap in the plan give back less than their own times.
  const double overlap = profile.steps_ms > profile.plan_ms ? profile.plan_ms / profile.steps_ms : 1;
  for (Suggestion& suggestion : suggestions) suggestion.gain_ms *= overlap;
  if (profile.pipeline)
    suggestions.push_back(slowest_stage(*profile.pipeline, profile.inspection.setting.batch));

  std::erase_if(suggestions,
                [&](const Suggestion& each) { return each.gain_ms <= kLeastGain * profile.plan_ms; });
  std::sort(suggestions.begin(), suggestions.end(),
            [](const Suggestion& a, const Suggestion& b) { return a.gain_ms > b.gain_ms; });
  suggestions.resize(std::min(suggestions.size(), kMostSuggestions));
  return suggestions;
}

}  // namespace darter::profile
