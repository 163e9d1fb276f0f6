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
  void launch(Flight& flight);
  void land_batches();
  void land(Flight& flight);
  void record_times(const Flight& flight, RunState& run) const;

  plan::Context& context_;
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
