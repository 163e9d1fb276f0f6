// Masks as COCO's tools make and compare them.
#pragma once

#include <string>

#include "darter/result.h"

namespace darter::evaluate {

using Polygon = std::vector<double>;  // x and y in turn.

// The union of the polygons, pixel for pixel as pycocotools fills them.
Mask filled(const std::vector<Polygon>& polygons, int width, int height);
// From the text of a compressed run-length code.
Mask decompressed(const std::string& code);

int64_t area_of(const Mask& mask);
int64_t shared_area(const Mask& a, const Mask& b);

}  // namespace darter::evaluate
