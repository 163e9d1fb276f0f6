#include "vision/region.h"

#include <algorithm>
#include <cmath>

#include "vision/postprocess/masks.h"

namespace darter::vision {
namespace {

Spot step(Spot from, Spot to, int pixels) {
  return {(to[0] - from[0]) / static_cast<float>(pixels), (to[1] - from[1]) / static_cast<float>(pixels)};
}

// Longer sides than the picture can hold would only repeat its edge.
int pixels_between(Spot from, Spot to, Size picture) {
  const double length = std::hypot(to[0] - from[0], to[1] - from[1]);
  return static_cast<int>(
      std::clamp(std::round(length), 1.0, std::ceil(std::hypot(picture.width, picture.height))));
}

std::array<float, 4> box_around(const Corners& corners, Size picture) {
  std::array<float, 4> box{};
  for (int axis = 0; axis < 2; ++axis) {
    const auto [low, high] =
        std::minmax({corners[0][axis], corners[1][axis], corners[2][axis], corners[3][axis]});
    const auto extent = static_cast<float>(axis == 0 ? picture.width : picture.height);
    box[axis] = std::clamp(low, 0.0F, extent);
    box[axis + 2] = std::clamp(high, 0.0F, extent);
  }
  return box;
}

Corners placed(const std::array<float, 4>& box, const Region& region) {
  return {region.to_picture({box[0], box[1]}), region.to_picture({box[2], box[1]}),
          region.to_picture({box[2], box[3]}), region.to_picture({box[0], box[3]})};
}

Mask placed(const Mask& mask, const Region& region, Size picture) {
  const auto [width, height] = region.size;
  MaskWriter writer(picture);
  if (region.is_window_of(picture)) {
    const auto left = static_cast<int>(region.origin[0]), top = static_cast<int>(region.origin[1]);
    int64_t position = 0;
    for (size_t run = 0; run < mask.size(); position += mask[run++]) {
      for (int64_t at = position; run % 2 == 1 && at < position + mask[run];) {
        const auto row = static_cast<int>(at % height);
        const auto rows = static_cast<int>(std::min<int64_t>(height - row, position + mask[run] - at));
        writer.add(left + static_cast<int>(at / height), top + row, top + row + rows);
        at += rows;
      }
    }
    return writer.finish();
  }
  std::vector<bool> inside;
  for (size_t run = 0; run < mask.size(); ++run) inside.insert(inside.end(), mask[run], run % 2 == 1);
  const auto reach = box_around(placed({0, 0, float(width), float(height)}, region), picture);
  for (auto x = static_cast<int>(reach[0]); float(x) < reach[2]; ++x) {
    for (auto y = static_cast<int>(reach[1]); float(y) < reach[3]; ++y) {
      const auto [column, row] = region.from_picture({float(x) + 0.5F, float(y) + 0.5F});
      if (column >= 0 && row >= 0 && column < float(width) && row < float(height) &&
          inside[static_cast<size_t>(column) * height + static_cast<size_t>(row)]) {
        writer.add(x, y, y + 1);
      }
    }
  }
  return writer.finish();
}

}  // namespace

bool Region::is_window_of(Size picture) const {
  const auto [left, top] = origin;
  return is_upright() && left == std::floor(left) && top == std::floor(top) && left >= 0 && top >= 0 &&
         left <= float(picture.width - size.width) && top <= float(picture.height - size.height);
}

Spot Region::to_picture(Spot spot) const {
  return {origin[0] + spot[0] * across[0] + spot[1] * down[0],
          origin[1] + spot[0] * across[1] + spot[1] * down[1]};
}

Spot Region::from_picture(Spot spot) const {
  const float x = spot[0] - origin[0], y = spot[1] - origin[1];
  const float area = across[0] * down[1] - across[1] * down[0];
  return {(x * down[1] - y * down[0]) / area, (y * across[0] - x * across[1]) / area};
}

Region Region::part(int left, int top, Size part_size) const {
  return {part_size, to_picture({float(left), float(top)}), across, down};
}

Region region_for(const Detection& found, Size picture, bool holds_text) {
  if (found.polygon.size() == 4) {
    Corners corners;
    std::copy_n(found.polygon.begin(), 4, corners.begin());
    Size size{pixels_between(corners[0], corners[1], picture),
              pixels_between(corners[0], corners[3], picture)};
    if (holds_text && 2 * size.height >= 3 * size.width) {
      std::rotate(corners.begin(), corners.begin() + 1, corners.end());
      std::swap(size.width, size.height);
    }
    return {size, corners[0], step(corners[0], corners[1], size.width),
            step(corners[0], corners[3], size.height)};
  }
  // The box is first cut to the digits that a line shows, so that the line tells which pixels were taken.
  const auto edge = [&](int index, int least, int most) {
    const double whole = std::nearbyint(std::nearbyint(found.box[index] * 100.0) / 100);
    return static_cast<int>(std::clamp<double>(whole, least, most));
  };
  const int left = edge(0, 0, picture.width - 1), top = edge(1, 0, picture.height - 1);
  return {{edge(2, left + 1, picture.width) - left, edge(3, top + 1, picture.height) - top},
          {float(left), float(top)}};
}

Corners corners_of(Spot centre, Spot size, float angle) {
  const Spot across{std::cos(angle), std::sin(angle)};
  const Region turned{.origin = centre, .across = across, .down = {-across[1], across[0]}};
  return placed({-size[0] / 2, -size[1] / 2, size[0] / 2, size[1] / 2}, turned);
}

void set_polygon(Detection& found, const Corners& clockwise, Size picture) {
  const auto turn_of = [&](int side) {
    const Spot from = clockwise[side], to = clockwise[(side + 1) % 4];
    return std::abs(std::atan2(to[1] - from[1], to[0] - from[0]));
  };
  int first = 0;
  for (int side = 1; side < 4; ++side) first = turn_of(side) < turn_of(first) ? side : first;
  found.polygon.assign(clockwise.begin(), clockwise.end());
  std::rotate(found.polygon.begin(), found.polygon.begin() + first, found.polygon.end());
  found.box = box_around(clockwise, picture);
}

void place_in_picture(Result& result, const Region& region, Size picture) {
  for (Detection& found : result.detections) {
    Corners corners = placed(found.box, region);
    for (size_t i = 0; i < found.polygon.size(); ++i)
      corners[i] = found.polygon[i] = region.to_picture(found.polygon[i]);
    found.box = box_around(corners, picture);
    for (Keypoint& point : found.keypoints) {
      const auto [x, y] = region.to_picture({point.x, point.y});
      point = {x, y, point.score};
    }
    if (!found.mask.empty()) found.mask = placed(found.mask, region, picture);
  }
  for (Segment& segment : result.segments) segment.mask = placed(segment.mask, region, picture);
  if (!region.is_upright()) result.fit.reset();
  for (int axis = 0; result.fit && axis < 2; ++axis)
    result.fit->offset[axis] -= region.origin[axis] * result.fit->scale[axis];
}

}  // namespace darter::vision
