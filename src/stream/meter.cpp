#include "stream/meter.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

namespace darter::stream {
namespace {

struct StageInfo {
  const char* name;
  int row;  // In the trace. Zero gives each thread its own.
  const char* row_name;
};

constexpr std::array<StageInfo, kStages> kStageInfo{{
    {"decode", 0, "decode"},
    {"upload", 1, "copy to device"},
    {"preprocess", 2, "compute"},
    {"infer", 2, "compute"},
    {"download", 3, "copy to host"},
    {"postprocess", 4, "results"},
    {"annotate", 4, "results"},
    {"output", 5, "output"},
    {"then", 0, "second model"},
}};

}  // namespace

Meter::Meter(const std::string& trace_path, Seconds timeout) : timeout_(timeout) {
  if (!trace_path.empty()) trace_.emplace(trace_path, start_);
}

void Meter::add_source() {
  const std::lock_guard lock(mutex_);
  ++sources_;
}

void Meter::count_waiting(int change) {
  const std::lock_guard lock(mutex_);
  if (waiting_ == 0) last_progress_ = Clock::now();
  waiting_ += change;
}

void Meter::open_stream(size_t source, const std::string& address, const std::string& name, bool live) {
  const std::lock_guard lock(mutex_);
  streams_[source] = {.source = address, .live = live, .name = name};
  progress_[source] = std::nullopt;
}

void Meter::update_stream(size_t source, const std::function<void(Summary::Stream&)>& change) {
  const std::lock_guard lock(mutex_);
  change(streams_.at(source));
}

void Meter::set_progress(size_t source, std::optional<double> share) {
  const std::lock_guard lock(mutex_);
  progress_[source] = share;
}

void Meter::end_source(size_t source) {
  const std::lock_guard lock(mutex_);
  progress_.erase(source);
  ++ended_sources_;
  if (const auto stream = streams_.find(source); stream != streams_.end()) {
    stream->second.up = false;
    stream->second.ended = true;
  }
}

void Meter::count_result(size_t source, Seconds latency, const std::vector<Count>& counts) {
  const std::lock_guard lock(mutex_);
  ++totals_.frames;
  --waiting_;
  const Clock::time_point now = Clock::now();
  usual_wait_ = std::min<Seconds>(now - std::exchange(last_progress_, now), 2 * usual_wait_ + timeout_);
  const auto found = streams_.find(source);
  if (found == streams_.end()) return;
  Summary::Stream& stream = found->second;
  const auto& bounds = Summary::kLatencyBounds;
  ++stream.frames;
  stream.counts = counts;
  ++stream.latency_counts[std::lower_bound(bounds.begin(), bounds.end(), latency.count()) - bounds.begin()];
  stream.latency_sum += latency;
}

void Meter::count_dropped(size_t source, int64_t frames) {
  const std::lock_guard lock(mutex_);
  totals_.dropped += frames;
  streams_.at(source).dropped += frames;
}

void Meter::count_batch() {
  const std::lock_guard lock(mutex_);
  ++totals_.batches;
  if (trace_) trace_->check();
}

void Meter::count_failure() {
  const std::lock_guard lock(mutex_);
  ++totals_.failed_sources;
}

void Meter::count_decoders(int change) {
  const std::lock_guard lock(mutex_);
  decoders_ += change;
}

void Meter::add_time(Stage stage, Clock::time_point start, Seconds length, int frames) {
  const std::lock_guard lock(mutex_);
  const auto index = static_cast<size_t>(stage);
  busy_[index] += stage == Stage::decode ? length / std::max(decoders_, 1) : length;
  if (!trace_) return;
  const StageInfo& info = kStageInfo[index];
  trace_->add(info.name, info.row != 0 ? info.row : kStages + gettid(), info.row_name, start, length, frames);
}

void Meter::close() {
  const std::lock_guard lock(mutex_);
  if (!end_) end_ = Clock::now();
  if (trace_) trace_->close();
}

Summary Meter::summary() const {
  const std::lock_guard lock(mutex_);
  Summary summary = totals_;
  summary.elapsed = end_.value_or(Clock::now()) - start_;
  // A slow model on a small machine may take longer than the timeout for every frame.
  summary.stalled =
      !end_ && waiting_ > 0 && Clock::now() - last_progress_ > std::max(timeout_, 3 * usual_wait_);
  for (const auto& stream : streams_) summary.streams.push_back(stream.second);
  for (int stage = 0; stage < kStages; ++stage)
    summary.stages.push_back({kStageInfo[stage].name, busy_[stage]});
  if (summary.stages.back().busy.count() == 0) summary.stages.pop_back();  // There is no second model.

  auto done = static_cast<double>(ended_sources_);
  for (const auto& [source, share] : progress_) {
    if (!share) return summary;
    done += std::clamp(*share, 0.0, 1.0);
  }
  summary.progress = sources_ == 0 ? 1 : done / static_cast<double>(sources_);
  return summary;
}

}  // namespace darter::stream
