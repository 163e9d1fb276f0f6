#pragma once

#include <future>

#include "media/video/decoder.h"

namespace darter::stream {

// The driver makes NVDEC's decoders one after another, and takes tens of milliseconds for each. So when many
// cameras or sampled files start at once, the CPU decodes for each until its own is ready.
class StandIn {
 public:
  // Counts a decoder as being made, while it lasts.
  class Making {
   public:
    Making();
    Making(const Making&) = delete;
    Making& operator=(const Making&) = delete;
    ~Making();

    // Whether so many were before it that it would have to wait.
    bool is_queued() const;

   private:
    const int ahead_;
  };

  // Starts to make the decoder, for which it needs a keyframe.
  StandIn(const media::Packet& keyframe, const media::BufferPool& pool, const media::DecoderOptions& options);
  ~StandIn();

  // A decoder for the track that starts with this packet. Where NVDEC's would have to wait, it is the CPU's,
  // and `stand_in` is set. `making` must last until the packet has been decoded.
  static media::VideoDecoder start(const media::Packet& packet, const media::BufferPool& pool,
                                   media::DecoderOptions options, std::optional<Making>& making,
                                   std::optional<StandIn>& stand_in);
  // The CPU has room for only so many cameras. Of the others, it decodes the keyframes.
  bool takes_every_frame() const { return takes_every_frame_; }
  // NVDEC's decoder, once it is ready. It must start at a keyframe.
  std::optional<media::VideoDecoder> relief();
  // Ends it without waiting for a decoder that is still being made, as its destructor would.
  void dismiss();
  bool is_wanted() const { return is_wanted_; }

 private:
  const bool takes_every_frame_;
  std::atomic<bool> is_wanted_ = true;
  std::future<std::optional<media::VideoDecoder>> relief_;
};

}  // namespace darter::stream
