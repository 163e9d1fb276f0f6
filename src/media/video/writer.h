#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace darter::media {

// By the extension: .jpg, .jpeg and .png; .mp4, .mov and .mkv.
bool is_image_output(const std::string& path);
bool is_video_output(const std::string& path);

// Dense rows of red, green and blue bytes, or of grey ones.
struct RgbView {
  const uint8_t* pixels = nullptr;
  int width = 0, height = 0, channels = 3;
};

// The bytes of a PNG or else a JPEG file.
std::string encode_image(RgbView image, bool png);
void write_image(const std::string& path, RgbView image);

// H.264 where FFmpeg has x264, and MPEG-4 elsewhere. A file that is never closed plays up to its last
// keyframe.
class VideoWriter {
 public:
  VideoWriter(const std::string& path, int width, int height);
  ~VideoWriter();

  // Scales a frame of another size to the video's.
  void write(RgbView frame, double time);
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace darter::media
