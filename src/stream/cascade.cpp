#include "stream/cascade.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace darter::stream {

// One frame.
struct Cascade::Job {
  std::shared_ptr<void> place;  // It comes first, so that it is given up after the frame.
  Item item;
  Result result;
  StageTime postprocessing;
  size_t awaited = 0;
  bool failed = false;
};

// One region's way through one model.
struct Cascade::Errand {
  JobPointer job;
  const Station* station;
  Result* answer;  // Within the job's result.
};

// The client of the regions.
class Cascade::Desk : public Client {
 public:
  explicit Desk(std::shared_ptr<Cascade> cascade) : cascade_(std::move(cascade)) {}

  bool has_room() const override { return true; }
  bool has_ended() const override { return cascade_->has_ended(); }
  void note_batch(std::span<const StageTime> stages, int items) override {
    for (const StageTime& time : stages) {
      if (time.stage == Stage::preprocess || time.stage == Stage::infer)
        cascade_->run_->meter.add_time(Stage::then, time.start, time.length, items);
    }
  }
  void accept(const Item& item, Result result, const StageTime& /*postprocessing*/) override {
    cascade_->answer(item, std::move(result), "");
  }
  void end_batch() override { cascade_->end_batch(); }
  void reject(const Item& item, const std::string& cause) override { cascade_->answer(item, {}, cause); }
  void warn(const Item& item, const std::string& message) override {
    cascade_->warn(item,
                   text("{}: {}", static_cast<const Errand*>(item.token.get())->station->name, message));
  }
  void abort(const std::string& error) override { cascade_->abort("a second model has failed: " + error); }

 private:
  const std::shared_ptr<Cascade> cascade_;
};

bool Cascade::Queue::can_track() const { return tracked < jobs.size() && jobs[tracked]->awaited == 0; }
bool Cascade::Queue::can_deliver() const { return tracked > 0 && jobs.front()->awaited == 0; }

void Cascade::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  rested_.wait(lock, [&] { return followers_at_work_ == 0; });
  regions_.clear();
  queues_.clear();
  desk_.reset();
}

void Cascade::accept(const Item& item, Result result, const StageTime& postprocessing) {
  const auto job =
      std::make_shared<Job>(Job{first_.scheduler.hold(item), item, std::move(result), postprocessing});
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  if (!desk_) desk_ = std::make_shared<Desk>(shared_from_this());
  queues_[item.channel.get()].jobs.push_back(job);
  ask(job, first_, job->result, false);
  advance(item.channel.get());
}

void Cascade::end_batch() {
  const std::lock_guard lock(mutex_);
  submit_regions();
}

bool Cascade::is_due(const Job& job, const Station& station, const Detection& found) {
  if (!station.only.empty() && !std::ranges::binary_search(station.only, found.id)) return false;
  if (station.every.count() == 0) return true;
  return found.track != 0 &&
         asked_.try_emplace({job.item.source->id, &station, found.track}, job.result.time).second;
}

void Cascade::ask(const JobPointer& job, const Station& asker, Result& result, bool once_in_a_while) {
  const Item& whole = job->item;
  // The answers must not move while they are awaited.
  for (Detection& found : result.detections) found.then.reserve(asker.then.size());
  for (const std::unique_ptr<Station>& station : asker.then) {
    if ((station->every.count() > 0) != once_in_a_while) continue;
    const bool reads = station->traits().kind == TaskKind::read;
    for (Detection& found : result.detections) {
      if (!is_due(*job, *station, found)) continue;
      ++job->awaited;
      regions_[station.get()].push_back(
          {.frame = whole.frame,
           .source = whole.source,
           .number = whole.number,
           .client = desk_,
           .uploaded = whole.uploaded,
           .region = vision::region_for(found, {result.width, result.height}, reads),
           .token = std::make_shared<Errand>(Errand{job, station.get(), &found.then.emplace_back()})});
    }
  }
}

void Cascade::ask_about_tracks(const JobPointer& job) {
  constexpr double kRounding = 0.001;  // Of the frames' times.
  // What is due again is forgotten, and so are the tracks that have ended.
  const size_t source = job->item.source->id;
  const auto end = asked_.lower_bound({source + 1, nullptr, 0});
  for (auto entry = asked_.lower_bound({source, nullptr, 0}); entry != end;) {
    const double age = job->result.time - entry->second + kRounding;
    entry = age >= std::get<1>(entry->first)->every.count() ? asked_.erase(entry) : std::next(entry);
  }
  ask(job, first_, job->result, true);
  if (job->item.ends_source) asked_.erase(asked_.lower_bound({source, nullptr, 0}), end);
  if (job->awaited > 0) submit_regions();
}

void Cascade::submit_regions() {
  for (auto& [station, regions] : std::exchange(regions_, {})) {
    // A batch of lines is padded to its longest.
    if (station->traits().kind == TaskKind::read) {
      std::ranges::stable_sort(regions, {}, [](const Item& line) {
        return 1.0 * line.region->size.width / line.region->size.height;
      });
    }
    station->scheduler.submit(std::move(regions));
  }
}

void Cascade::answer(const Item& item, std::optional<Result> result, const std::string& error) {
  const auto& [job, station, slot] = *static_cast<const Errand*>(item.token.get());
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  if (result) {
    *slot = std::move(*result);
    slot->name = station->name;
    ask(job, *station, *slot, false);
  } else if (!std::exchange(job->failed, true)) {
    run_->reject(item, text("{}: {}", station->name, error));
  }
  if (--job->awaited == 0) advance(job->item.channel.get());
}

void Cascade::advance(const Channel* channel) {
  Queue& queue = queues_.at(channel);
  if (queue.busy || !(queue.can_track() || queue.can_deliver())) return;
  queue.busy = true;
  first_.followers.post([cascade = shared_from_this(), channel] { cascade->follow(channel); });
}

void Cascade::follow(const Channel* channel) {
  std::unique_lock lock(mutex_);
  if (closed_) return;
  ++followers_at_work_;
  Queue& queue = queues_.at(channel);
  if (queue.can_track()) {
    const JobPointer job = queue.jobs[queue.tracked];
    lock.unlock();
    job->failed = job->failed || !run_->track(job->item, job->result);
    lock.lock();
    ++queue.tracked;
    if (!job->failed) ask_about_tracks(job);
  }
  if (queue.can_deliver()) {
    JobPointer job = std::move(queue.jobs.front());
    queue.jobs.pop_front();
    --queue.tracked;
    lock.unlock();
    if (!job->failed) run_->deliver(job->item, std::move(job->result), job->postprocessing);
    job.reset();
    lock.lock();
  }
  queue.busy = false;
  if (queue.jobs.empty()) {
    queues_.erase(channel);
  } else {
    advance(channel);
  }
  if (--followers_at_work_ == 0) rested_.notify_all();
}

}  // namespace darter::stream
