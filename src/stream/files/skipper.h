// Leaves the packets of a recording undecoded that no wanted frame depends on.
//
// It gathers a group of packets, from one point where decoding can start up to the next. Their timestamps
// tell each frame's number and time, and so which are wanted. The group is decoded up to the last of those.
// Some streams state their parameters, their orientation or their encoder only once, so the keyframes that
// may do so are decoded before any later group, even if their own is left out. At the first packet that it
// cannot be sure of, it goes over to decoding everything.
#pragma once

#include "media/video/coding.h"
#include "stream/files/player.h"

namespace darter::stream {

class Skipper {
 public:
  Skipper(Feed& feed, Player& player, bool enabled) : feed_(feed), player_(player), enabled_(enabled) {}

  void put(media::Packet packet);
  void finish();

 private:
  struct Element {
    media::Packet packet;
    media::Coding coding;
  };
  using Group = std::vector<Element>;

  bool is_regular(const std::vector<Element*>& shown) const;
  void decode_group(bool next_inherits_parameters);
  void decode_rest(size_t count);
  void note_keyframe(const Element& keyframe);
  void give_up();

  Feed& feed_;
  Player& player_;
  bool enabled_;
  std::shared_ptr<const media::Track> track_;  // The first.
  Group group_;
  size_t group_bytes_ = 0;
  Group rest_;  // Of the group before, whose last frames the next one's first may refer to.
  bool rest_needs_restart_ = false;
  // The first keyframe, and the latest after it that states parameters.
  struct Statement {
    Element keyframe;
    bool is_owed = true;  // The decoder has not had it.
  };
  std::vector<Statement> statements_;
  std::optional<int64_t> last_stamp_;
};

}  // namespace darter::stream
