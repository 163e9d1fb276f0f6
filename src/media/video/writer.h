#pragma once

#include <memory>
#include <string>

#include "media/video/encoder.h"

namespace darter::media {

// By the extension: .jpg, .jpeg and .png; .mp4, .mov and .mkv.
bool is_image_output(const std::string& path);
bool is_video_output(const std::string& path);

void write_image(const std::string& path, RgbView image);

// A file that is never closed plays up to its last keyframe.
class VideoWriter {
 public:
  // For the frames of this encoder and of others like it.
  VideoWriter(const std::string& path, const VideoEncoder& encoder);
  ~VideoWriter();

  void write(const CodedFrame& frame, double time);
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace darter::media
