#include "evaluate/outline.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"

namespace darter::evaluate {
namespace {

// Outlines are traced on a grid that is this much finer than the pixels.
constexpr int kFine = 5;

// COCO's rounding, which goes towards zero left of the picture and above it.
int64_t rounded(double value) { return static_cast<int64_t>(std::trunc(value + 0.5)); }

// Walks an outline, and notes where it crosses the middle of a column of pixels. Going down the columns one
// after another, each such place changes between outside and inside.
class Crossings {
 public:
  Crossings(int width, int height) : width_(width), height_(height) {}

  void trace(const Polygon& polygon) {
    const auto corner = [&](size_t index) { return rounded(kFine * polygon[index % polygon.size()]); };
    last_ = {corner(0), corner(1)};
    for (size_t index = 0; index + 1 < polygon.size(); index += 2)
      line({corner(index), corner(index + 1)}, {corner(index + 2), corner(index + 3)});
  }

  std::vector<int64_t> places;

 private:
  using Point = std::array<int64_t, 2>;

  void line(Point from, Point to) {
    const int along = std::abs(to[0] - from[0]) >= std::abs(to[1] - from[1]) ? 0 : 1;
    // Rounding starts from the lower end, so an edge has the same points in both directions.
    const bool backwards = from[along] > to[along];
    if (backwards) std::swap(from, to);
    const int64_t length = to[along] - from[along];
    const double slope =
        length > 0 ? static_cast<double>(to[1 - along] - from[1 - along]) / static_cast<double>(length) : 0;
    for (int64_t step = 0; step <= length; ++step) {
      const int64_t distance = backwards ? length - step : step;
      Point point;
      point[along] = from[along] + distance;
      point[1 - along] =
          rounded(static_cast<double>(from[1 - along]) + slope * static_cast<double>(distance));
      visit(point);
    }
  }

  void visit(Point point) {
    if (point[0] != last_[0]) {
      const int64_t left = point[0] < last_[0] ? point[0] : point[0] - 1;
      const double row = (static_cast<double>(std::min(point[1], last_[1])) + 0.5) / kFine - 0.5;
      if (left % kFine == kFine / 2 && left / kFine < width_)
        places.push_back(left / kFine * height_ +
                         static_cast<int64_t>(std::ceil(std::clamp<double>(row, 0, height_))));
    }
    last_ = point;
  }

  int width_, height_;
  Point last_{};
};

}  // namespace

Mask filled(const std::vector<Polygon>& polygons, int width, int height) {
  const int64_t size = int64_t{width} * height;
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (const Polygon& polygon : polygons) {
    Crossings crossings(width, height);
    crossings.trace(polygon);
    std::vector<int64_t>& places = crossings.places;
    std::sort(places.begin(), places.end());
    places.push_back(size);
    for (size_t i = 0; i + 1 < places.size(); i += 2) runs.emplace_back(places[i], places[i + 1]);
  }
  std::sort(runs.begin(), runs.end());
  Mask mask;
  int64_t end = 0;
  for (const auto& [first, last] : runs) {
    if (last <= std::max(first, end)) continue;
    if (first > end || mask.empty()) mask.insert(mask.end(), {static_cast<uint32_t>(first - end), 0});
    mask.back() += last - std::max(first, end);
    end = last;
  }
  if (end < size) mask.push_back(size - end);
  return mask;
}

// Each character holds five bits of a signed number, and a sixth that says whether more follow. From the
// fourth on, a number is the difference from the run before the last.
Mask decompressed(const std::string& code) {
  Mask mask;
  int64_t value = 0;
  int shift = 0;
  for (const char character : code) {
    const int bits = character - '0';
    if (bits < 0 || bits > 63 || shift > 35) fail("its run-length code is damaged");
    value |= int64_t{bits & 31} << shift;
    shift += 5;
    if ((bits & 32) != 0) continue;
    if ((bits & 16) != 0) value -= int64_t{1} << shift;
    mask.push_back(static_cast<uint32_t>(value + (mask.size() > 2 ? mask[mask.size() - 2] : 0)));
    value = shift = 0;
  }
  return mask;
}

int64_t area_of(const Mask& mask) {
  int64_t area = 0;
  for (size_t run = 1; run < mask.size(); run += 2) area += mask[run];
  return area;
}

int64_t shared_area(const Mask& a, const Mask& b) {
  int64_t area = 0, position = 0, a_start = 0, b_start = 0;
  for (size_t i = 0, j = 0; i < a.size() && j < b.size();) {
    const int64_t end = std::min(a_start + a[i], b_start + b[j]);
    if (i % 2 == 1 && j % 2 == 1) area += end - position;
    position = end;
    if (a_start + a[i] == end) a_start += a[i++];
    if (b_start + b[j] == end) b_start += b[j++];
  }
  return area;
}

}  // namespace darter::evaluate
