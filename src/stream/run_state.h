#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "analytics/scene.h"
#include "stream/work.h"

namespace darter::stream {

// What the threads of one Run share: its sources, its sinks, and the results and notices on their way to its
// reader. Any thread may call it.
class RunState : public Client {
 public:
  // It has no room while `most_results` wait for the reader. It calls `wake` when it has room again or ends.
  RunState(RunOptions run_options, std::vector<std::unique_ptr<Sink>> sinks, size_t most_results,
           std::function<void()> wake);

  const RunOptions options;
  Meter meter;

  // ---- Sources

  void add_source(const EntryPointer& source);
  // Ends its reading. The frames that have been read still give their results.
  void stop_source(Entry& source);
  // Gives it up and says why, once.
  void fail_source(Entry& source, const std::string& cause);
  // When its reading is over. Unless `items_follow`, all of its results have come.
  void end_source(const Entry& source, bool items_follow = false);
  // Returns early when the source is stopped.
  void sleep(const Entry& source, Seconds time);

  void notify(Notice notice);

  // ---- The reader

  std::vector<Notice> take_notices();
  bool wait(Seconds timeout);
  std::optional<Result> next();
  // Completes the sinks, and tells the reader that no more will come. After an error, which only the first
  // call can give, next() throws it.
  void end(const std::string& error = "");

  // ---- Client

  bool has_room() const override;
  bool has_ended() const override { return ended_; }
  void note_batch(std::span<const StageTime> stages, int items) override;
  void accept(const Item& item, Result result, const StageTime& postprocessing) override;
  void reject(const Item& item, const std::string& cause) override;
  void warn(const Item& item, const std::string& message) override;
  void abort(const std::string& error) override { end(error); }

 private:
  // Adds the tracks and events. False if the source has failed for it.
  bool track(const Item& item, Result& result);
  bool ready() const { return complete_ || !results_.empty(); }
  // Ends the run with what `step` throws.
  void attempt(const std::string& subject, const std::function<void()>& step);

  const std::vector<std::unique_ptr<Sink>> sinks_;
  const size_t most_results_;
  const std::function<void()> wake_;
  std::atomic<bool> ended_ = false;
  std::mutex end_mutex_;
  mutable std::mutex mutex_;
  std::condition_variable readable_, woken_;
  std::map<size_t, EntryPointer> open_sources_;
  std::map<size_t, std::shared_ptr<analytics::Scene>> scenes_;  // By source.
  size_t sources_added_ = 0;
  std::deque<Result> results_;
  std::vector<Notice> notices_;
  std::string error_;
  bool complete_ = false;
};

}  // namespace darter::stream
