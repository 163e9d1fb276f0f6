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
    if (detection.track != 0) move(detection, result);
  }
  for (auto next = visitors_.begin(); next != visitors_.end();) {
    const auto entry = next++;
    auto& [track, visitor] = *entry;
    if (tracker_.find(track) != nullptr) continue;
    for (size_t zone = options_.lines.size(); zone < counts_.size(); ++zone) {
      Side& side = visitor.sides[zone];
      if (!side.settled) continue;
      if (side.latest) side.changed = visitor.last_seen;
      side.settled = false;
      report(zone, track, visitor, result);
    }
    visitors_.erase(entry);
  }
  result.counts = counts_;
}

void Scene::move(const Detection& detection, Result& result) {
  // In heights of the box.
  constexpr double kClearDistance = 0.08;
  const auto [left, top, right, bottom] = detection.box;
  const Point feet{(left + right) / 2.0, bottom};
  const double clear = std::max(kClearDistance * (bottom - top), 2.0);
  Visitor& visitor = visitors_[detection.track];
  visitor.label = tracker_.find(detection.track)->label();
  const bool is_new = visitor.sides.empty();
  for (size_t i = 0; i < counts_.size(); ++i) {
    const bool is_zone = counts_[i].is_zone;
    const Outline& outline = is_zone ? options_.zones[i - options_.lines.size()] : options_.lines[i];
    const Point a = outline.points[0], b = outline.points[1];
    const double distance =
        is_zone ? depth_in(outline, feet, result.width, result.height) : signed_distance(feet, a, b);
    const bool now = distance > 0;
    if (is_new) visitor.sides.push_back({.settled = now && !is_zone, .latest = now, .changed = result.time});
    Side& side = visitor.sides[i];
    if (now != side.latest)
      side = {side.settled, now, passes_between(visitor.feet, feet, a, b), result.time, side.entered};
    if (now == side.settled || std::abs(distance) < clear) continue;
    side.settled = now;
    if (now) side.entered = side.changed;
    if (is_zone || side.passed_between) report(i, detection.track, visitor, result);
  }
  visitor.feet = feet;
  visitor.last_seen = result.time;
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
