// Follows the detections of one source from frame to frame.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "analytics/assignment.h"
#include "analytics/crowd.h"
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
  double first_seen = 0, last_seen = 0;
  std::array<float, 4> first_box{}, box{};  // As it was first and last seen.
  bool doubtful = false;                    // It began with a middling score, and is not confirmed yet.
  std::map<std::string, double> votes;      // The sum of the scores under each label.
  std::string label;        // The one with the most, so that a flickering class does not change it.
  std::vector<float> look;  // A running mean of its embeddings, of length one. Empty without any.
};

class Tracker {
 public:
  // Sets the `track` of the detections that belong to a confirmed track. `time` is in seconds.
  void update(double time, std::span<Detection> detections);

  void end_tracks() {
    tracks_.clear();
    places_.clear();
  }

  // Null once the track has ended.
  const Track* find(int64_t id) const;

 private:
  void advance(double time);
  void follow_camera(std::span<const Detection> detections);
  // Whether its motion still says where it is.
  bool is_recent(const Track& track) const;
  // The detections that are still free, with a score in that range.
  Crowd free_among(std::span<const Detection> detections, double least_score, double most_score) const;
  // Of those and the tracks that are still free and pass the test, which takes a track's index.
  template <class Test>
  std::vector<Pairing> pair_up(std::span<const Detection> detections, const Crowd& crowd, double least_gain,
                               double margin, Test test) const;
  // Pairs by the boxes that tracks last had, and starts the motion of those tracks afresh.
  std::vector<Pairing> find_in_place(std::span<const Detection> detections);
  void associate(std::span<Detection> detections);
  // Of the tracks that are lost and the strong detections that are still free, by their looks.
  std::vector<Pairing> recognise(std::span<const Detection> detections) const;
  void take_looks(std::span<const Detection> detections);
  // About one for the same object and zero for another. Nothing where embeddings do not tell.
  std::optional<double> resemblance(const Track& track, int detection) const;
  void remember_look(Track& track, int detection);
  void extend(Track& track, Detection& detection, bool confirms);
  void start_track(Detection& detection, bool confirms);

  std::vector<Track> tracks_;
  std::vector<std::pair<int64_t, size_t>> places_;  // Of the confirmed tracks, sorted by id.
  std::vector<bool> taken_;                         // By detection of the current frame.
  std::vector<std::vector<float>> looks_;           // Likewise: its embedding, of length one, or nothing.
  // The usual cosine between two looks of one object, and between those of two. Each model has its own.
  RunningMean same_, different_;
  std::optional<double> time_;
  double step_ = 0;         // Seconds since the frame before.
  double usual_score_ = 0;  // Of a frame's best detection. Every threshold is a share of it.
  int64_t scored_frames_ = 0, last_id_ = 0;
};

}  // namespace darter::analytics
