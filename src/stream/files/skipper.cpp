#include "stream/files/skipper.h"

#include <algorithm>
#include <span>
#include <utility>

namespace darter::stream {
namespace {

using Start = media::Coding::Entry;

constexpr size_t kMostPackets = 2000, kMostBytes = size_t{128} << 20;  // Of a group.

}  // namespace

void Skipper::put(media::Packet packet) {
  if (!track_) track_ = packet.track;
  const bool is_alike = enabled_ && packet.track == track_;
  const std::optional<media::Coding> coding = is_alike ? media::coding_of(packet) : std::nullopt;
  if (coding && coding->entry != Start::none) decode_group(!coding->states_parameters);
  const bool fits = coding && group_.size() < kMostPackets && group_bytes_ < kMostBytes &&
                    (!group_.empty() || coding->entry != Start::none);
  if (enabled_ && !fits) give_up();
  if (!enabled_) return player_.put(packet);
  group_bytes_ += packet.bytes;
  packet.unwanted = true;
  group_.push_back({std::move(packet), *coding});
}

void Skipper::finish() {
  if (enabled_) decode_group(false);
}

// Whether the stamps give the order in which the decoder would hand the frames out.
bool Skipper::is_regular(const std::vector<Element*>& shown) const {
  constexpr ptrdiff_t kFarthestReordering = 32;
  std::optional<int64_t> last = last_stamp_;
  ptrdiff_t place = std::ssize(group_) - std::ssize(shown);
  for (const Element* element : shown) {
    if (last && element->coding.stamp <= *last) return false;
    // At the very start, frames that are shown before the keyframe cannot be decoded.
    if (!last && element->coding.stamp < group_[0].coding.stamp) return false;
    if (element - group_.data() > place++ + kFarthestReordering) return false;
    last = element->coding.stamp;
  }
  return true;
}

void Skipper::decode_group(bool next_inherits_parameters) {
  if (group_.empty()) return;
  std::vector<Element*> shown;
  for (Element& element : group_) {
    if (element.coding.shown) shown.push_back(&element);
  }
  std::ranges::sort(shown, {}, [](const Element* element) { return element->coding.stamp; });
  if (!is_regular(shown)) return give_up();

  const bool is_open = group_[0].coding.entry == Start::after_restart;
  size_t count = 0;
  bool needs_rest = false;
  for (Element* element : shown) {
    const int64_t stamp = last_stamp_.emplace(element->coding.stamp);
    if (!feed_.foresee(stamp, media::time_of(stamp, *element->packet.track), element->packet.key)) continue;
    element->packet.unwanted = false;
    count = std::max<size_t>(count, element - group_.data() + 1);
    needs_rest |= is_open && stamp < group_[0].coding.stamp;
  }
  // Unlike a keyframe, another packet that states parameters cannot be decoded later, on its own.
  for (size_t index = 1; next_inherits_parameters && index < group_.size(); ++index) {
    if (group_[index].coding.states_parameters) count = std::max(count, index + 1);
  }
  if (needs_rest) decode_rest(rest_.size());
  rest_needs_restart_ = is_open && !rest_.empty();
  rest_ = std::exchange(group_, {});
  group_bytes_ = 0;
  note_keyframe(rest_.front());
  decode_rest(count);
}

void Skipper::note_keyframe(const Element& keyframe) {
  if (!statements_.empty() && !keyframe.coding.states_parameters) return;
  if (statements_.size() > 1) statements_.pop_back();
  statements_.push_back({keyframe});
}

// Only its first `count` packets.
void Skipper::decode_rest(size_t count) {
  if (count == 0) return;
  for (auto& [keyframe, is_owed] : statements_) {
    if (!std::exchange(is_owed, false) || keyframe.packet.data == rest_.front().packet.data) continue;
    if (keyframe.coding.entry == Start::after_restart) player_.restart();
    player_.put(keyframe.packet);
  }
  if (std::exchange(rest_needs_restart_, false)) player_.restart();
  for (const Element& element : std::span(rest_).first(count)) player_.put(element.packet);
  rest_.erase(rest_.begin(), rest_.begin() + static_cast<ptrdiff_t>(count));
}

void Skipper::give_up() {
  enabled_ = false;
  player_.finish();
  rest_.clear();
  // The decoder is a new one, and its frames now count.
  for (Statement& statement : statements_) {
    media::Packet& packet = statement.keyframe.packet;
    packet.data = media::hidden_copy(packet).data;
    player_.put(packet);
    player_.restart();
  }
  for (Element& element : std::exchange(group_, {})) {
    element.packet.unwanted = false;
    player_.put(element.packet);
  }
}

}  // namespace darter::stream
