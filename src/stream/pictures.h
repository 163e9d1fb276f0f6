#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "stream/feed.h"

namespace darter::stream {

// Calls `take` with an item for each picture of a source that is wanted. `file` holds its bytes, unless it is
// an image in memory.
void decode_pictures(const FeedContext& context, const EntryPointer& source, std::string_view file,
                     const std::function<void(Item)>& take);

// The way into the model for all of a run's picture files. They are decoded side by side, and enter one
// channel in the order of their tickets. Any thread may call it.
class Pictures {
 public:
  // At most `cores` are decoded ahead of their turn.
  Pictures(const FeedContext& context, int cores) : context_(context), cores_(cores) {}

  // For a source that may turn out to be a picture. Each must go to feed() or to give_up().
  size_t draw_ticket();
  // `file` holds its bytes, unless it is an image in memory. What goes wrong fails that source.
  void feed(size_t ticket, const EntryPointer& source, std::string_view file);
  // After the last ticket that was drawn, this waits for all the results.
  void give_up(size_t ticket);

 private:
  void push(size_t ticket, Item item);
  void wait_for_turn(size_t ticket);

  const FeedContext& context_;
  const size_t cores_;
  std::mutex mutex_;
  std::condition_variable turn_passed_;
  size_t drawn_ = 0, turn_ = 0;
  std::set<size_t> done_;  // Tickets beyond the turn.
  std::shared_ptr<Channel> channel_;
};

}  // namespace darter::stream
