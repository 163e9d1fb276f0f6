#include "stream/timeline.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace darter::stream {
namespace {

constexpr double kRounding = 0.001;  // Many containers round to the millisecond.

}  // namespace

double Timeline::place(std::optional<double> stamp, media::Clock::time_point arrived, bool restarted) {
  // In seconds. A smaller jump is taken as it is, and after one backwards the time stands still for a moment.
  constexpr double kLargestLead = 1, kLargestLag = 1.5;
  constexpr double kStepsAhead = 4;  // A slow camera's frames may come in bursts too.
  const double waited = media::Seconds(arrived - std::exchange(arrived_, arrived)).count();
  if (!std::exchange(started_, true)) {
    if (live_) offset_ = -stamp.value_or(0);
    return time_ = stamp.value_or(0) + offset_;
  }
  if (!stamp) return time_ += std::max(waited, 0.0);

  const auto fits = [&](double offset) {
    const double step = *stamp + offset - time_;
    return step >= (live_ ? -kLargestLag : -kStepsAhead * step_) &&
           (!live_ || step <= waited + std::max(kLargestLead, kStepsAhead * step_));
  };
  const std::optional<double> before = std::exchange(offset_before_, std::nullopt);
  if (!restarted && before && fits(*before)) {
    offset_ = *before;
  } else if (restarted || !fits(offset_)) {
    if (!restarted) offset_before_ = offset_;
    offset_ = time_ + (live_ ? std::max(waited, 0.0) : step_) - *stamp;
  } else if (const double step = *stamp + offset_ - time_; step > 0) {
    step_ = step_ > 0 ? std::min(step, 2 * step_) : step;
  }
  return time_ = std::max(time_, *stamp + offset_);
}

bool Sampler::keeps(double time) {
  if (fps_ == 0) return true;
  const double interval = std::floor((time + kRounding) * fps_);
  return std::exchange(last_interval_, interval) != interval;
}

bool Chooser::wants(int64_t number, double time, bool key) {
  const bool is_early = options_.start.count() > 0 && time + kRounding / 2 < options_.start.count();
  return !is_early && !is_over(time) && (key || !options_.keyframes) && sampler_.keeps(time) &&
         number > finished_;
}

bool Chooser::wants_all() const {
  return options_.fps == 0 && options_.start.count() == 0 && !options_.keyframes && finished_ < 0;
}

bool Chooser::is_over(double time) const {
  return options_.end.count() > 0 && time + kRounding / 2 >= options_.end.count();
}

}  // namespace darter::stream
