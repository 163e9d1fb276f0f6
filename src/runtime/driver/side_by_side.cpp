#include "runtime/driver/side_by_side.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

namespace darter::runtime {
namespace {

class Work {
 public:
  Work(std::span<const onnx::Step> steps, const std::function<void(const onnx::Step&)>& run)
      : steps_(steps), run_(run), awaited_(steps.size()) {
    for (int index = 0; index < steps.size(); ++index) {
      awaited_[index] = steps[index].awaited;
      if (steps[index].awaited == 0) ready_.push_back(index);
    }
  }

  // A thread waits only while another is at work, so any number of them may call it, at once or in turn.
  void take_part() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return !ready_.empty() || working_ == 0; });
      if (ready_.empty()) return;
      const int first = ready_.front();
      ready_.pop_front();
      ++working_;
      lock.unlock();
      follow_chain(first);
      lock.lock();
      if (--working_ == 0) changed_.notify_all();
    }
  }

  std::exception_ptr failure() const { return failure_; }

 private:
  // Most steps take microseconds, so it goes on with one of those that it frees, and shares only the others.
  void follow_chain(int index) {
    try {
      while (index >= 0) {
        const onnx::Step& step = steps_[index];
        run_(step);
        index = -1;
        for (const int later : step.awaiting) {
          if (--awaited_[later] > 0) continue;
          if (index < 0) {
            index = later;
            continue;
          }
          const std::lock_guard lock(mutex_);
          ready_.push_back(later);
          changed_.notify_one();
        }
      }
    } catch (...) {
      // The earliest is the one that a single thread would have met.
      const std::lock_guard lock(mutex_);
      if (failure_ && failed_step_ < index) return;
      failure_ = std::current_exception();
      failed_step_ = index;
    }
  }

  const std::span<const onnx::Step> steps_;
  const std::function<void(const onnx::Step&)>& run_;
  std::vector<std::atomic<int>> awaited_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<int> ready_;
  int working_ = 0, failed_step_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

void run_side_by_side(plan::Device& cpu, std::span<const onnx::Step> stretch,
                      const std::function<void(const onnx::Step&)>& run) {
  constexpr int kMostThreads = 8;
  Work work(stretch, run);
  cpu.parallel_for(kMostThreads, [&](int /*thread*/) { work.take_part(); });
  if (work.failure()) std::rethrow_exception(work.failure());
}

}  // namespace darter::runtime
