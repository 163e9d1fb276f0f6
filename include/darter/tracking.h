#pragma once

#include <array>
#include <string>
#include <vector>

namespace darter {

/// A line of two points or a polygon, in the pixels of the picture as displayed.
struct Outline {
  std::string name;
  std::vector<std::array<double, 2>> points;
};

struct TrackingOptions {
  /// Gives each detection that belongs to a confirmed track its id. Lines and zones imply it.
  bool track = false;
  std::vector<Outline> lines, zones;
};

}  // namespace darter
