// Each frame, strong detections are paired with tracks first, and weak ones may then continue the tracks that
// are left, as in ByteTrack (Zhang et al., 2022). Boxes are enlarged before their overlap is taken, as in
// C-BIoU (Yang et al., 2023), here by as much as a track's position is uncertain. Embeddings, where
// there are any, weigh in on each pairing and find a track again after a longer absence, as in Deep SORT
// (Wojke et al., 2017).
#include "analytics/tracker.h"

#include <algorithm>
#include <cmath>
#include <functional>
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
constexpr double kDoubtfulScore = 0.6;
constexpr double kWeakScore = 0.2;

// In standard deviations of a track's position.
constexpr double kMargin = 0.7;
constexpr double kCameraMargin = 2;

constexpr double kLeastStrongGain = 0.2;
constexpr double kLeastWeakGain = 0.45;
constexpr double kCameraShare = 0.7;  // Of the tracks' common error.
constexpr double kLostPenalty = 0.3;  // The share of its gain that a track loses in a second unseen.
constexpr double kOtherLabelPenalty = 0.2;
constexpr double kProbation = 0.09;  // In seconds, of a doubtful track.
constexpr double kLongestOcclusion = 1.5;
constexpr double kLongestGap = 5;  // Between two frames.

constexpr double kLookWeight = 0.6;       // The share by which looks raise or lower a gain.
constexpr double kLookUpdate = 0.1;       // The weight of a new embedding in a track's mean.
constexpr double kLeastRecognised = 0.5;  // Of resemblance().
constexpr double kLongestAbsence = 5;     // In seconds, of a track that has a look.
constexpr double kFastestAbsent = 1.5;    // In heights of the box a second.

// So that the noises also suit wide things, such as cars.
double size_of(double width, double height) { return std::max({width, height, 1.0}); }

Motion at_rest(double position, double size) {
  return {position, 0, std::pow(kBoxNoise * size, 2), 0, std::pow(kFirstSpeedNoise * size, 2)};
}

