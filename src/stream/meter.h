#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "darter/pipeline.h"
#include "stream/trace.h"

namespace darter::stream {

using media::Clock;

enum class Stage : uint8_t {
  decode,
  upload,
  preprocess,
  infer,
  download,
  postprocess,
  annotate,
  output,
  then
};
constexpr int kStages = static_cast<int>(Stage::then) + 1;

// A run's counts and times. Any thread may call it. Sources go by their ids.
class Meter {
 public:
  // No trace is written if its path is empty. See Summary::stalled for the `timeout`.
  Meter(const std::string& trace_path, Seconds timeout);

  void add_source();
  void open_stream(size_t source, const std::string& address, const std::string& name, bool live);
  void update_stream(size_t source, const std::function<void(Summary::Stream&)>& change);
  // From 0 to 1, or nothing if the source has no known end.
  void set_progress(size_t source, std::optional<double> share);
  void end_source(size_t source);

  // Frames that wait for their result: 1 for one that joins them, and -1 for one that leaves without it.
  void count_waiting(int change);
  void count_result(size_t source, Seconds latency, const std::vector<Count>& counts);
  void count_dropped(size_t source, int64_t frames);
  // Fails if the trace cannot be written.
  void count_batch();
  void count_failure();
  // Decoding is shared by the threads that are at work on a source. Each adds 1 first and -1 last.
  void count_decoders(int change);
  void add_time(Stage stage, Clock::time_point start, Seconds length, int frames);

  // Stops the clock and completes the trace.
  void close();
  Summary summary() const;

 private:
  mutable std::mutex mutex_;
  const Clock::time_point start_ = Clock::now();
  std::optional<Clock::time_point> end_;
  std::optional<Trace> trace_;
  Summary totals_;
  std::array<Seconds, kStages> busy_{};
  std::map<size_t, Summary::Stream> streams_;
  std::map<size_t, std::optional<double>> progress_;  // Of the streams that are open.
  const Seconds timeout_;
  int64_t waiting_ = 0;
  Clock::time_point last_progress_;
  Seconds usual_wait_{0};  // Of the latest result.
  size_t sources_ = 0, ended_sources_ = 0;
  int decoders_ = 0;
};

}  // namespace darter::stream
