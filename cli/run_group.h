#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "serve/events/outlets.h"

namespace darter::cli {

// The runs of one `darter run`, read as if they were one: a run for each stream of a pipeline file, or for
// each device. One thread adds and reads them; any may cancel them or ask for the summary once all are added.
class RunGroup {
 public:
  // Deals the sources out over the devices that the options name.
  void start(const std::string& model, const PipelineOptions& options, const std::vector<Source>& sources,
             const RunOptions& run_options);
  void start(const config::PipelineFile& file);

  // As those of a Run.
  bool wait(Seconds timeout);
  std::optional<Result> next();
  std::vector<Notice> take_notices();
  Summary summary() const;
  void cancel();

  // Of the pipeline file's broker and snapshots.
  std::string metrics() const { return outlets_.metrics(); }

 private:
  struct Member {
    std::optional<config::StreamEntry> stream;
    bool queued = false, ended = false;
    std::optional<Run> run;
  };

  void add(Pipeline& pipeline, const std::vector<Source>& sources, RunOptions options,
           std::optional<config::StreamEntry> stream = std::nullopt);
  void enqueue(Member& member);

  serve::Outlets outlets_;
  std::mutex mutex_;
  std::condition_variable stirred_;
  std::deque<Member*> ready_;  // Those that may have a result, in turn.
  std::deque<Member> members_;
  size_t running_ = 0;
  bool share_batches_ = false;
  std::optional<Result> taken_;
  std::vector<Notice> notices_;
  int64_t failed_folders_ = 0;
};

}  // namespace darter::cli
