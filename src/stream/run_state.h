#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "stream/annotator.h"
#include "stream/entry.h"
#include "stream/meter.h"

namespace darter::stream {

// What the threads of one Run share: its sources, and the results and notices on their way to its reader.
// Any thread may call it.
class RunState {
 public:
  // It has no room while `most_results` wait for the reader.
  RunState(std::vector<Entry> sources, RunOptions run_options, size_t most_results);

  const std::vector<Entry> entries;
  const RunOptions options;
  Meter meter;
  std::optional<Annotator> annotator;

  void notify(Notice notice);
  std::vector<Notice> take_notices();

  bool has_room() const;
  void deliver(Result result);
  bool wait(Seconds timeout);
  // Wake the Scheduler if this made room.
  std::optional<Result> next(bool& made_room);

  // Completes the output files, and tells the reader that no more will come. After an error, which only the
  // first call can give, next() throws it. Wake the Scheduler afterwards.
  void end(const std::string& error = "");
  const std::atomic<bool>& ended() const { return ended_; }
  // Returns early when the run ends.
  void sleep(Seconds time);

 private:
  bool ready() const { return complete_ || !results_.empty(); }

  const size_t most_results_;
  std::atomic<bool> ended_ = false;
  std::mutex end_mutex_;
  mutable std::mutex mutex_;
  std::condition_variable readable_, woken_;
  std::deque<Result> results_;
  std::vector<Notice> notices_;
  std::string error_;
  bool complete_ = false;
};

}  // namespace darter::stream
