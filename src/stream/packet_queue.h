#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "media/packet.h"

namespace darter::stream {

// A live source's packets between the thread that reads them and the one that decodes them. Reading never
// waits, or the lag would hide in the socket and the camera. When decoding falls behind, it skips to a
// keyframe.
class PacketQueue {
 public:
  struct Element {
    media::Packet packet;  // Empty at the end of a connection.
    int connection = 0;
    int64_t dropped_before = 0;
  };

  explicit PacketQueue(media::Seconds longest_lag) : longest_lag_(longest_lag) {}

  // Each connection's packets start at its first keyframe.
  void put(media::Packet packet, int connection);
  void end_connection(int connection);
  // Waits. Gives nothing after close().
  std::optional<Element> take();
  void close();

 private:
  bool is_behind(media::Clock::time_point now) const;
  void drop_to_next_keyframe();

  const media::Seconds longest_lag_;
  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<Element> elements_;
  size_t bytes_ = 0;
  int64_t dropped_ = 0;  // Since the last element was taken.
  bool started_ = false, skipping_ = false, closed_ = false;
};

}  // namespace darter::stream
