#include "stream/packet_queue.h"

#include <utility>

namespace darter::stream {

bool PacketQueue::is_behind(media::Clock::time_point now) const {
  constexpr size_t kMostBytes = size_t{64} << 20;
  return !elements_.empty() && (now - elements_.front().packet.arrived > longest_lag_ || bytes_ > kMostBytes);
}

void PacketQueue::drop_to_next_keyframe() {
  do {
    const media::Packet& packet = elements_.front().packet;
    bytes_ -= packet.bytes;
    dropped_ += packet.data ? 1 : 0;
    elements_.pop_front();
  } while (!elements_.empty() && !elements_.front().packet.key);
  skipping_ = elements_.empty();
}

void PacketQueue::put(media::Packet packet, int connection) {
  const std::lock_guard lock(mutex_);
  started_ |= packet.key;
  if (!started_) return;
  while (is_behind(packet.arrived)) drop_to_next_keyframe();
  skipping_ &= !packet.key;
  if (skipping_) {
    ++dropped_;
    return;
  }
  bytes_ += packet.bytes;
  elements_.push_back({std::move(packet), connection});
  filled_.notify_one();
}

void PacketQueue::end_connection(int connection) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(started_, false)) return;
  elements_.push_back({{.arrived = media::Clock::now()}, connection});
  filled_.notify_one();
}

std::optional<PacketQueue::Element> PacketQueue::take() {
  std::unique_lock lock(mutex_);
  filled_.wait(lock, [&] { return closed_ || !elements_.empty(); });
  if (closed_) return std::nullopt;
  Element element = std::move(elements_.front());
  elements_.pop_front();
  bytes_ -= element.packet.bytes;
  element.dropped_before = std::exchange(dropped_, 0);
  return element;
}

void PacketQueue::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  filled_.notify_one();
}

}  // namespace darter::stream
