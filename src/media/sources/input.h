#pragma once

#include <memory>
#include <optional>
#include <string>

#include "media/packet.h"
#include "media/sources/connection.h"

namespace darter::media {

// The video packets of one file or connection. No message of its names the address.
class Input {
 public:
  explicit Input(std::unique_ptr<Connection> connection);
  ~Input();

  // Whether its frames come at their own pace, and for ever.
  bool live() const;
  // In seconds, or zero if unknown.
  double duration() const;
  // Nothing at the end. There it fails if a part of the video could not be fetched.
  std::optional<Packet> read();
  // The first sign that the container is damaged, or nothing.
  const std::string& damage() const;

 private:
  class Demuxer;
  std::unique_ptr<Demuxer> demuxer_;
};

}  // namespace darter::media
