#include "media/frame.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"

namespace darter::media {
namespace {

thread_local int64_t most_pixels = kMaxPixels;

}  // namespace

PixelLimit::PixelLimit(int64_t pixels) : before_(most_pixels) {
  if (pixels > 0) most_pixels = std::min(pixels, most_pixels);
}
PixelLimit::~PixelLimit() { most_pixels = before_; }
int64_t PixelLimit::current() { return most_pixels; }

void check_size(int64_t width, int64_t height) {
  if (width < 1 || height < 1) fail("a picture of {}x{} pixels is empty", width, height);
  if (width * height > most_pixels) {
    fail("a picture of {}x{} pixels is beyond the limit of {:g} megapixels; scale it down", width, height,
         static_cast<double>(most_pixels) / 1e6);
  }
}

void set_display_size(Picture& picture, double pixel_aspect) {
  const int64_t width = std::max<int64_t>(1, std::llround(picture.width * pixel_aspect));
  check_size(width, picture.height);
  picture.display_width = static_cast<int>(width);
  picture.display_height = picture.height;
  if (picture.transpose) std::swap(picture.display_width, picture.display_height);
}

}  // namespace darter::media
