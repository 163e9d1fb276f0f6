#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "darter/result.h"

namespace darter {

/// A line of two points or a polygon, in the pixels of the picture as displayed.
struct Outline {
  std::string name;
  std::vector<std::array<double, 2>> points;
};

struct TrackingOptions {
  /// Gives each detection that belongs to a confirmed track its id. Lines and zones imply it.
  bool track = false;
  std::vector<Outline> lines, zones;
};

/// Tracks, lines and zones for the boxes of one source, wherever they come from.
class DARTER_API Tracker {
 public:
  explicit Tracker(const TrackingOptions& options = {});
  Tracker(Tracker&&) noexcept;
  Tracker& operator=(Tracker&&) noexcept;
  ~Tracker();

  /// Takes the next frame's `time`, `width`, `height` and `detections`, and fills in their `track`, and the
  /// `events` and `counts`. It uses the first embedding in each detection's `then`.
  void update(Result& result);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace darter
