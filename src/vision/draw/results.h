// Results drawn over their pictures.
#pragma once

#include <cstdint>
#include <vector>

#include "base/picture.h"
#include "darter/result.h"

namespace darter::vision {

// Dense rows of red, green and blue bytes.
struct Canvas {
  int width = 0, height = 0;
  std::vector<uint8_t> pixels;
};

// A picture in host memory as it is displayed. Any thread may call this and draw().
Canvas to_canvas(const Picture& picture);

// The canvas has the result's width and height.
void draw(const Result& result, Canvas& canvas);

}  // namespace darter::vision
