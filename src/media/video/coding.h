// What a packet tells of its frame before it is decoded.
#pragma once

#include <optional>

#include "media/packet.h"

namespace darter::media {

struct Coding {
  // Whether decoding can go on from this packet after others were left out.
  enum class Entry : uint8_t {
    none,
    clean,
    // Once the decoder has restarted. Frames that come after it but are shown before it are then lost.
    after_restart,
  };

  int64_t stamp = 0;  // As in Frame.
  bool shown = true;  // An edit list may hide it.
  Entry entry = Entry::none;
};

// Nothing unless the packet is sound, has a timestamp, and is of a codec whose packets hold one frame each.
std::optional<Coding> coding_of(const Packet& packet);

// The time that the decoder gives a frame with this stamp.
double time_of(int64_t stamp, const Track& track);

}  // namespace darter::media
