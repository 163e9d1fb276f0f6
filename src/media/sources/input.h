#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "media/packet.h"
#include "media/sources/location.h"

namespace darter::media {

// Fails if this build cannot open such a location at all, so that trying again is pointless.
void check_protocol(const Location& location);

// The video packets of one file or connection. No message of its names the address.
class Input {
 public:
  // A wait fails as soon as `cancelled` is set, and on a network or camera also after `timeout`.
  Input(const Location& location, Seconds timeout, const std::atomic<bool>& cancelled);
  ~Input();

  // Whether its frames come at their own pace, and for ever.
  bool live() const;
  // In seconds, or zero if unknown.
  double duration() const;
  // Nothing at the end.
  std::optional<Packet> read();
  // The first sign that the container is damaged, or nothing.
  const std::string& damage() const;

 private:
  class Demuxer;
  std::unique_ptr<Demuxer> demuxer_;
};

}  // namespace darter::media
