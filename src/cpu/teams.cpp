#include "cpu/teams.h"

#include <utility>

namespace darter::cpu {
namespace {

// Long beside the tens of microseconds that waking the next caller takes, and short beside a frame.
constexpr std::chrono::milliseconds kLongestTurn{4};

}  // namespace

Teams::Teams(const Options& options) : options_(options) {
  if (options.threads > 1)
    shared_->idle.push_back(&shared_->pools.emplace_back(options.threads, options.pin));
}

Teams::~Teams() { process_.abandon_in_child(shared_); }

ThreadPool* Teams::take() {
  if (options_.threads == 1 || process_.is_forked()) return &alone_;
  std::unique_lock lock(shared_->mutex);
  // Pinned teams would all sit on the same cores.
  const bool has_room = !options_.pin && (shared_->pools.size() + 1) * options_.threads <= options_.cores;
  if (shared_->idle.empty() && has_room)
    shared_->idle.push_back(&shared_->pools.emplace_back(options_.threads, false));

  const uint64_t ticket = drawn_++;
  shared_->returned.wait(lock, [&] { return served_ == ticket && !shared_->idle.empty(); });
  ThreadPool* pool = shared_->idle.back();
  shared_->idle.pop_back();
  if (++served_ != drawn_) shared_->returned.notify_all();
  return pool;
}

void Teams::put_back(ThreadPool* pool) {
  if (pool == &alone_) return;
  const std::lock_guard lock(shared_->mutex);
  shared_->idle.push_back(pool);
  shared_->returned.notify_all();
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
