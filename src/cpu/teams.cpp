#include "cpu/teams.h"

#include <utility>

namespace darter::cpu {
namespace {

// Long beside the tens of microseconds that waking the next caller takes, and short beside a frame.
constexpr std::chrono::milliseconds kLongestTurn{4};

}  // namespace

Teams::Teams(const Options& options) : options_(options) {
  idle_.push_back(&pools_.emplace_back(options.threads, options.pin));
}

ThreadPool* Teams::take() {
  std::unique_lock lock(mutex_);
  // A team of one is only its caller, so it serves any number of them at once.
  if (options_.threads == 1) return &pools_.front();
  // Pinned teams would all sit on the same cores.
  const bool has_room = !options_.pin && (pools_.size() + 1) * options_.threads <= options_.cores;
  if (idle_.empty() && has_room) idle_.push_back(&pools_.emplace_back(options_.threads, false));

  const uint64_t ticket = drawn_++;
  returned_.wait(lock, [&] { return served_ == ticket && !idle_.empty(); });
  ThreadPool* pool = idle_.back();
  idle_.pop_back();
  if (++served_ != drawn_) returned_.notify_all();
  return pool;
}

void Teams::put_back(ThreadPool* pool) {
  if (options_.threads == 1) return;
  const std::lock_guard lock(mutex_);
  idle_.push_back(pool);
  returned_.notify_all();
}

Teams::Turn::Turn(Teams& teams) : teams_(teams), pool_(teams.take()) {}

Teams::Turn::~Turn() {
  if (pool_) teams_.put_back(pool_);
}

void Teams::Turn::give_way() {
  if (teams_.drawn_ == teams_.served_ || std::chrono::steady_clock::now() - start_ < kLongestTurn) return;
  teams_.put_back(std::exchange(pool_, nullptr));
  pool_ = teams_.take();
  start_ = std::chrono::steady_clock::now();
}

}  // namespace darter::cpu
