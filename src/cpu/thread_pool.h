#pragma once

#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace darter::cpu {

// Runs the tasks of one job at a time. Each thread starts on its own contiguous share, so that from step to
// step it meets the same part of an image, and then takes from the ends of the others' shares. There is no
// barrier: a job ends with its last task, so a thread that has no core at the moment delays nobody.
class ThreadPool {
 public:
  // The caller of run() is one of the threads. `pin` keeps each of the others on a core of its own.
  ThreadPool(int threads, bool pin);
  ~ThreadPool();

  // While it lasts, the caller is pinned too if the pool is. Were that for good, every thread that the caller
  // starts later would inherit the one core.
  class PinnedCaller {
   public:
    explicit PinnedCaller(const ThreadPool& pool);
    PinnedCaller(const PinnedCaller&) = delete;
    ~PinnedCaller();

   private:
    cpu_set_t before_{};
    bool pinned_;
  };

  int threads() const { return static_cast<int>(shares_.size()); }

  // Calls task(index, thread) for each index below `count`, and throws what one of them threw, if any did.
  template <class Task>
  void run(int64_t count, const Task& task) {
    run_job(count, {&task, [](const void* erased, int64_t index, int thread) {
                      (*static_cast<const Task*>(erased))(index, thread);
                    }});
  }

 private:
  struct ErasedTask {
    const void* task;
    void (*call)(const void* task, int64_t index, int thread);
  };

  // Two cache lines, since processors fetch them in pairs.
  static constexpr size_t kApart = 128;
  struct alignas(8) Unclaimed {
    uint32_t begin, end;
  };
  struct alignas(kApart) Share {
    std::atomic<Unclaimed> unclaimed;
  };

  // Something to wait for: by spinning for as long as the gap between two steps may last, and then asleep.
  class Signal {
   public:
    template <class Ready>
    void wait(Ready ready);
    void notify();

   private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<int> sleepers_ = 0;
  };

  void run_job(int64_t count, ErasedTask job);
  void serve(int thread);
  void work(int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::vector<int> cores_;  // Empty unless the threads are pinned.

  // Only a thread that holds a task reads these, and the job cannot end meanwhile.
  ErasedTask job_{};
  std::exception_ptr error_;
  std::atomic<bool> failed_ = false;

  alignas(kApart) std::atomic<uint64_t> jobs_started_ = 0;
  std::atomic<bool> stopping_ = false;
  Signal started_;
  alignas(kApart) std::atomic<int64_t> unfinished_ = 0;
  Signal finished_;
};

}  // namespace darter::cpu
