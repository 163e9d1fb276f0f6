#include "analytics/outline.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/format.h"

namespace darter::analytics {
namespace {

double turn(Point a, Point b, Point c) {
  return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
}

double distance_to_edge(Point point, Point a, Point b) {
  const double across = b[0] - a[0], down = b[1] - a[1], squared = across * across + down * down;
  const double along = squared > 0 ? ((point[0] - a[0]) * across + (point[1] - a[1]) * down) / squared : 0;
  const double share = std::clamp(along, 0.0, 1.0);
  return std::hypot(point[0] - a[0] - share * across, point[1] - a[1] - share * down);
}

void check_zone(const Outline& zone) {
  const std::vector<Point>& points = zone.points;
  if (points.size() < 3)
    fail("the zone '{}' has {} points, but needs at least three", zone.name, points.size());
  double area = 0;
  for (size_t i = 0; i < points.size(); ++i) {
    const Point a = points[i], b = points[(i + 1) % points.size()];
    area += turn(points[0], a, b);
    for (size_t j = 0; j + 1 < i; ++j) {
      const Point c = points[j], d = points[j + 1];
      if (turn(a, b, c) * turn(a, b, d) < 0 && turn(c, d, a) * turn(c, d, b) < 0)
        fail("the zone '{}' crosses itself; give its corners in the order in which they lie around it",
             zone.name);
    }
  }
  if (area == 0) fail("the zone '{}' has no area", zone.name);
}

}  // namespace

void check(const TrackingOptions& options) {
  std::set<std::string> names;
  for (const std::vector<Outline>* outlines : {&options.lines, &options.zones}) {
    for (const Outline& outline : *outlines) {
      if (!names.insert(outline.name).second) fail("two lines or zones are named '{}'", outline.name);
    }
  }
  for (const Outline& line : options.lines) {
    if (line.points.size() != 2 || line.points[0] == line.points[1])
      fail("the line '{}' must have two different points", line.name);
  }
  std::for_each(options.zones.begin(), options.zones.end(), check_zone);
}

void require_inside(const TrackingOptions& options, int width, int height) {
  for (const std::vector<Outline>* outlines : {&options.lines, &options.zones}) {
    for (const Outline& outline : *outlines) {
      for (const auto [x, y] : outline.points) {
        if (!(x >= 0 && x <= width && y >= 0 && y <= height))
          fail("the point {:g},{:g} of '{}' lies outside the picture of {}x{} pixels", x, y, outline.name,
               width, height);
      }
    }
  }
}

double signed_distance(Point point, Point a, Point b) {
  return turn(a, b, point) / std::hypot(b[0] - a[0], b[1] - a[1]);
}

bool passes_between(Point from, Point to, Point a, Point b) {
  return turn(from, to, a) * turn(from, to, b) <= 0;
}

double depth_in(const Outline& zone, Point point, int width, int height) {
  // A zone is often drawn up to the last pixel, and not to the edge beyond it.
  constexpr double kBorder = 1;
  const Point limits{width - kBorder, height - kBorder};
  for (int axis = 0; axis < 2; ++axis)
    point[axis] = std::max(std::min(point[axis], limits[axis] - 0.5), kBorder + 0.5);
  bool inside = false;
  double nearest = INFINITY;
  for (size_t i = 0; i < zone.points.size(); ++i) {
    const Point a = zone.points[i], b = zone.points[(i + 1) % zone.points.size()];
    inside ^= (a[1] > point[1]) != (b[1] > point[1]) && (turn(a, b, point) > 0) == (b[1] > a[1]);
    const auto on_border = [&](int axis) {
      return std::max(a[axis], b[axis]) <= kBorder || std::min(a[axis], b[axis]) >= limits[axis];
    };
    if (!on_border(0) && !on_border(1)) nearest = std::min(nearest, distance_to_edge(point, a, b));
  }
  return inside ? nearest : -nearest;
}

}  // namespace darter::analytics
