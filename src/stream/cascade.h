// Takes a run's results through the second models and the tracker.
//
//   first model -> models for every frame -> tracker -> models that run once in a while -> the run
//
// The tracker comes between the two kinds, since it uses the embeddings of the one and the other needs its
// tracks. The regions of all frames share batches, and each frame waits at the two arrows in the middle for
// those before it in its channel. It keeps its place in that channel all the way, which bounds their number.
// The tracker and the sinks run on the first station's followers, one step of a channel at a time, so that a
// crowd on one camera holds up no other.
#pragma once

#include "stream/run_state.h"
#include "stream/station.h"

namespace darter::stream {

class Cascade : public Client, public std::enable_shared_from_this<Cascade> {
 public:
  Cascade(std::shared_ptr<RunState> run, Station& first) : run_(std::move(run)), first_(first) {}

  // Drops the frames that are on their way. Call it after the run has ended, while the stations exist.
  void close();

  bool has_room() const override { return run_->has_room(); }
  bool has_ended() const override { return run_->has_ended(); }
  const vision::Selection* selection() const override { return run_->selection(); }
  void note_batch(std::span<const StageTime> stages, int items) override { run_->note_batch(stages, items); }
  void accept(const Item& item, Result result, const StageTime& postprocessing) override;
  void end_batch() override;
  void reject(const Item& item, const std::string& cause) override { run_->reject(item, cause); }
  void warn(const Item& item, const std::string& message) override { run_->warn(item, message); }
  void abort(const std::string& error) override { run_->abort(error); }

 private:
  struct Job;
  struct Errand;
  class Desk;
  using JobPointer = std::shared_ptr<Job>;

  struct Queue {
    std::deque<JobPointer> jobs;
    size_t tracked = 0;  // Of the first jobs.
    bool busy = false;   // A follower has it.

    bool can_track() const;
    bool can_deliver() const;
  };

  // These need the lock.
  void ask(const JobPointer& job, const Station& asker, Result& result, bool once_in_a_while);
  void ask_about_tracks(const JobPointer& job);
  bool is_due(const Job& job, const Station& station, const Detection& found);
  void submit_regions();
  void advance(const Channel* channel);

  void follow(const Channel* channel);
  void answer(const Item& item, std::optional<Result> result, const std::string& error);

  const std::shared_ptr<RunState> run_;
  Station& first_;
  std::mutex mutex_;
  std::shared_ptr<Desk> desk_;
  std::map<const Channel*, Queue> queues_;
  // Regions wait here until their frames' batch has been read, or the first few would make a batch of their
  // own.
  std::map<Station*, std::vector<Item>> regions_;
  int followers_at_work_ = 0;
  std::condition_variable rested_;
  // When a model last ran on a track, by source, model and track.
  std::map<std::tuple<size_t, const Station*, int64_t>, double> asked_;
  bool closed_ = false;
};

}  // namespace darter::stream
