#include "media/sources/webcam.h"

#include <fcntl.h>
#include <linux/videodev2.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace darter::media {

const char* webcam_codec(const std::string& device) {
  const int file = open(device.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return nullptr;
  v4l2_format format{.type = V4L2_BUF_TYPE_VIDEO_CAPTURE};
  ioctl(file, VIDIOC_G_FMT, &format);
  close(file);
  switch (format.fmt.pix.pixelformat) {
    case V4L2_PIX_FMT_MJPEG:
    case V4L2_PIX_FMT_JPEG: return "mjpeg";
    case V4L2_PIX_FMT_H264: return "h264";
    default: return nullptr;
  }
}

}  // namespace darter::media
