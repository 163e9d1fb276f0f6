#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/picture.h"

struct AVCodecParameters;

namespace darter::media {

// Dense rows of red, green and blue bytes, or of grey ones.
struct RgbView {
  const uint8_t* pixels = nullptr;
  int width = 0, height = 0, channels = 3;
};

// The bytes of a PNG or else a JPEG file.
std::string encode_image(RgbView image, bool png);

struct CodedFrame {
  std::string bytes;
  bool key = false;
};

// Makes H.264 that browsers play. It holds no frame back, and encoders of one size agree on their header, so
// several can each make a stretch of one video. A size beyond H.264's level 5.2 goes to x264 where FFmpeg has
// it, and otherwise to MPEG-4.
class VideoEncoder {
 public:
  VideoEncoder(int width, int height);
  ~VideoEncoder();

  // Sets the next frame, scaled to the video's size.
  void load(RgbView frame);
  // The same for a picture in host memory that needs no converting. Gives the copy, which may be drawn on.
  std::optional<Picture> load_as_it_is(const Picture& picture);
  CodedFrame encode(bool key);

  void describe(AVCodecParameters& parameters) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace darter::media
