// The orientation of a photo. FFmpeg 5.1 reports it for none of PNG, TIFF and WebP in a usable form.
#pragma once

#include <string_view>

#include "base/picture.h"

namespace darter::media {

// The EXIF block of a whole file, or nothing.
std::string_view png_exif(std::string_view file);
std::string_view webp_exif(std::string_view file);

// Sets the flips and the transposition from an EXIF block, which has the layout of a TIFF file. One that is
// missing or broken means upright.
void orient(Picture& picture, std::string_view exif);

}  // namespace darter::media
