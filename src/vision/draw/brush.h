// Shapes and labels on a picture.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "vision/draw/text.h"
#include "vision/region.h"

namespace darter::vision {

using Colour = std::array<uint8_t, 3>;
using Edges = std::array<float, 4>;  // Left, top, right and bottom.

// Whatever lies outside the picture is left out. No label is put over another.
class Brush {
 public:
  static constexpr int kOpaque = 255;

  // It writes to the planes, which hold 8-bit RGB, or a video's planar 4:2:0 in BT.601 or BT.709.
  explicit Brush(const Picture& canvas);

  // The usual width of a line, which grows with the picture.
  float stroke() const { return static_cast<float>(stroke_); }

  void blend(int x, int y, Colour colour, int opacity);
  void mask(const Mask& counts, Colour colour, int opacity);
  void box(const Edges& box, Colour colour);
  // With round ends and soft edges.
  void line(Spot from, Spot to, float radius, Colour colour, int opacity = kOpaque);
  void outline(std::span<const Spot> corners, Colour colour);
  void tint(std::span<const Spot> corners, Colour colour, int opacity);

  // Finds a free place at the box, best above it. Says whether there was one.
  bool place_label(const Edges& box, const std::string& words, Colour colour);
  // The next line of a list in the top left corner.
  void place_caption(const std::string& words, Colour colour);
  // Labels go on last, so that no shape crosses them.
  void paint_labels();

 private:
  struct Label {
    int left, top;
    Lettering lettering;
    Colour colour;
  };

  void fill(int left, int top, int right, int bottom, Colour colour, int opacity = kOpaque);

  const Picture canvas_;
  Colour rgb_{}, yuv_{16, 128, 128};  // The last colour.
  int width_, height_, stroke_, text_height_;
  int captions_ = 0;
  std::vector<Label> labels_;
};

}  // namespace darter::vision
