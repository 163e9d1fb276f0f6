// Where a model's time goes, and how far each step is from the device's roofline.
#pragma once

#include "profile/hardware/peaks.h"
#include "profile/inspect.h"

namespace darter::profile {

enum class Bound : uint8_t { compute, memory, latency };
std::string_view name_of(Bound bound);

struct Measured {
  double ms = 0;
  double floor_ms = 0;  // What its arithmetic or its traffic takes at the peak, whichever is more.
  Bound bound = Bound::latency;

  double share() const { return floor_ms / ms; }
};

// A run of real frames, from the decoder to the results.
struct PipelineTimes {
  struct Stage {
    std::string name;
    double ms_per_frame;
  };
  std::string source;
  int64_t frames = 0;
  double frames_per_second = 0;
  std::vector<Stage> stages;  // They work side by side, so the slowest sets the pace.
};

struct Suggestion {
  std::string change;
  double gain_ms = 0;  // Estimated, for one batch.
};

struct Profile {
  Inspection inspection;
  Peaks peaks;
  std::vector<Measured> steps;  // By layer.
  double steps_ms = 0;          // Their sum, each timed alone.
  double plan_ms = 0;           // The whole plan as `bench` times it, where steps may overlap.
  std::optional<PipelineTimes> pipeline;
  std::vector<Suggestion> suggestions;  // The largest gain first.
};

// Everything but the pipeline and the suggestions.
Profile profile(runtime::Engine& engine, std::vector<onnx::Binding> inputs, const Limit& limit);

// The few changes that would gain the most.
// `for_developers` adds what only a change to Darter could gain.
std::vector<Suggestion> suggest(const Profile& profile, bool for_developers);

}  // namespace darter::profile
