#pragma once

#include <memory>

#include "media/frame.h"

struct AVPacket;

namespace darter::media {

struct Track;

// One coded frame.
struct Packet {
  std::shared_ptr<const AVPacket> data;
  std::shared_ptr<const Track> track;  // Each connection has its own.
  size_t bytes = 0;
  bool key = false;
  Clock::time_point arrived;
  bool unwanted = false;  // The decoder may leave it out, if no other frame refers to it.
};

}  // namespace darter::media
