#pragma once

#include <span>
#include <vector>

#include "media/jpeg/coded.h"
#include "plan/device.h"

namespace darter::media {

// Decodes groups of JPEGs on a context's upload lane. One thread at a time may use it.
class DeviceJpegDecoder {
 public:
  // The frames come from `pool`, which is of the device's memory.
  DeviceJpegDecoder(plan::Context& context, BufferPool pool) : context_(context), pool_(std::move(pool)) {}

  // The device's memory that it takes to decode one.
  static size_t bytes_for(const CodedJpeg& coded);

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
};

}  // namespace darter::media
