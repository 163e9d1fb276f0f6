#pragma once

#include "media/video/coding.h"
#include "stream/feed.h"
#include "stream/stand_in.h"

namespace darter::stream {

class Parts;

// Decodes a recording's packets into its Feed, on one decoder or on several.
class Player {
 public:
  // A video of zero `seconds` gets one decoder, which holds no packet back.
  Player(const FeedContext& context, Feed& feed, double seconds);
  ~Player();

  void put(const media::Packet& packet);
  // Lets the decoder start afresh at the next packet.
  void restart();
  // Passes on the frames that are left. Packets may follow, for a new decoder.
  void finish();

 private:
  const FeedContext& context_;
  Feed& feed_;
  const double seconds_;
  std::shared_ptr<const media::Track> track_;
  std::optional<media::VideoDecoder> decoder_;
  // Only a track that starts at a clean keyframe takes another file's decoder, or leaves its own to one.
  std::optional<media::Packet> first_;
  media::Packet latest_keyframe_;
  std::optional<StandIn> stand_in_;
  media::CutFinder cuts_;  // At which a stand-in can be relieved.
  std::unique_ptr<Parts> parts_;
};

// Plays a video that has an end, losing no frame.
void play_file(const FeedContext& context, const EntryPointer& source, media::Input& input);

}  // namespace darter::stream
