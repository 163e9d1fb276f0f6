#include "stream/run_state.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "vision/draw/results.h"

namespace darter::stream {

RunState::RunState(RunOptions run_options, std::vector<std::unique_ptr<Sink>> sinks, size_t most_results,
                   std::function<void()> wake, std::optional<vision::Selection> selection)
    : options(std::move(run_options)),
      meter(options.trace, options.timeout),
      sinks_(std::move(sinks)),
      most_results_(most_results),
      wake_(std::move(wake)),
      selection_(std::move(selection)) {}

int64_t RunState::finished_frame(const Entry& source) const {
  const auto found = options.resume.find(source.location.name);
  return found != options.resume.end() ? found->second : -1;
}

void RunState::tell_reader() const {
  if (options.on_ready) options.on_ready();
}

void RunState::add_source(const EntryPointer& source) {
  {
    const std::lock_guard lock(mutex_);
    source->id = sources_added_++;
    if (ended_) source->stopped = true;
    open_sources_[source->id] = source;
  }
  meter.add_source();
  for (const auto& sink : sinks_) sink->open_source(*source);
}

void RunState::stop_source(Entry& source) {
  const std::lock_guard lock(mutex_);
  source.stopped = true;
  woken_.notify_all();
}

void RunState::fail_source(Entry& source, const std::string& cause) {
  if (!source.stopped.exchange(true)) notify({source.location.name, cause, true});
  stop_source(source);
}

void RunState::end_source(const Entry& source, bool items_follow) {
  meter.end_source(source.id);
  if (!items_follow) {
    attempt("", [&] {
      for (const auto& sink : sinks_) sink->end_source(source);
    });
  }
  const std::lock_guard lock(mutex_);
  open_sources_.erase(source.id);
  if (!items_follow) scenes_.erase(source.id);
}

void RunState::sleep(const Entry& source, Seconds time) {
  std::unique_lock lock(mutex_);
  woken_.wait_for(lock, time, [&] { return source.stopped.load(); });
}

void RunState::attempt(const std::string& subject, const std::function<void()>& step) {
  try {
    if (!ended_) step();
  } catch (const std::exception& error) {
    end(subject.empty() ? error.what() : text("{}: {}", subject, error.what()));
  }
}

void RunState::notify(Notice notice) {
  // Cameras can warn for ever, whether or not anyone listens. A source fails only once.
  constexpr size_t kMostUnread = 10'000;
  if (ended_) return;
  if (notice.failed) meter.count_failure();
  std::unique_lock lock(mutex_);
  if (notice.failed || notices_.size() < kMostUnread) notices_.push_back(std::move(notice));
  lock.unlock();
  tell_reader();
}

std::vector<Notice> RunState::take_notices() {
  const std::lock_guard lock(mutex_);
  return std::exchange(notices_, {});
}

bool RunState::has_room() const {
  const std::lock_guard lock(mutex_);
  return results_.size() < most_results_;
}

void RunState::note_batch(std::span<const StageTime> stages, int items) {
  attempt("", [&] {
    meter.count_batch();
    for (const StageTime& time : stages) meter.add_time(time.stage, time.start, time.length, items);
  });
}

bool RunState::track(const Item& item, Result& result) {
  if (!analytics::is_wanted(options.tracking)) return true;
  std::unique_lock lock(mutex_);
  std::shared_ptr<Followed>& known = scenes_[item.source->id];
  if (!known)
    known = std::make_shared<Followed>(Followed{analytics::Scene(options.tracking), item.connection});
  const std::shared_ptr<Followed> followed = known;
  if (item.ends_source) scenes_.erase(item.source->id);
  lock.unlock();
  try {
    followed->scene.update(result, std::exchange(followed->connection, item.connection) != item.connection);
    return true;
  } catch (const std::exception& error) {
    reject(item, error.what());
    return false;
  }
}

void RunState::deliver(const Item& item, Result result, const StageTime& postprocessing) {
  attempt(item.source->location.name, [&] {
    meter.add_time(postprocessing.stage, postprocessing.start, postprocessing.length, 1);
    const auto start = Clock::now();
    result.name = options.name;
    if (item.kind == Item::Kind::live) {
      const Seconds now = std::chrono::system_clock::now().time_since_epoch();
      result.wall_time = now.count() - Seconds(start - item.frame.arrived).count();
    }
    std::vector<std::shared_future<void>> unfinished;
    for (const auto& sink : sinks_) {
      sink->write(item, result);
      if (auto rest = sink->take_unfinished(*item.source); rest.valid())
        unfinished.push_back(std::move(rest));
      if (item.ends_source) sink->end_source(*item.source);
    }
    if (!sinks_.empty()) meter.add_time(Stage::annotate, start, Clock::now() - start, 1);
    meter.count_result(item.source->id, Clock::now() - item.frame.arrived, result.counts);
    if (item.kind != Item::Kind::live && item.number <= finished_frame(*item.source)) return;
    std::unique_lock lock(mutex_);
    if (complete_) return;
    results_.push_back(
        {std::move(result), options.keep_images ? item.frame : media::Frame{}, std::move(unfinished)});
    readable_.notify_one();
    lock.unlock();
    tell_reader();
  });
}

void RunState::accept(const Item& item, Result result, const StageTime& postprocessing) {
  if (track(item, result)) deliver(item, std::move(result), postprocessing);
}

void RunState::reject(const Item& item, const std::string& cause) {
  meter.count_waiting(-1);
  fail_source(*item.source, cause);
}

void RunState::warn(const Item& item, const std::string& message) {
  notify({item.source->location.name, message});
}

bool RunState::wait(Seconds timeout) {
  constexpr Seconds kLongest{1e9};  // Any more would overflow the clock.
  std::unique_lock lock(mutex_);
  return readable_.wait_for(lock, std::min(timeout, kLongest), [&] { return ready(); });
}

std::optional<Result> RunState::next() {
  std::unique_lock lock(mutex_);
  readable_.wait(lock, [&] { return ready(); });
  if (results_.empty()) {
    if (!error_.empty()) throw Error(error_);
    return std::nullopt;
  }
  const bool made_room = results_.size() == most_results_;
  auto [result, frame, unfinished] = std::move(results_.front());
  results_.pop_front();
  lock.unlock();
  if (made_room) wake_();
  try {
    for (const std::shared_future<void>& rest : unfinished) rest.get();
  } catch (const std::exception& error) {
    end(error.what());
    throw Error(text("{}: {}", result.source, error.what()));
  }
  if (frame.owner) result.image = vision::to_canvas(frame.picture);
  return std::move(result);
}

void RunState::end(const std::string& error) {
  const std::lock_guard ending(end_mutex_);
  if (ended_.exchange(true)) return;
  std::string first_error = error;
  const auto close = [&](auto& output) {
    try {
      output.close();
    } catch (const std::exception& failure) {
      if (first_error.empty()) first_error = failure.what();
    }
  };
  for (const auto& sink : sinks_) close(*sink);
  close(meter);

  std::unique_lock lock(mutex_);
  for (const auto& [id, source] : open_sources_) source->stopped = true;
  error_ = first_error;
  complete_ = true;
  readable_.notify_all();
  woken_.notify_all();
  lock.unlock();
  wake_();
  tell_reader();
}

}  // namespace darter::stream
