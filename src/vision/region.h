// The parts of a picture that second models and tiles look at.
#pragma once

#include <array>

#include "darter/result.h"
#include "vision/preprocess/recipe.h"

namespace darter::vision {

using Spot = std::array<float, 2>;
using Corners = std::array<Spot, 4>;

// A grid of pixels that lies over a picture at any angle. Beyond the picture, the edge's pixels repeat.
struct Region {
  Size size;
  Spot origin{};                  // Its top left corner, in the picture's displayed pixels.
  Spot across{1, 0}, down{0, 1};  // The steps from one of its pixels to the next.

  bool is_upright() const { return across == Spot{1, 0} && down == Spot{0, 1}; }
  // Whether its pixels are the picture's own, so that it needs no resampling.
  bool is_window_of(Size picture) const;
  Spot to_picture(Spot spot) const;
  Spot from_picture(Spot spot) const;
  Region part(int left, int top, Size part_size) const;
};

// A box is rounded as Pillow's crop() rounds it. A polygon that `holds_text` and is much taller than wide is
// turned on its side, as PaddleOCR does.
Region region_for(const Detection& found, Size picture, bool holds_text = false);

// A rectangle whose first side is `size[0]` long and points `angle` radians clockwise from the right.
Corners corners_of(Spot centre, Spot size, float angle);
// Sets the polygon, starting with the side that points most to the right, and the box around it.
void set_polygon(Detection& found, const Corners& clockwise, Size picture);

// Takes what was found in a region into the coordinates of the picture.
void place_in_picture(Result& result, const Region& region, Size picture);

}  // namespace darter::vision
