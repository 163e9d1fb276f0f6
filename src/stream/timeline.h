// The times of a source's frames.
#pragma once

#include <optional>

#include "darter/pipeline.h"
#include "media/frame.h"

namespace darter::stream {

// Turns timestamps, which may jump or start afresh, into times that never fall.
class Timeline {
 public:
  // A live source starts at zero, and its jumps are bridged by the wall clock. A recording keeps its gaps.
  explicit Timeline(bool live) : live_(live) {}

  // `stamp` is absent where the stream has none. `restarted` says that it is unrelated to those before.
  double place(std::optional<double> stamp, media::Clock::time_point arrived, bool restarted);

 private:
  const bool live_;
  bool started_ = false;
  double time_ = 0, offset_ = 0;
  double step_ = 0;                      // Between frames. It grows slowly, so that one gap does not set it.
  std::optional<double> offset_before_;  // The last frame's jump, in case that was one wild stamp.
  media::Clock::time_point arrived_;
};

// Keeps the first frame of each interval of 1 / fps. With a rate of zero it keeps all.
class Sampler {
 public:
  explicit Sampler(double fps) : fps_(fps) {}
  bool keeps(double time);

 private:
  double fps_;
  std::optional<double> last_interval_;
};

// Which of a source's frames are wanted. It is asked about each in turn.
class Chooser {
 public:
  // Frames up to the number `finished` are not.
  Chooser(const RunOptions& options, int64_t finished) : options_(options), finished_(finished) {}

  bool wants(int64_t number, double time, bool key);
  bool wants_all() const;
  // Whether it wants nothing from this time on.
  bool is_over(double time) const;

 private:
  const RunOptions& options_;
  const int64_t finished_;
  Sampler sampler_{options_.fps};
};

}  // namespace darter::stream
