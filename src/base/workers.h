#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace darter {

// Threads that take tasks in the order in which they came. They start with the first task.
class Workers {
 public:
  explicit Workers(int count) : count_(count) {}
  // Waits for the tasks that were posted.
  ~Workers();

  // Any thread may call it. The task must not throw.
  void post(std::function<void()> task);

 private:
  void work();

  const int count_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::thread> threads_;
  bool stopping_ = false;
};

}  // namespace darter
