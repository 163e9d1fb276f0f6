#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>

#include "darter/session.h"

namespace darter::serve {

// Runs requests of tensors on one Session. Those that arrive while it is busy are joined along their first
// dimension and run as one batch, so batching delays nobody. Any thread may call it.
class TensorQueue {
 public:
  // Zero for `largest_batch` takes the device's default.
  TensorQueue(Session session, int largest_batch);

  const Session& session() const { return session_; }
  int largest_batch() const { return largest_batch_; }
  int64_t batches() const { return batches_; }

  std::vector<Tensor> run(std::vector<Tensor> inputs);

 private:
  struct Job;

  std::vector<Job*> take_batch();
  void run_alone(Job& job);
  // False if they must run alone after all.
  bool run_together(const std::vector<Job*>& jobs);

  Session session_;
  const int largest_batch_;
  // Only the thread that runs a batch uses these two.
  bool can_join_, joining_is_proven_ = false;
  std::atomic<int64_t> batches_ = 0;

  std::mutex mutex_;
  std::condition_variable finished_;
  std::list<Job*> waiting_;
  bool busy_ = false;
};

}  // namespace darter::serve
