// Which items go into which batch, and when. Each video has a Channel, a short queue in front of the model,
// and a run's images share one. Batches take an item from each channel in turn.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "stream/work.h"

namespace darter::stream {

// Apart from `client`, only the Scheduler touches it.
struct Channel {
  std::shared_ptr<Client> client;
  std::deque<Item> waiting;
  size_t in_batches = 0;
  size_t limit = 1;  // On the two together.
  bool live = false, closing = false;
  Clock::time_point last_drop = Clock::time_point::min();
  std::condition_variable changed;
};

// Any thread may call it.
class Scheduler {
 public:
  // `smaller_batches` are the other sizes that need no padding, the largest first. With
  // `has_followers`, frames go on to second models.
  Scheduler(int largest_batch, Seconds max_latency, std::vector<int> smaller_batches = {},
            bool has_followers = false);

  Seconds max_latency() const { return max_latency_; }

  std::shared_ptr<Channel> open(std::shared_ptr<Client> client);
  // Waits for room, so nothing is lost.
  void push(Channel& channel, Item item);
  // For live frames: waits for room only through a short burst, and then drops the oldest. Says if it did.
  bool offer(Channel& channel, Item item);
  // Waits until the channel's frames have all become results, or its client has ended.
  void close(Channel& channel);

  // For items that name their own client, whose number the caller bounds. It never waits, and they wait for a
  // batch to fill only while the device has other work. Together they take turns as one channel.
  void submit(std::vector<Item> items);
  // Keeps an item's place in its channel, after its batch, until the result is dropped.
  std::shared_ptr<void> hold(const Item& item);

  // Waits until a batch is due. It is empty after stop().
  std::vector<Item> take_batch();
  // Frees a batch's frames. How long it took tells how early the next must start.
  void release(std::vector<Item> batch, Seconds service_time);

  // Call when a client has ended or has room again.
  void wake();
  void stop();

 private:
  size_t limit_for(const media::Frame& frame) const;
  void enqueue(Channel& channel, Item item);
  bool submitted_are_due() const;
  Clock::time_point next_batch_time() const;
  size_t next_batch_size() const;

  const size_t largest_batch_;
  const Seconds max_latency_;
  const std::vector<int> smaller_batches_;
  const size_t batches_held_;  // By all channels together.
  std::mutex mutex_;
  std::condition_variable work_;
  const std::shared_ptr<Channel> submitted_ = std::make_shared<Channel>();  // It has no client.
  std::list<std::shared_ptr<Channel>> channels_{submitted_};                // Whose turn it is comes first.
  Seconds service_time_{0};
  size_t batches_out_ = 0, last_batch_ = 0;
  bool stopped_ = false;
};

}  // namespace darter::stream
