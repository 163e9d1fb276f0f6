#include "serve/models/gate.h"

#include "base/format.h"
#include "serve/http/message.h"

namespace darter::serve {
namespace {

using Clock = std::chrono::steady_clock;

// Clients commonly give up after 30 seconds or a minute, and work for one that has gone is wasted.
constexpr Seconds kLongestQueueing{20};

}  // namespace

Gate::Pass::Pass(Gate& gate) : gate_(gate) {
  std::unique_lock lock(gate.mutex_);
  gate.refuse_if_full();
  if (gate.inside_ < gate.width_) {
    ++gate.inside_;
  } else {
    gate.queue_.push_back(this);
    called_.wait(lock, [&] { return has_turn_; });
  }
  entered_ = Clock::now();
}

Gate::Pass::~Pass() {
  constexpr double kWeight = 0.05;
  const Clock::time_point now = Clock::now();
  const Seconds latency = now - arrived_;
  const auto& bounds = Summary::kLatencyBounds;
  gate_.rate_.count();
  const std::lock_guard lock(gate_.mutex_);
  gate_.usual_stay_ += kWeight * (now - entered_ - gate_.usual_stay_);
  ++gate_.tally_.answered;
  ++gate_.tally_
        .latency_counts[std::lower_bound(bounds.begin(), bounds.end(), latency.count()) - bounds.begin()];
  gate_.tally_.latency_sum += latency;
  if (gate_.queue_.empty()) {
    --gate_.inside_;
    return;
  }
  gate_.queue_.front()->has_turn_ = true;
  gate_.queue_.front()->called_.notify_one();
  gate_.queue_.pop_front();
}

void Gate::require_room() {
  const std::lock_guard lock(mutex_);
  refuse_if_full();
}

void Gate::refuse_if_full() {
  const Seconds wait = usual_stay_ * (static_cast<double>(queue_.size()) / static_cast<double>(width_));
  if (inside_ < width_ || (queue_.size() < longest_queue_ && wait < kLongestQueueing)) return;
  ++tally_.refused;
  throw Refusal(429,
                text("the server is overloaded: {} such requests are waiting; try again", queue_.size()));
}

Gate::Tally Gate::tally() const {
  const std::lock_guard lock(mutex_);
  Tally tally = tally_;
  tally.queued = std::ssize(queue_);
  return tally;
}

}  // namespace darter::serve
