// Follows the detections of one source from frame to frame.
#pragma once

#include <algorithm>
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

struct RunningMean {
  static constexpr double kRemembered = 2000;
  double value = 0, count = 0;

  void add(double sample) {
    count = std::min(count + 1, kRemembered);
    value += (sample - value) / count;
  }
};

struct Track {
  int64_t id = 0;  // Zero until it is confirmed.
  Motion x, y, width, height;
  double last_seen = 0;
  std::array<float, 4> box{};           // As it was last seen.
  std::map<std::string, double> votes;  // The sum of the scores under each label.
  std::vector<float> look;              // A running mean of its embeddings, of length one. Empty without any.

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
  std::vector<Pairing> find_turned(std::span<const Detection> detections) const;
  // Of the tracks that are lost and the strong detections that are still free, by their looks.
  std::vector<Pairing> recognise(std::span<const Detection> detections) const;
  void take_looks(std::span<const Detection> detections);
  // About one for the same object and zero for another. Nothing where embeddings do not tell.
  std::optional<double> resemblance(const Track& track, int detection) const;
  void remember_look(Track& track, int detection);
  void extend(Track& track, Detection& detection, bool confirms);
  void start_track(Detection& detection, bool confirms);

  std::vector<Track> tracks_;
  std::vector<bool> taken_;                // By detection of the current frame.
  std::vector<std::vector<float>> looks_;  // Likewise: its embedding, of length one, or nothing.
  // The usual cosine between two looks of one object, and between those of two. Each model has its own.
  RunningMean same_, different_;
  std::optional<double> time_;
  double step_ = 0;         // Seconds since the frame before.
  double usual_score_ = 0;  // Of a frame's best detection. Every threshold is a share of it.
  int64_t scored_frames_ = 0, last_id_ = 0;
};

}  // namespace darter::analytics
