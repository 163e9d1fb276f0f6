#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "stream/feed.h"

namespace darter::stream {

// The threads that read a run's sources, and end its run when all are done. Each source that can block has
// its own. Files share a few, which take them in order.
class Feeders {
 public:
  // `cores` bounds the threads that decode on the CPU at once.
  Feeders(FeedContext context, int cores);
  // The run must have ended.
  ~Feeders();

 private:
  void supervise();
  void feed_files();
  void feed_file(size_t ticket);
  void close_images();
  void feed_source(size_t source);
  // Runs `step`, and makes what it throws the failure of one source.
  void attempt(size_t source, const std::function<void()>& step) const;
  void wait_for_turn(size_t ticket);
  void pass_turn();

  FeedContext context_;
  RunState& run_;
  const size_t cores_;
  std::vector<size_t> files_, streams_;  // Indices of entries. A place in `files_` is a ticket.
  std::atomic<size_t> next_ticket_ = 0;
  // Images are decoded side by side, and enter their channel by the order of their tickets.
  std::mutex mutex_;
  std::condition_variable turn_passed_;
  size_t turn_ = 0;
  std::shared_ptr<Channel> images_;
  std::thread supervisor_;
};

}  // namespace darter::stream
