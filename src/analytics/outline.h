// The geometry of lines and zones.
#pragma once

#include "darter/tracking.h"

namespace darter::analytics {

using Point = std::array<double, 2>;

// Fails on a line or a zone that makes no sense, or on a name that is used twice.
void check(const TrackingOptions& options);
// Fails if any of their points lies outside a picture of this size.
void require_inside(const TrackingOptions& options, int width, int height);

// From the endless line through a and b. It is positive on the right of someone who walks from a to b.
double signed_distance(Point point, Point a, Point b);
// Whether the way from one point to the other passes between a and b, and not beyond either.
bool passes_between(Point from, Point to, Point a, Point b);
// How far inside a zone a point lies; negative outside. Edges along the picture's border do not count, since
// boxes are cut off there.
double depth_in(const Outline& zone, Point point, int width, int height);

}  // namespace darter::analytics