// A box that lay outside the picture was clipped to its edge.
bool has_area(const Detection& detection) {
  return detection.box[2] > detection.box[0] && detection.box[3] > detection.box[1];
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

const Track* Tracker::find(int64_t id) const {
  const auto found = std::ranges::lower_bound(places_, std::pair(id, size_t{0}));
  return found != places_.end() && found->first == id ? &tracks_[found->second] : nullptr;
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

  taken_.resize(detections.size());
  for (size_t i = 0; i < detections.size(); ++i) taken_[i] = !has_area(detections[i]);
  take_looks(detections);
  follow_camera(detections);
  associate(detections);

  std::erase_if(tracks_, [&](const Track& track) {
    return *time_ - track.last_seen > (track.id == 0        ? 0
                                       : track.look.empty() ? kLongestOcclusion
                                                            : kLongestAbsence);
  });
  for (size_t i = 0; i < detections.size(); ++i) {
    const double score = detections[i].score;
    if (taken_[i] || score < kDoubtfulScore * usual_score_) continue;
    start_track(detections[i], score >= (first_frame ? kStartingScore : kSureScore) * usual_score_);
    tracks_.back().look = std::move(looks_[i]);
  }
  places_.clear();
  for (size_t i = 0; i < tracks_.size(); ++i) {
    if (tracks_[i].id != 0) places_.emplace_back(tracks_[i].id, i);
  }
  std::ranges::sort(places_);
}

void Tracker::associate(std::span<Detection> detections) {
  const double strong = kStrongScore * usual_score_;
  const auto take = [&](const std::vector<Pairing>& pairs, bool confirms) {
    for (const Pairing& pair : pairs) {
      Track& track = tracks_[pair.row];
      Detection& detection = detections[pair.column];
      const bool proven = !track.doubtful || detection.score >= kStartingScore * usual_score_ ||
                          *time_ - track.first_seen > kProbation;
      extend(track, detection, confirms && proven);
      remember_look(track, pair.column);
      taken_[pair.column] = true;
    }
  };
  const auto doubtful = [&](int row) { return tracks_[row].doubtful; };
  const auto trusted = std::not_fn(doubtful);
  take(pair_up(detections, free_among(detections, strong, INFINITY), kLeastStrongGain, kMargin, trusted),
       true);
  take(find_in_place(detections), true);
  take(pair_up(detections, free_among(detections, kWeakScore * usual_score_, strong), kLeastWeakGain, 0,
               trusted),
       false);
  if (same_.count > 0) take(recognise(detections), true);
  // These come last, since many are a second box on an object that has a track.
  take(pair_up(detections, free_among(detections, kDoubtfulScore * usual_score_, INFINITY), kLeastWeakGain,
               kMargin, doubtful),
       true);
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
  constexpr int kMostAsked = 64;  // A sample of a large crowd has the same median.
  std::vector<double> across, down;
  const Crowd crowd = free_among(detections, kStrongScore * usual_score_, INFINITY);
  const int stride = std::max(static_cast<int>(tracks_.size()) / kMostAsked, 1);
  const auto is_asked = [&](int row) { return row % stride == 0 && !tracks_[row].doubtful; };
  for (const Pairing& pair : pair_up(detections, crowd, kLeastStrongGain, kCameraMargin, is_asked)) {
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

bool Tracker::is_recent(const Track& track) const {
  return *time_ - step_ - track.last_seen <= kLongestOcclusion + 1e-9;
}

Crowd Tracker::free_among(std::span<const Detection> detections, double least_score,
                          double most_score) const {
  Crowd crowd;
  for (int column = 0; column < detections.size(); ++column) {
    const double score = detections[column].score;
    if (!taken_[column] && score >= least_score && score < most_score)
      crowd.add(column, centred(detections[column].box));
  }
  return crowd;
}

template <class Test>
std::vector<Pairing> Tracker::pair_up(std::span<const Detection> detections, const Crowd& crowd,
                                      double least_gain, double margin, Test test) const {
  if (crowd.empty()) return {};
  std::vector<Pairing> offered;
  offered.reserve(4 * detections.size());
  for (int row = 0; row < tracks_.size(); ++row) {
    if (!test(row)) continue;
    const Track& track = tracks_[row];
    if (track.last_seen == *time_ || !is_recent(track)) continue;
    const Centred expected{float(track.x.value), float(track.y.value), float(track.width.value),
                           float(track.height.value)};
    const auto pixels = static_cast<float>(margin * std::sqrt(track.x.value_variance));
    const double trust = 1 - kLostPenalty * std::min(*time_ - step_ - track.last_seen, kLongestOcclusion);
    const auto least = static_cast<float>(least_gain / trust / (track.look.empty() ? 1 : 1 + kLookWeight));
    crowd.for_each_like(expected, pixels, least, [&](int column, double likeness) {
      double gain = likeness * trust;
      if (!track.look.empty())
        gain *= 1 + kLookWeight * std::clamp(2 * resemblance(track, column).value_or(0.5) - 1, -1.5, 1.0);
      if (detections[column].label != track.label) gain *= 1 - kOtherLabelPenalty;
      if (gain > least_gain) offered.push_back({row, column, (gain - least_gain) * detections[column].score});
    });
  }
  return best_assignment(offered, static_cast<int>(tracks_.size()), static_cast<int>(detections.size()));
}

// A track that has turned or stopped sharply runs ahead of its object, which is still near its last box.
std::vector<Pairing> Tracker::find_in_place(std::span<const Detection> detections) {
  const Crowd crowd = free_among(detections, kStrongScore * usual_score_, INFINITY);
  std::vector<Pairing> offered;
  for (int row = 0; row < tracks_.size(); ++row) {
    const Track& track = tracks_[row];
    if (track.id == 0 || track.last_seen == *time_ || !is_recent(track)) continue;
    crowd.for_each_like(centred(track.box), 0, kLeastWeakGain, [&](int column, double likeness) {
      if (resemblance(track, column).value_or(1) > 0)
        offered.push_back({row, column, likeness - kLeastWeakGain});
    });
  }
  std::vector<Pairing> pairs =
      best_assignment(offered, static_cast<int>(tracks_.size()), static_cast<int>(detections.size()));
  for (const Pairing& pair : pairs) {
    Track& track = tracks_[pair.row];
    const double size = size_of(track.width.value, track.height.value);
    track.x = at_rest(centred(track.box).x, size);
    track.y = at_rest(centred(track.box).y, size);
    for (Motion* motion : {&track.x, &track.y})
      motion->predict(step_, kPositionNoise * size, kSpeedNoise * size);
  }
  return pairs;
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
  if ((track.votes[detection.label] += detection.score) > track.votes[track.label])
    track.label = detection.label;
  if (confirms && track.id == 0) track.id = ++last_id_;
  track.doubtful &= track.id == 0;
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
                     .first_seen = *time_,
                     .last_seen = *time_,
                     .first_box = detection.box,
                     .box = detection.box,
                     .doubtful = detection.score < kStartingScore * usual_score_,
                     .votes = {{detection.label, detection.score}},
                     .label = detection.label});
}

}  // namespace darter::analytics
