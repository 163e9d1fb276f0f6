#include "serve/streams/stream.h"

#include "base/format.h"
#include "serve/log.h"

namespace darter::serve {
namespace {

using config::Node;

Node counts_of(const Summary::Stream& stream) {
  Node counts = Node::map();
  for (const Count& count : stream.counts) {
    counts.set(count.name, count.is_zone ? Node::map({{"inside", count.inside}})
                                         : Node::map({{"left", count.left}, {"right", count.right}}));
  }
  return counts;
}

}  // namespace

ServedStream::ServedStream(StreamPlan stream_plan, size_t replica_index, std::shared_ptr<Audience> listeners)
    : plan(std::move(stream_plan)), replica(replica_index), audience(std::move(listeners)) {}

void ServedStream::start(Outlets& outlets) {
  try {
    if (!plan.model) throw Error(plan.problem);
    const auto started =
        std::make_shared<Run>(plan.model->pipeline(replica).run({plan.entry.source}, plan.entry.options));
    audience->set_over(false);
    thread_ = std::thread([this, started, &outlets] { hand_out(*started, outlets); });
    const std::lock_guard lock(mutex_);
    run_ = started;
  } catch (const std::exception& error) {
    note(error.what(), true);
    audience->set_over(true);
  }
}

void ServedStream::cancel() {
  cancelled_ = true;
  if (const std::shared_ptr<Run> running = run()) running->cancel();
}

void ServedStream::stop() {
  cancel();
  if (thread_.joinable()) thread_.join();
  std::unique_lock lock(mutex_);
  if (run_) last_ = run_->summary();
  const std::shared_ptr<Run> last = std::move(run_);
  lock.unlock();
  // Its successor may need the same port or device, which is free only once the Run has gone. Others hold it
  // just for a snapshot.
  while (last.use_count() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

std::shared_ptr<Run> ServedStream::run() const {
  const std::lock_guard lock(mutex_);
  return run_;
}

void ServedStream::hand_out(Run& run, Outlets& outlets) {
  try {
    for (bool more = true; more;) {
      if (run.wait(Seconds(0.2))) {
        const std::optional<Result> result = run.next();
        more = result.has_value();
        if (result) {
          rate_.count();
          audience->tell(*result);
          outlets.report(*result, plan.entry, run);
          const std::lock_guard lock(mutex_);
          size_ = {result->width, result->height};
        }
      }
      for (const Notice& notice : run.take_notices()) note(notice.message, notice.failed);
    }
  } catch (const std::exception& error) {
    note(error.what(), true);
    run.cancel();
  }
  if (cancelled_) return;
  audience->set_over(true);
  const std::lock_guard lock(mutex_);
  ended_ = true;
}

void ServedStream::note(const std::string& message, bool failed) {
  log_line(text("{}: {}: {}", failed ? "error" : "warning", plan.entry.name, message));
  const std::lock_guard lock(mutex_);
  if (!failed_) message_ = message;
  failed_ |= failed;
}

bool ServedStream::is_over() const {
  const std::lock_guard lock(mutex_);
  return failed_ || ended_;
}

bool ServedStream::has_ended_well() const {
  const std::lock_guard lock(mutex_);
  return ended_ && !failed_;
}

std::array<int, 2> ServedStream::size() const {
  const std::lock_guard lock(mutex_);
  return size_;
}

Summary ServedStream::summary() const {
  std::unique_lock lock(mutex_);
  Summary summary = run_ ? run_->summary() : last_;
  lock.unlock();
  // A folder has a stream for each of its videos, and a source that has not answered yet has none.
  Summary::Stream whole = summary.streams.empty() ? Summary::Stream{} : summary.streams.back();
  whole.name = plan.entry.name;
  whole.frames = summary.frames;
  whole.dropped = summary.dropped;
  summary.streams = {whole};
  return summary;
}

Node ServedStream::describe() const {
  const Summary::Stream stream = summary().streams[0];
  const std::lock_guard lock(mutex_);
  const char* state = failed_            ? "failed"
                      : ended_           ? "ended"
                      : stream.up        ? "up"
                      : message_.empty() ? "connecting"
                                         : "down";
  Node status = Node::map({{"state", state},
                           {"rate", rate_.per_second()},
                           {"frames", stream.frames},
                           {"dropped", stream.dropped},
                           {"reconnects", stream.reconnects},
                           {"counts", counts_of(stream)}});
  if (!message_.empty() && (failed_ || !stream.up)) status.set("message", message_);
  if (plan.model) status.set("device", plan.model->device(replica));
  if (size_[0] > 0) {
    status.set("width", size_[0]);
    status.set("height", size_[1]);
  }
  Node entry = Node::map({{"name", plan.entry.name}});
  const Node shown = plan.entry.shown();
  for (const Node& key : shown.items) entry.set(key.key, key);
  entry.set("status", std::move(status));
  return entry;
}

std::optional<Tensor> ServedStream::snapshot() {
  const std::shared_ptr<Run> running = run();
  return running ? running->snapshot() : std::nullopt;
}

}  // namespace darter::serve
