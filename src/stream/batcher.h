// Takes batches through the device. One thread queues a batch's upload, computing and download on the three
// lanes without waiting for any of them; another waits for the downloads in turn and hands out the results.
// With three batches in flight, one's copies overlap another's computing.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "media/buffer_pool.h"
#include "stream/scheduler.h"
#include "vision/task.h"

namespace darter::stream {

class Batcher {
 public:
  // From now on nothing else may use the context or the task. With a `depth` of one nothing overlaps.
  Batcher(plan::Context& context, vision::Task& task, Scheduler& scheduler, int depth);
  ~Batcher();

 private:
  struct Flight;
  enum class Overflow : uint8_t { none, cured, intended };

  // Hands flights from one thread to the other. A null one tells the receiver to stop.
  class Queue {
   public:
    void put(Flight* flight);
    Flight* take();

   private:
    std::mutex mutex_;
    std::condition_variable filled_;
    std::deque<Flight*> flights_;
  };

  void warm_up(Flight& flight, int largest_batch);
  void launch_batches();
  void try_to_launch(Flight& flight);
  media::Frame on_device(const media::Frame& frame);
  static void queue_jpegs(Flight& flight);
  void launch(Flight& flight);
  void land_batches();
  void wait_for(Flight& flight);
  void land(Flight& flight);
  // Only a run in a wider precision tells an overflow from a model that gives infinities on purpose.
  void run_again_wide(Flight& flight);
  void settle_precision(bool wide_helps, const Item& item);

  plan::Context& context_;
  vision::Task& task_;
  std::mutex
      device_mutex_;  // For the context and the task, which the landing thread needs after an overflow.
  Overflow overflow_ = Overflow::none;
  Scheduler& scheduler_;
  media::BufferPool device_pool_;
  // One moment by both clocks.
  std::unique_ptr<plan::Event> epoch_;
  Clock::time_point epoch_time_;
  std::vector<Flight> flights_;
  Queue idle_, flying_;
  std::thread launcher_, lander_;
};

}  // namespace darter::stream
