// The orientation of a photo.
#pragma once

#include <string_view>

#include "base/picture.h"

namespace darter::media {

// Sets the flips and the transposition from an EXIF block, which has the layout of a TIFF file. One that is
// missing or broken means upright.
void orient(Picture& picture, std::string_view exif);
// From the value of the orientation tag, 1 to 8.
void orient(Picture& picture, size_t code);
// As an AVIF file says it: quarter turns anticlockwise, and then a mirror. That is 0 to exchange the top and
// the bottom, 1 for left and right, and -1 for none.
void turn_and_mirror(Picture& picture, int turns, int mirror);

}  // namespace darter::media
