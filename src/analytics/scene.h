// The tracks of one source, and what they do at its lines and zones.
#pragma once

#include "analytics/outline.h"
#include "analytics/tracker.h"

namespace darter::analytics {

inline bool is_wanted(const TrackingOptions& options) {
  return options.track || !options.lines.empty() || !options.zones.empty();
}

class Scene {
 public:
  // The options must outlast it, and have passed check().
  explicit Scene(const TrackingOptions& options);

  // Fills in the tracks, the events and the counts of the source's next frame. If the source was
  // `interrupted` before it, the earlier tracks end.
  void update(Result& result, bool interrupted = false);

 private:
  // An object changes sides only when it is clearly on the other, so one that jitters on a line counts once.
  struct Side {
    bool settled;  // Right of the line, or inside the zone.
    bool latest;
    bool passed_between = false;  // The line's ends, when `latest` last changed.
    double changed = 0, entered = 0;
    Point changed_at{};
  };
  struct Visitor {
    std::string label;
    Point feet{};
    double last_seen = 0;
    std::vector<Side> sides;  // Of each line, and then of each zone.
  };

  void move(const Track& track, const std::array<float, 4>& box, double time, Result& result);
  void leave(int64_t track, Visitor& visitor, Result& result);
  void report(size_t outline, int64_t track, const Visitor& visitor, Result& result);

  const TrackingOptions& options_;
  Tracker tracker_;
  std::map<int64_t, Visitor> visitors_;
  std::vector<Count> counts_;
};

}  // namespace darter::analytics
