#include "analytics/scene.h"

#include <algorithm>
#include <cmath>

namespace darter::analytics {

Scene::Scene(const TrackingOptions& options) : options_(options) {
  for (const Outline& line : options.lines) counts_.push_back({line.name});
  for (const Outline& zone : options.zones) counts_.push_back({.name = zone.name, .is_zone = true});
}

void Scene::update(Result& result, bool interrupted) {
  require_inside(options_, result.width, result.height);
  if (interrupted) tracker_.end_tracks();
  result.events.clear();
  tracker_.update(result.time, result.detections);
  if (counts_.empty()) return;
  for (const Detection& detection : result.detections) {
    if (detection.track == 0) continue;
    const Track& track = *tracker_.find(detection.track);
    // It may have crossed something before it was confirmed.
    if (!visitors_.contains(track.id) && track.first_seen < track.last_seen)
      move(track, track.first_box, result.time - (track.last_seen - track.first_seen), result);
    move(track, detection.box, result.time, result);
  }
  for (auto next = visitors_.begin(); next != visitors_.end();) {
    const auto entry = next++;
    if (tracker_.find(entry->first) != nullptr) continue;
    leave(entry->first, entry->second, result);
    visitors_.erase(entry);
  }
  result.counts = counts_;
}

void Scene::leave(int64_t track, Visitor& visitor, Result& result) {
  for (size_t i = 0; i < counts_.size(); ++i) {
    Side& side = visitor.sides[i];
    // It leaves every zone, and the side of a line on which it was last seen is final.
    const bool is_zone = counts_[i].is_zone, last = side.latest && !is_zone;
    if (side.settled == last) continue;
    if (side.latest) side.changed = visitor.last_seen;
    side.settled = last;
    if (is_zone || side.passed_between) report(i, track, visitor, result);
  }
}

void Scene::move(const Track& track, const std::array<float, 4>& box, double time, Result& result) {
  // In heights of the box.
  constexpr double kClearDistance = 0.08;
  // One who walks along a line or an edge may never get that far, but stays on one side for a step or more,
  // as jitter does not.
  constexpr double kGrazingDistance = 0.03, kStep = 0.3, kStepSeconds = 0.3;
  const auto [left, top, right, bottom] = box;
  const Point feet{(left + right) / 2.0, bottom};
  const double height = bottom - top;
  Visitor& visitor = visitors_[track.id];
  visitor.label = track.label;
  const bool is_new = visitor.sides.empty();
  for (size_t i = 0; i < counts_.size(); ++i) {
    const bool is_zone = counts_[i].is_zone;
    const Outline& outline = is_zone ? options_.zones[i - options_.lines.size()] : options_.lines[i];
    const Point a = outline.points[0], b = outline.points[1];
    const double distance =
        is_zone ? depth_in(outline, feet, result.width, result.height) : signed_distance(feet, a, b);
    const bool now = distance > 0;
    if (is_new)
      visitor.sides.push_back(
          {.settled = now && !is_zone, .latest = now, .changed = time, .changed_at = feet});
    Side& side = visitor.sides[i];
    if (now != side.latest)
      side = {side.settled, now, passes_between(visitor.feet, feet, a, b), time, side.entered, feet};
    if (now == side.settled) continue;
    const bool walked =
        time - side.changed > kStepSeconds - 1e-6 &&
        std::hypot(feet[0] - side.changed_at[0], feet[1] - side.changed_at[1]) > kStep * height;
    if (std::abs(distance) < std::max((walked ? kGrazingDistance : kClearDistance) * height, 2.0)) continue;
    side.settled = now;
    if (now) side.entered = side.changed;
    if (is_zone || side.passed_between) report(i, track.id, visitor, result);
  }
  visitor.feet = feet;
  visitor.last_seen = time;
}

void Scene::report(size_t outline, int64_t track, const Visitor& visitor, Result& result) {
  const Side& side = visitor.sides[outline];
  Count& count = counts_[outline];
  Event event{.name = count.name, .track = track, .label = visitor.label};
  if (count.is_zone) {
    event.type = side.settled ? Event::Type::enter : Event::Type::exit;
    event.seconds = side.settled ? 0 : std::max(side.changed - side.entered, 0.0);
    count.inside += side.settled ? 1 : -1;
  } else {
    event.direction = side.settled ? Event::Direction::right : Event::Direction::left;
    ++(side.settled ? count.right : count.left);
  }
  result.events.push_back(std::move(event));
}

}  // namespace darter::analytics
