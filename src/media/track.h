#pragma once

#include <array>
#include <optional>

#include "media/ffmpeg.h"

namespace darter::media {

using DisplayMatrix = std::array<int32_t, 9>;

// What a container says of its video. It is a copy, so that a decoder can run on another thread than its
// Input, and outlast it.
struct Track {
  Owned<AVCodecParameters> parameters = own(avcodec_parameters_alloc());
  AVRational time_base{1, 1};
  int64_t start = AV_NOPTS_VALUE;
  bool has_timestamps = true;     // Or else they are only counted up at a guessed rate.
  AVRational frame_rate{0, 1};    // Zero if unknown.
  AVRational pixel_aspect{0, 1};  // Zero leaves it to the bitstream.
  std::optional<DisplayMatrix> display_matrix;
};

}  // namespace darter::media
