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
           std::function<void()> wake, std::optional<vision::Selection> selection = {});

  const RunOptions options;
  Meter meter;

  // ---- Sources

  // The last of its frames that an earlier run has finished, or -1.
  int64_t finished_frame(const Entry& source) const;
  // Whether those frames must be run again all the same, for the tracks or files that follow from them.
  bool replays() const { return analytics::is_wanted(options.tracking) || !sinks_.empty(); }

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

  // ---- The two halves of accept(), between which second models may run. Each goes in the source's order.

  // Adds the tracks and events. False if the source has failed for it.
  bool track(const Item& item, Result& result);
  void deliver(const Item& item, Result result, const StageTime& postprocessing);

  // ---- Client

  bool has_room() const override;
  bool has_ended() const override { return ended_; }
  const vision::Selection* selection() const override { return selection_ ? &*selection_ : nullptr; }
  void note_batch(std::span<const StageTime> stages, int items) override;
  void accept(const Item& item, Result result, const StageTime& postprocessing) override;
  void reject(const Item& item, const std::string& cause) override;
  void warn(const Item& item, const std::string& message) override;
  void abort(const std::string& error) override { end(error); }

 private:
  struct Followed {
    analytics::Scene scene;
    int connection;
  };

  struct Ready {
    Result result;
    media::Frame frame;  // Only for Result::image.
    std::vector<std::shared_future<void>> unfinished;
  };

  void tell_reader() const;
  bool ready() const { return complete_ || !results_.empty(); }
  // Ends the run with what `step` throws.
  void attempt(const std::string& subject, const std::function<void()>& step);

  const std::vector<std::unique_ptr<Sink>> sinks_;
  const size_t most_results_;
  const std::function<void()> wake_;
  const std::optional<vision::Selection> selection_;
  std::atomic<bool> ended_ = false;
  std::mutex end_mutex_;
  mutable std::mutex mutex_;
  std::condition_variable readable_, woken_;
  std::map<size_t, EntryPointer> open_sources_;
  std::map<size_t, std::shared_ptr<Followed>> scenes_;  // By source.
  size_t sources_added_ = 0;
  std::deque<Ready> results_;
  std::vector<Notice> notices_;
  std::string error_;
  bool complete_ = false;
};

}  // namespace darter::stream
