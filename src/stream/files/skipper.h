// Leaves the packets of a recording undecoded that no wanted frame depends on.
//
// It gathers a group of packets, from one point where decoding can start up to the next. Their timestamps
// tell each frame's number and time, and so which are wanted. The group is decoded up to the last of those.
// At the first packet that it cannot be sure of, it goes over to decoding everything.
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
  void decode_group();
  void decode_rest();
  void give_up();

  Feed& feed_;
  Player& player_;
  bool enabled_;
  std::shared_ptr<const media::Track> track_;  // The first.
  Group group_;
  size_t group_bytes_ = 0;
  Group rest_;  // Of the group before, whose last frames the next one's first may refer to.
  bool rest_needs_restart_ = false;
  std::optional<int64_t> last_stamp_;
};

}  // namespace darter::stream
