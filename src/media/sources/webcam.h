#pragma once

#include <string>

namespace darter::media {

// FFmpeg's name of the codec that a V4L2 device is set to. Null if its frames are raw, or it cannot be asked.
const char* webcam_codec(const std::string& device);

}  // namespace darter::media
