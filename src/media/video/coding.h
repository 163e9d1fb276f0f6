// What a packet tells of its frame before it is decoded.
#pragma once

#include <deque>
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
  bool states_parameters = false;  // They hold for later groups that state none.
};

// Nothing unless the packet is sound, has a timestamp, and is of a codec whose packets hold one frame each.
std::optional<Coding> coding_of(const Packet& packet);

// A keyframe from which a second decoder gives the frames that the first would have given.
struct Cut {
  int64_t stamp = 0;  // It is later than those of the frames just before it.
  // That decoder must have been restarted, and cannot give the frames that are shown before the keyframe.
  bool open = false;
};

// It is shown a recording's packets in turn. The second decoder must have been given the first of them.
class CutFinder {
 public:
  std::optional<Cut> before(const Packet& packet);

 private:
  std::deque<int64_t> stamps_;
  bool is_first_ = true, parameters_came_ = false, extradata_came_ = false;
};

// The time that the decoder gives a frame with this stamp.
double time_of(int64_t stamp, const Track& track);

}  // namespace darter::media
