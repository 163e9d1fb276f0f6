#include "stream/run_state.h"

#include <algorithm>
#include <utility>

namespace darter::stream {

RunState::RunState(std::vector<Entry> sources, RunOptions run_options, size_t most_results)
    : entries(std::move(sources)),
      options(std::move(run_options)),
      meter(entries.size(), options.trace),
      most_results_(most_results) {
  if (!options.annotate.empty()) annotator.emplace(options.annotate, entries);
}

void RunState::notify(Notice notice) {
  // Cameras can warn for ever, whether or not anyone listens. A source fails only once.
  constexpr size_t kMostUnread = 10'000;
  if (ended_) return;
  if (notice.failed) meter.count_failure();
  const std::lock_guard lock(mutex_);
  if (notice.failed || notices_.size() < kMostUnread) notices_.push_back(std::move(notice));
}

std::vector<Notice> RunState::take_notices() {
  const std::lock_guard lock(mutex_);
  return std::exchange(notices_, {});
}

bool RunState::has_room() const {
  const std::lock_guard lock(mutex_);
  return results_.size() < most_results_;
}

void RunState::deliver(Result result) {
  const std::lock_guard lock(mutex_);
  if (complete_) return;
  results_.push_back(std::move(result));
  readable_.notify_one();
}

bool RunState::wait(Seconds timeout) {
  constexpr Seconds kLongest{1e9};  // Any more would overflow the clock.
  std::unique_lock lock(mutex_);
  return readable_.wait_for(lock, std::min(timeout, kLongest), [&] { return ready(); });
}

std::optional<Result> RunState::next(bool& made_room) {
  std::unique_lock lock(mutex_);
  readable_.wait(lock, [&] { return ready(); });
  if (results_.empty()) {
    if (!error_.empty()) throw Error(error_);
    return std::nullopt;
  }
  made_room = results_.size() == most_results_;
  Result result = std::move(results_.front());
  results_.pop_front();
  return result;
}

void RunState::end(const std::string& error) {
  const std::lock_guard ending(end_mutex_);
  if (ended_.exchange(true)) return;
  std::string first_error = error;
  const auto attempt = [&](auto& output) {
    try {
      output.close();
    } catch (const std::exception& failure) {
      if (first_error.empty()) first_error = failure.what();
    }
  };
  if (annotator) attempt(*annotator);
  attempt(meter);

  const std::lock_guard lock(mutex_);
  error_ = first_error;
  complete_ = true;
  readable_.notify_all();
  woken_.notify_all();
}

void RunState::sleep(Seconds time) {
  std::unique_lock lock(mutex_);
  woken_.wait_for(lock, time, [&] { return complete_; });
}

}  // namespace darter::stream
