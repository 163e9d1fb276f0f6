// Each frame, strong detections are paired with tracks first, and weak ones may then continue the tracks that
// are left, as in ByteTrack (Zhang et al., 2022). Boxes are enlarged before their overlap is taken, as in
// C-BIoU (Yang et al., 2023), here by as much as a track's position is uncertain. Embeddings, where
// there are any, weigh in on each pairing and find a track again after a longer absence, as in Deep SORT
// (Wojke et al., 2017).
#include "analytics/tracker.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace darter::analytics {
namespace {

// Noises, in heights of the box.
constexpr double kBoxNoise = 0.04;
constexpr double kPositionNoise = 0.08;
constexpr double kSpeedNoise = 0.15;
constexpr double kSizeNoise = 0.1;
constexpr double kFirstSpeedNoise = 0.8;

// Shares of the usual best score.
constexpr double kSureScore = 0.8;
constexpr double kStartingScore = 0.72;
constexpr double kStrongScore = 0.65;
constexpr double kWeakScore = 0.2;

// In standard deviations of a track's position.
constexpr double kMargin = 0.7;
constexpr double kCameraMargin = 2;

constexpr double kLeastStrongGain = 0.2;
constexpr double kLeastWeakGain = 0.45;
constexpr double kCameraShare = 0.7;  // Of the tracks' common error.
constexpr double kLostPenalty = 0.3;  // The share of its gain that a track loses in a second unseen.
constexpr double kOtherLabelPenalty = 0.2;
constexpr double kLongestOcclusion = 1.5;  // In seconds.
constexpr double kLongestGap = 5;          // Between two frames.

constexpr double kLookWeight = 0.6;       // The share by which looks raise or lower a gain.
constexpr double kLookUpdate = 0.1;       // The weight of a new embedding in a track's mean.
constexpr double kLeastRecognised = 0.5;  // Of resemblance().
constexpr double kLongestAbsence = 5;     // In seconds, of a track that has a look.
constexpr double kFastestAbsent = 1.5;    // In heights of the box a second.

struct Centred {
  double x, y, width, height;
};

Centred centred(const std::array<float, 4>& box) {
  const auto [left, top, right, bottom] = box;
  return {(left + right) / 2.0, (top + bottom) / 2.0, std::max(right - left, 1.0F),
          std::max(bottom - top, 1.0F)};
}

// So that the noises also suit wide things, such as cars.
double size_of(double width, double height) { return std::max({width, height, 1.0}); }

Motion at_rest(double position, double size) {
  return {position, 0, std::pow(kBoxNoise * size, 2), 0, std::pow(kFirstSpeedNoise * size, 2)};
}

// The IoU of the two boxes, each enlarged by `margin` on all sides, times the ratio of their heights.
double likeness(const Centred& a, const Centred& b, double margin) {
  const auto overlap = [&](double distance, double first, double second) {
    return std::min({(first + second) / 2 - std::abs(distance), first, second}) + 2 * margin;
  };
  const double across = overlap(a.x - b.x, a.width, b.width);
  const double down = across > 0 ? overlap(a.y - b.y, a.height, b.height) : 0;
  if (down <= 0) return 0;
  const auto area = [&](const Centred& box) { return (box.width + 2 * margin) * (box.height + 2 * margin); };
  return across * down / (area(a) + area(b) - across * down) * std::min(a.height, b.height) /
         std::max(a.height, b.height);
}

// Eight running sums, which the compiler keeps in vectors.
double cosine(std::span<const float> a, std::span<const float> b) {
  std::array<float, 8> sums{};
  size_t i = 0;
  for (; i + sums.size() <= a.size(); i += sums.size()) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += a[i + j] * b[i + j];
  }
  for (; i < a.size(); ++i) sums[0] += a[i] * b[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void normalise(std::vector<float>& look) {
  const auto scale = static_cast<float>(1 / std::sqrt(cosine(look, look)));
  for (float& value : look) value *= scale;
  if (!std::isnormal(scale)) look.clear();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace

void Motion::predict(double seconds, double value_noise, double speed_noise) {
  const double gained = speed_noise * speed_noise * seconds;
  value += speed * seconds;
  value_variance +=
      seconds * (2 * covariance + seconds * (speed_variance + gained / 3) + value_noise * value_noise);
  covariance += seconds * (speed_variance + gained / 2);
  speed_variance += gained;
}

void Motion::correct(double measured, double noise) {
  const double total = value_variance + noise * noise, error = measured - value;
  value += value_variance / total * error;
  speed += covariance / total * error;
  speed_variance -= covariance * covariance / total;
  covariance *= noise * noise / total;
  value_variance *= noise * noise / total;
}

const std::string& Track::label() const {
  return std::max_element(votes.begin(), votes.end(),
                          [](const auto& a, const auto& b) { return a.second < b.second; })
      ->first;
}

const Track* Tracker::find(int64_t id) const {
  const auto found =
      std::find_if(tracks_.begin(), tracks_.end(), [&](const Track& track) { return track.id == id; });
  return found != tracks_.end() ? &*found : nullptr;
}

void Tracker::update(double time, std::span<Detection> detections) {
  constexpr int64_t kFramesRemembered = 1000;
  const bool first_frame = !time_;
  advance(time);
  float best = 0;
  for (Detection& detection : detections) {
    detection.track = 0;
    best = std::max(best, detection.score);
  }
  // It falls slowly, or an empty scene's false detections would come to count as strong.
  if (best > usual_score_ * kStrongScore) {
    scored_frames_ = std::min(scored_frames_ + 1, kFramesRemembered);
    usual_score_ += (best - usual_score_) / static_cast<double>(scored_frames_);
  } else if (best > 0) {
    usual_score_ += (best - usual_score_) / (10.0 * kFramesRemembered);
  }

  taken_.assign(detections.size(), false);
  take_looks(detections);
  follow_camera(detections);
  const double strong = kStrongScore * usual_score_;
  const auto take = [&](const std::vector<Pairing>& pairs) {
    for (const Pairing& pair : pairs) {
      extend(tracks_[pair.row], detections[pair.column], true);
      remember_look(tracks_[pair.row], pair.column);
      taken_[pair.column] = true;
    }
  };
  take(pair_up(detections, strong, INFINITY, kLeastStrongGain, kMargin));
  const std::vector<Pairing> turned = find_turned(detections);
  for (const Pairing& pair : turned) {
    // Its speed is unknown again, and it starts from where it was seen.
    Track& track = tracks_[pair.row];
    const double size = size_of(track.width.value, track.height.value);
    track.x = at_rest((track.box[0] + track.box[2]) / 2.0, size);
    track.y = at_rest((track.box[1] + track.box[3]) / 2.0, size);
    for (Motion* motion : {&track.x, &track.y})
      motion->predict(step_, kPositionNoise * size, kSpeedNoise * size);
  }
  take(turned);
  for (const Pairing& pair : pair_up(detections, kWeakScore * usual_score_, strong, kLeastWeakGain, 0))
    extend(tracks_[pair.row], detections[pair.column], false);
  if (same_.count > 0) take(recognise(detections));

  std::erase_if(tracks_, [&](const Track& track) {
    return *time_ - track.last_seen > (track.id == 0        ? 0
                                       : track.look.empty() ? kLongestOcclusion
                                                            : kLongestAbsence);
  });
  for (size_t i = 0; i < detections.size(); ++i) {
    if (taken_[i] || detections[i].score < kStartingScore * usual_score_) continue;
    start_track(detections[i], first_frame || detections[i].score >= kSureScore * usual_score_);
    tracks_.back().look = looks_[i];
  }
}

void Tracker::advance(double time) {
  constexpr double kLeastStep = 1e-3;  // Frames may share a timestamp.
  const double step = time - time_.value_or(time);
  if (step < -kLongestOcclusion || step > kLongestGap) {
    tracks_.clear();
    time_ = time;
  }
  step_ = std::clamp(step, kLeastStep, kLongestGap);
  time_ = std::max(time, time_.value_or(time) + kLeastStep);
  for (Track& track : tracks_) {
    const double size = size_of(track.width.value, track.height.value);
    for (Motion* motion : {&track.x, &track.y})
      motion->predict(step_, kPositionNoise * size, kSpeedNoise * size);
    for (Motion* motion : {&track.width, &track.height}) motion->predict(step_, kSizeNoise * size, 0);
  }
}

// What most tracks have mispredicted alike is the camera's own movement.
void Tracker::follow_camera(std::span<const Detection> detections) {
  constexpr size_t kLeastWitnesses = 3;
  std::vector<double> across, down;
  for (const Pairing& pair :
       pair_up(detections, kStrongScore * usual_score_, INFINITY, kLeastStrongGain, kCameraMargin)) {
    const Track& track = tracks_[pair.row];
    if (*time_ - track.last_seen > 1.5 * step_) continue;
    across.push_back(centred(detections[pair.column].box).x - track.x.value);
    down.push_back(centred(detections[pair.column].box).y - track.y.value);
  }
  if (across.size() < kLeastWitnesses) return;
  const double right = kCameraShare * median(across), lower = kCameraShare * median(down);
  for (Track& track : tracks_) {
    track.x.value += right;
    track.y.value += lower;
  }
}

std::vector<Pairing> Tracker::pair_up(std::span<const Detection> detections, double least_score,
                                      double most_score, double least_gain, double margin) const {
  std::vector<std::pair<int, Centred>> boxes;
  boxes.reserve(detections.size());
  for (int column = 0; column < detections.size(); ++column) {
    const double score = detections[column].score;
    if (!taken_[column] && score >= least_score && score < most_score)
      boxes.emplace_back(column, centred(detections[column].box));
  }
  if (boxes.empty()) return {};
  std::vector<Pairing> offered;
  offered.reserve(4 * boxes.size());
  for (int row = 0; row < tracks_.size(); ++row) {
    const Track& track = tracks_[row];
    if (track.last_seen == *time_ || *time_ - step_ - track.last_seen > kLongestOcclusion + 1e-9) continue;
    const Centred expected{track.x.value, track.y.value, track.width.value, track.height.value};
    const double pixels = margin * std::sqrt(track.x.value_variance);
    const double trust = 1 - kLostPenalty * std::min(*time_ - step_ - track.last_seen, kLongestOcclusion);
    for (const auto& [column, box] : boxes) {
      if (2 * std::abs(expected.x - box.x) >= expected.width + box.width + 4 * pixels) continue;
      double gain = likeness(expected, box, pixels) * trust;
      if (gain > least_gain / (1 + kLookWeight) && !track.look.empty())
        gain *= 1 + kLookWeight * std::clamp(2 * resemblance(track, column).value_or(0.5) - 1, -1.5, 1.0);
      if (gain > least_gain && detections[column].label != track.label()) gain *= 1 - kOtherLabelPenalty;
      if (gain > least_gain) offered.push_back({row, column, (gain - least_gain) * detections[column].score});
    }
  }
  return best_assignment(offered, static_cast<int>(tracks_.size()), static_cast<int>(detections.size()));
}

// A track that has turned or stopped sharply runs ahead of its object, which is still near its last box.
std::vector<Pairing> Tracker::find_turned(std::span<const Detection> detections) const {
  std::vector<Pairing> offered;
  for (int row = 0; row < tracks_.size(); ++row) {
    const Track& track = tracks_[row];
    if (track.id == 0 || track.last_seen == *time_ || *time_ - track.last_seen > 1.5 * step_) continue;
    for (int column = 0; column < detections.size(); ++column) {
      if (taken_[column] || detections[column].score < kStrongScore * usual_score_) continue;
      const double gain = likeness(centred(track.box), centred(detections[column].box), 0) - kLeastWeakGain;
      if (gain > 0) offered.push_back({row, column, gain});
    }
  }
  return best_assignment(offered, static_cast<int>(tracks_.size()), static_cast<int>(detections.size()));
}

// A weak detection's region shows mostly what hides it, so only the strong have a look.
void Tracker::take_looks(std::span<const Detection> detections) {
  looks_.assign(detections.size(), {});
  const std::vector<float>* previous = nullptr;
  for (size_t i = 0; i < detections.size(); ++i) {
    const std::vector<Result>& answers = detections[i].then;
    const auto answer =
        std::ranges::find_if(answers, [](const Result& each) { return !each.embedding.empty(); });
    if (answer == answers.end() || detections[i].score < kStrongScore * usual_score_) continue;
    normalise(looks_[i] = answer->embedding);
    if (looks_[i].empty()) continue;
    if (previous && previous->size() == looks_[i].size()) different_.add(cosine(*previous, looks_[i]));
    previous = &looks_[i];
  }
}

std::optional<double> Tracker::resemblance(const Track& track, int detection) const {
  // For as long as no two objects have been seen together.
  constexpr double kAssumedContrast = 0.3, kLeastContrast = 0.02, kFewestSamples = 3;
  const std::vector<float>& look = looks_[detection];
  const double contrast = different_.count > 0 ? same_.value - different_.value : kAssumedContrast;
  if (look.empty() || look.size() != track.look.size() || same_.count < kFewestSamples ||
      contrast < kLeastContrast)
    return std::nullopt;
  return 1 - (same_.value - cosine(track.look, look)) / contrast;
}

void Tracker::remember_look(Track& track, int detection) {
  const std::vector<float>& look = looks_[detection];
  if (look.empty()) return;
  if (look.size() != track.look.size()) {
    track.look = look;
    return;
  }
  same_.add(cosine(track.look, look));
  for (size_t i = 0; i < look.size(); ++i)
    track.look[i] += static_cast<float>(kLookUpdate) * (look[i] - track.look[i]);
  normalise(track.look);
}

std::vector<Pairing> Tracker::recognise(std::span<const Detection> detections) const {
  std::vector<Pairing> offered;
  for (int row = 0; row < tracks_.size(); ++row) {
    const Track& track = tracks_[row];
    const double absence = *time_ - track.last_seen;
    if (track.id == 0 || absence == 0) continue;
    const double size = size_of(track.width.value, track.height.value);
    for (int column = 0; column < detections.size(); ++column) {
      if (taken_[column]) continue;
      const Centred box = centred(detections[column].box);
      const double distance = std::hypot(box.x - track.x.value, box.y - track.y.value);
      if (distance > size * (1 + kFastestAbsent * absence)) continue;
      const double gain = resemblance(track, column).value_or(0) - kLeastRecognised;
      if (gain > 0) offered.push_back({row, column, gain});
    }
  }
  return best_assignment(offered, static_cast<int>(tracks_.size()), static_cast<int>(detections.size()));
}

void Tracker::extend(Track& track, Detection& detection, bool confirms) {
  const Centred box = centred(detection.box);
  // A weak detection is usually of something partly hidden, and its box is less exact.
  const double noise =
      kBoxNoise * size_of(box.width, box.height) * std::max(usual_score_ / detection.score, 1.0);
  track.x.correct(box.x, noise);
  track.y.correct(box.y, noise);
  track.width.correct(box.width, noise);
  track.height.correct(box.height, noise);
  track.last_seen = *time_;
  track.box = detection.box;
  track.votes[detection.label] += detection.score;
  if (confirms && track.id == 0) track.id = ++last_id_;
  detection.track = track.id;
}

void Tracker::start_track(Detection& detection, bool confirms) {
  const Centred box = centred(detection.box);
  const double size = size_of(box.width, box.height);
  const double variance = std::pow(kBoxNoise * size, 2);
  detection.track = confirms ? ++last_id_ : 0;
  tracks_.push_back({.id = detection.track,
                     .x = at_rest(box.x, size),
                     .y = at_rest(box.y, size),
                     .width = {box.width, 0, variance},
                     .height = {box.height, 0, variance},
                     .last_seen = *time_,
                     .box = detection.box,
                     .votes = {{detection.label, detection.score}}});
}

}  // namespace darter::analytics
