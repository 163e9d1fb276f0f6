#include "cpu/thread_pool.h"

#include <chrono>

#include <system_error>
#include <utility>

#include "base/format.h"

namespace darter::cpu {
namespace {

constexpr std::chrono::microseconds kLongestSpin{100};

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

std::vector<int> allowed_cores() {
  cpu_set_t allowed;
  std::vector<int> cores;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

void pin_this_thread(int core) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(core, &only);
  sched_setaffinity(0, sizeof only, &only);
}

}  // namespace

template <class Ready>
void ThreadPool::Signal::wait(Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestSpin;
  while (std::chrono::steady_clock::now() < deadline) {
    if (ready()) return;
    relax();
  }
  // Either notify() sees the sleeper, or the sleeper sees what was changed before notify().
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, ready);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  { const std::lock_guard until_asleep(mutex_); }
  changed_.notify_all();
}

ThreadPool::ThreadPool(int threads, bool pin) : shares_(threads) {
  if (pin) cores_ = allowed_cores();
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}; ask for fewer", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

ThreadPool::PinnedCaller::PinnedCaller(const ThreadPool& pool)
    : pinned_(!pool.cores_.empty() && sched_getaffinity(0, sizeof before_, &before_) == 0) {
  if (pinned_) pin_this_thread(pool.cores_[0]);
}

ThreadPool::PinnedCaller::~PinnedCaller() {
  if (pinned_) sched_setaffinity(0, sizeof before_, &before_);
}

void ThreadPool::stop() {
  stopping_ = true;
  started_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_job(int64_t count, ErasedTask job) {
  if (count <= 1 || workers_.empty()) {
    for (int64_t index = 0; index < count; ++index) job.call(job.task, index, 0);
    return;
  }
  job_ = job;
  unfinished_ = count;
  for (int thread = 0; thread < threads(); ++thread) {
    const auto boundary = [&](int index) { return static_cast<uint32_t>(count * index / threads()); };
    shares_[thread].unclaimed.store({boundary(thread), boundary(thread + 1)}, std::memory_order_release);
  }
  ++jobs_started_;
  started_.notify();
  work(0);
  finished_.wait([this] { return unfinished_ == 0; });
  if (failed_) {
    failed_ = false;
    std::rethrow_exception(std::exchange(error_, nullptr));
  }
}

void ThreadPool::serve(int thread) {
  if (!cores_.empty()) pin_this_thread(cores_[thread % cores_.size()]);
  for (uint64_t seen = 0; !stopping_;) {
    started_.wait([&] { return jobs_started_ != seen || stopping_; });
    seen = jobs_started_;
    work(thread);
  }
}

void ThreadPool::work(int thread) {
  int64_t done = 0;
  for (int distance = 0; distance < threads(); ++distance) {
    std::atomic<Unclaimed>& share = shares_[(thread + distance) % threads()].unclaimed;
    const bool own = distance == 0;
    for (Unclaimed left = share; left.begin < left.end; left = share) {
      const Unclaimed rest = own ? Unclaimed{left.begin + 1, left.end} : Unclaimed{left.begin, left.end - 1};
      if (!share.compare_exchange_weak(left, rest)) continue;
      try {
        job_.call(job_.task, own ? left.begin : rest.end, thread);
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      ++done;
    }
  }
  if (done > 0 && (unfinished_ -= done) == 0) finished_.notify();
}

}  // namespace darter::cpu
