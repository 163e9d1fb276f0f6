// The compute threads that the models on a CPU share. A team is a ThreadPool, which serves one caller at a
// time. Narrow teams leave cores free, so callers that overlap get a team each until the cores are used up.
// After that they take turns, in the order in which they came.
#pragma once

#include <chrono>
#include <list>
#include <memory>

#include "base/process.h"
#include "cpu/thread_pool.h"

namespace darter::cpu {

class Teams {
 public:
  struct Options {
    int threads = 1;  // In a team, with its caller.
    int cores = 1;
    bool pin = false;
  };

  explicit Teams(const Options& options);
  Teams(const Teams&) = delete;
  Teams& operator=(const Teams&) = delete;
  ~Teams();

  int threads() const { return options_.threads; }

  // The use of one team, while it lasts.
  class Turn {
   public:
    explicit Turn(Teams& teams);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    ThreadPool& pool() const { return *pool_; }
    // Call between jobs. A turn that has lasted a while goes to the back of the queue, so that a small model
    // does not wait for the whole run of a large one. pool() may be another afterwards.
    void give_way();

   private:
    Teams& teams_;
    ThreadPool* pool_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable returned;
    std::list<ThreadPool> pools;
    std::vector<ThreadPool*> idle;
  };

  ThreadPool* take();
  void put_back(ThreadPool* pool);

  const Options options_;
  const Process process_;
  // A team of one is only its caller, so it serves any number of them at once. A forked child, which has none
  // of the other threads, uses it too.
  ThreadPool alone_{1, options_.pin};
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>();
  // Each caller draws a ticket, and they are served in order.
  std::atomic<uint64_t> drawn_ = 0, served_ = 0;
};

}  // namespace darter::cpu
