// The public tracker.
#include "darter/tracking.h"

#include <cmath>

#include "analytics/scene.h"
#include "base/format.h"

namespace darter {

struct Tracker::State {
  TrackingOptions options;
  analytics::Scene scene{options};
};

Tracker::Tracker(const TrackingOptions& options) {
  analytics::check(options);
  state_.reset(new State{options});
}
Tracker::Tracker(Tracker&&) noexcept = default;
Tracker& Tracker::operator=(Tracker&&) noexcept = default;
Tracker::~Tracker() = default;

void Tracker::update(Result& result) {
  if (!std::isfinite(result.time)) fail("the time of a frame is {}, but must be finite", result.time);
  for (const Detection& found : result.detections) {
    const auto [left, top, right, bottom] = found.box;
    if (!std::isfinite(left + top + right + bottom + found.score) || right < left || bottom < top) {
      fail("the box {},{},{},{} with the score {} is not x1,y1,x2,y2 in finite numbers", left, top, right,
           bottom, found.score);
    }
  }
  state_->scene.update(result);
}

}  // namespace darter
