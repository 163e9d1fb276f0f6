#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "darter/pipeline.h"
#include "serve/rate.h"

namespace darter::serve {

// Lets a few requests work at once, which bounds the decoded pictures in memory. The others wait in order, in
// a bounded queue. Any thread may call it.
class Gate {
 public:
  struct Tally {
    int64_t answered = 0, refused = 0, queued = 0;
    std::array<int64_t, Summary::kLatencyBounds.size() + 1> latency_counts{};
    Seconds latency_sum{};
  };

  // While it lasts, its request may work.
  class Pass {
   public:
    // Throws a Refusal if the queue is full, or would take too long.
    explicit Pass(Gate& gate);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

   private:
    Gate& gate_;
    const std::chrono::steady_clock::time_point arrived_ = std::chrono::steady_clock::now();
    std::chrono::steady_clock::time_point entered_;
    std::condition_variable called_;
    bool has_turn_ = false;
  };

  Gate(size_t width, size_t longest_queue) : width_(width), longest_queue_(longest_queue) {}

  // Throws what a Pass would now, so that a request can be refused before its body is read.
  void require_room();
  Tally tally() const;
  double per_second() const { return rate_.per_second(); }

 private:
  void refuse_if_full();

  const size_t width_, longest_queue_;
  mutable std::mutex mutex_;
  std::deque<Pass*> queue_;
  size_t inside_ = 0;
  Seconds usual_stay_{0};
  Tally tally_;
  Rate rate_;
};

}  // namespace darter::serve
