#pragma once

#include <span>
#include <vector>

#include "media/jpeg/coded.h"
#include "media/jpeg/scan.h"
#include "plan/device.h"

namespace darter::media {

// Decodes groups of JPEGs on a context's upload lane. One thread at a time may use it.
class DeviceJpegDecoder {
 public:
  // The frames come from `pool`, which is of the device's memory.
  DeviceJpegDecoder(plan::Context& context, BufferPool pool) : context_(context), pool_(std::move(pool)) {}

  // The device's memory that it takes to decode one.
  static size_t bytes_for(const CodedJpeg& coded);

  // The frames are complete once the lane has come this far, and only then does is_sound() tell which of them
  // hold their pictures. The group must last until then.
  std::vector<Frame> queue(std::span<const CodedJpeg* const> group);
  bool is_sound(size_t index) const { return outcomes_[index].is_sound(); }

  // Waits for the frames. There is none for a picture whose data is damaged or cannot be decoded in parallel.
  std::vector<std::optional<Frame>> decode(std::span<const CodedJpeg* const> group);

 private:
  struct Growing {
    plan::Buffer buffer;
    size_t bytes = 0;
  };
  std::byte* reserve(Growing& memory, size_t bytes, plan::Residence residence) const;

  plan::Context& context_;
  const BufferPool pool_;
  Growing scratch_, staging_;
  jpeg::Outcome* outcomes_ = nullptr;  // Of the last group, in the staging memory.
};

}  // namespace darter::media
