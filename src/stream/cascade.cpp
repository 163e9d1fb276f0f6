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
  bool tracked = false, failed = false;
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
  void reject(const Item& item, const std::string& cause) override { cascade_->answer(item, {}, cause); }
  void warn(const Item& item, const std::string& message) override {
    cascade_->warn(item,
                   text("{}: {}", static_cast<const Errand*>(item.token.get())->station->name, message));
  }
  void abort(const std::string& error) override { cascade_->abort("a second model has failed: " + error); }

 private:
  const std::shared_ptr<Cascade> cascade_;
};

void Cascade::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  jobs_.clear();
  desk_.reset();
}

void Cascade::accept(const Item& item, Result result, const StageTime& postprocessing) {
  const auto job =
      std::make_shared<Job>(Job{first_.scheduler.hold(item), item, std::move(result), postprocessing});
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  if (!desk_) desk_ = std::make_shared<Desk>(shared_from_this());
  jobs_[item.channel.get()].push_back(job);
  ask(job, first_, job->result, false);
  advance(item.channel.get());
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
    std::vector<Item> regions;
    for (Detection& found : result.detections) {
      if (!is_due(*job, *station, found)) continue;
      regions.push_back(
          {.frame = whole.frame,
           .source = whole.source,
           .number = whole.number,
           .client = desk_,
           .uploaded = whole.uploaded,
           .region = vision::region_for(found, {result.width, result.height}, reads),
           .token = std::make_shared<Errand>(Errand{job, station.get(), &found.then.emplace_back()})});
    }
    // A batch of lines is padded to its longest.
    if (reads) {
      std::ranges::stable_sort(regions, {}, [](const Item& line) {
        return 1.0 * line.region->size.width / line.region->size.height;
      });
    }
    job->awaited += regions.size();
    if (!regions.empty()) station->scheduler.submit(std::move(regions));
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
  constexpr double kRounding = 0.001;  // Of the frames' times.
  std::deque<JobPointer>& jobs = jobs_[channel];
  for (const JobPointer& job : jobs) {
    if (job->tracked) continue;
    if (job->awaited > 0) break;
    job->tracked = true;
    job->failed = job->failed || !run_->track(job->item, job->result);
    if (job->failed) continue;
    // What is due again is forgotten, and so are the tracks that have ended.
    const size_t source = job->item.source->id;
    const auto end = asked_.lower_bound({source + 1, nullptr, 0});
    for (auto entry = asked_.lower_bound({source, nullptr, 0}); entry != end;) {
      const double age = job->result.time - entry->second + kRounding;
      entry = age >= std::get<1>(entry->first)->every.count() ? asked_.erase(entry) : std::next(entry);
    }
    ask(job, first_, job->result, true);
    if (job->item.ends_source) asked_.erase(asked_.lower_bound({source, nullptr, 0}), end);
  }
  for (; !jobs.empty() && jobs.front()->tracked && jobs.front()->awaited == 0; jobs.pop_front()) {
    Job& job = *jobs.front();
    if (!job.failed) run_->deliver(job.item, std::move(job.result), job.postprocessing);
  }
  if (jobs.empty()) jobs_.erase(channel);
}

}  // namespace darter::stream
