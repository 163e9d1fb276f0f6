// Follows the detections of one source from frame to frame.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "analytics/assignment.h"
#include "darter/result.h"

namespace darter::analytics {

// A Kalman filter of one coordinate that moves at a nearly constant speed.
struct Motion {
  double value = 0, speed = 0;
  double value_variance = 0, covariance = 0, speed_variance = 0;

  // The noises are the standard deviations that the value and the speed gain in one second.
  void predict(double seconds, double value_noise, double speed_noise);
  void correct(double measured, double noise);
};

struct Track {
  int64_t id = 0;  // Zero until it is confirmed.
  Motion x, y, width, height;
  double last_seen = 0;
  std::map<std::string, double> votes;  // The sum of the scores under each label.

  // The label that it has had most, so that a flickering class does not change it.
  const std::string& label() const;
};

class Tracker {
 public:
  // Sets the `track` of the detections that belong to a confirmed track. `time` is in seconds.
  void update(double time, std::span<Detection> detections);

  void end_tracks() { tracks_.clear(); }

  // Null once the track has ended.
  const Track* find(int64_t id) const;

 private:
  void advance(double time);
  void follow_camera(std::span<const Detection> detections);
  // Of the tracks and the detections that are still free, with a score in that range.
  std::vector<Pairing> pair_up(std::span<const Detection> detections, double least_score, double most_score,
                               double least_gain, double margin) const;
  void extend(Track& track, Detection& detection, bool confirms);
  void start_track(Detection& detection, bool confirms);

  std::vector<Track> tracks_;
  std::vector<bool> taken_;  // By detection of the current frame.
  std::optional<double> time_;
  double step_ = 0;         // Seconds since the frame before.
  double usual_score_ = 0;  // Of a frame's best detection. Every threshold is a share of it.
  int64_t scored_frames_ = 0, last_id_ = 0;
};

}  // namespace darter::analytics
