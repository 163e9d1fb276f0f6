#pragma once

#include <memory>
#include <optional>
#include <string>

#include "media/packet.h"
#include "media/rendering.h"
#include "media/video/nvdec.h"

namespace darter::media {

struct DecoderOptions {
  NvdecDevice nvdec;         // Tried first, if there is one.
  bool nvdec_only = false;   // What NVDEC refuses is then an error.
  bool host_frames = false;  // Brings NVDEC's frames to the host.
  int threads = 1;
  bool low_delay = false;  // Threads share one frame, where otherwise each would hold one back.
  Rendering rendering;
  // If there is one, NVDEC's frames are copied into it, so that any number of them may be kept.
  std::optional<BufferPool> device_pool;
};

// The card may still refuse it.
bool tries_nvdec(const Track& track, const DecoderOptions& options);

// The packet, marked so that a decoder gives no frame for it.
Packet hidden_copy(const Packet& keyframe);

// Turns one Track's packets into frames, which lie in the pool or on the device. Damage does not stop it.
class VideoDecoder {
 public:
  VideoDecoder(std::shared_ptr<const Track> track, const BufferPool& pool, const DecoderOptions& options);
  VideoDecoder(VideoDecoder&&) noexcept;
  VideoDecoder& operator=(VideoDecoder&&) noexcept;
  ~VideoDecoder();

  // Decodes a keyframe and gives nothing for it. NVDEC's decoder is made only with the first one.
  void warm_up(const Packet& keyframe);

  // Goes on where another decoder of the same track has ended, with what a stream states only once.
  void take_over_from(const VideoDecoder& other);

  // Whether it is NVDEC's, has met no damage, and has lent none of its memory to its frames.
  bool can_be_spared() const;
  // Goes on with another track, if that is encoded in the same way. It must hold no frame that is not hidden.
  bool turn_to(const std::shared_ptr<const Track>& track);

  // Call receive() until it gives nothing before sending again. An empty packet ends the stream.
  void send(const Packet& packet);
  // A frame's time counts from the start of the stream, and it arrived with the last packet sent.
  std::optional<Frame> receive();

  // After the end of the stream, makes it ready for one that starts at a keyframe.
  void restart();

  const std::shared_ptr<const Track>& track() const;
  // How many frames it may keep back in order to reorder them.
  int most_frames_held() const;
  // Otherwise the frames' times are only counted up at a guessed rate.
  bool has_timestamps() const;
  bool uses_nvdec() const;
  // The first sign that the bitstream is damaged, or nothing.
  const std::string& damage() const;
  void forget_damage();
  // The packets sent since the last frame that came out undamaged.
  int packets_since_sound_frame() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A frame that NVDEC made, copied into the pool.
Frame to_host(const Frame& frame, const BufferPool& pool);

}  // namespace darter::media
