#pragma once

#include <list>
#include <mutex>

#include "media/video/decoder.h"

namespace darter::stream {

// The decoders of files that have ended. Making one on NVDEC takes as long as dozens of frames do, so other
// files of the same kind take them over. Any thread may use it.
class SpareDecoders {
 public:
  void keep(media::VideoDecoder decoder) {
    constexpr size_t kMost = 8;
    std::list<media::VideoDecoder> oldest;  // Destroyed after the lock is released.
    const std::lock_guard lock(mutex_);
    decoders_.push_back(std::move(decoder));
    if (decoders_.size() > kMost) oldest.splice(oldest.end(), decoders_, decoders_.begin());
  }

  // It must start at a keyframe.
  std::optional<media::VideoDecoder> take(const std::shared_ptr<const media::Track>& track) {
    const std::lock_guard lock(mutex_);
    for (auto spare = decoders_.begin(); spare != decoders_.end(); ++spare) {
      if (!spare->turn_to(track)) continue;
      media::VideoDecoder decoder = std::move(*spare);
      decoders_.erase(spare);
      return decoder;
    }
    return std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::list<media::VideoDecoder> decoders_;
};

}  // namespace darter::stream
