#include "vision/preprocess/recipe.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/shape.h"

namespace darter::vision {
namespace {

// The upper limit only matters to a sliver of a picture that is scaled to cover the frame.
int whole_pixels(double extent, bool round) {
  return static_cast<int>(std::clamp(round ? std::nearbyint(extent) : std::floor(extent), 1.0, 0x1p30));
}

Size keep_aspect(const Recipe& recipe, Size picture) {
  const double width = picture.width, height = picture.height;
  const bool frame_is_wider = recipe.frame.width * height > recipe.frame.height * width;
  if (frame_is_wider == (recipe.scaling == Recipe::Scaling::cover)) {
    return {recipe.frame.width, whole_pixels(recipe.frame.width * height / width, recipe.round_size)};
  }
  return {whole_pixels(recipe.frame.height * width / height, recipe.round_size), recipe.frame.height};
}

Size bound_sides(const Recipe& recipe, Size picture) {
  const double shorter = std::min(picture.width, picture.height);
  const double longer = std::max(picture.width, picture.height);
  const double side = std::min<double>(recipe.frame.height, recipe.frame.width * shorter / longer);
  const int new_shorter = whole_pixels(side, true), new_longer = whole_pixels(side * longer / shorter, false);
  if (new_shorter == shorter) return picture;
  return picture.width < picture.height ? Size{new_shorter, new_longer} : Size{new_longer, new_shorter};
}

Size scale_least(const Recipe& recipe, Size picture) {
  const double across = 1.0 * recipe.frame.width / picture.width,
               down = 1.0 * recipe.frame.height / picture.height;
  const double scale = std::abs(1 - across) < std::abs(1 - down) ? across : down;
  const auto side = [&](int extent) {
    return whole_pixels(std::min<double>(scale * extent, 2 * kMaxInputSide) / recipe.multiple, true) *
           recipe.multiple;
  };
  return {side(picture.width), side(picture.height)};
}

Size scale_between(const Recipe& recipe, Size picture) {
  const auto [shorter, longer] = std::minmax(picture.width, picture.height);
  const double scale =
      std::min(std::max(1.0, 1.0 * recipe.frame.height / shorter), 1.0 * recipe.frame.width / longer);
  const int step = recipe.pads ? 1 : recipe.multiple;
  const auto side = [&](int extent) {
    return whole_pixels(std::floor(scale * extent + 1e-6) / step, true) * step;
  };
  return {side(picture.width), side(picture.height)};
}

Size scale_line(const Recipe& recipe, Size picture) {
  const double width = std::ceil(1.0 * recipe.frame.height * picture.width / picture.height);
  return {static_cast<int>(std::min<double>(width, recipe.frame.width)), recipe.frame.height};
}

int offset(Recipe::Anchor anchor, int input, int scaled) {
  if (anchor == Recipe::Anchor::top_left) return 0;
  if (anchor == Recipe::Anchor::centre_even && scaled > input) {
    return static_cast<int>(std::nearbyint((input - scaled) / 2.0));
  }
  return (input - scaled) / 2;
}

std::string list(const std::array<float, 3>& values) {
  return text("{:.4g},{:.4g},{:.4g}", values[0], values[1], values[2]);
}

}  // namespace

Geometry place(const Recipe& recipe, Size picture, Size least) {
  Geometry geometry{.picture = picture, .input = recipe.size, .scaled = recipe.frame};
  if (recipe.scaling == Recipe::Scaling::none) {
    geometry.scaled = picture;
  } else if (recipe.scaling == Recipe::Scaling::bounded) {
    geometry.scaled = bound_sides(recipe, picture);
  } else if (recipe.scaling == Recipe::Scaling::least) {
    geometry.scaled = scale_least(recipe, picture);
  } else if (recipe.scaling == Recipe::Scaling::between) {
    geometry.scaled = scale_between(recipe, picture);
  } else if (recipe.scaling == Recipe::Scaling::line) {
    geometry.scaled = scale_line(recipe, picture);
  } else if (recipe.scaling != Recipe::Scaling::exact && recipe.scaling != Recipe::Scaling::square) {
    geometry.scaled = keep_aspect(recipe, picture);
  }
  if (recipe.size == Size{}) geometry.input = geometry.scaled;
  if (recipe.pads) {
    Size& input = geometry.input;
    input.width = std::max(round_up(input.width, recipe.multiple), least.width);
    if (recipe.scaling != Recipe::Scaling::line)
      input.height = std::max(round_up(input.height, recipe.multiple), least.height);
  }
  if (recipe.size == Size{} && std::max(geometry.input.width, geometry.input.height) > kMaxInputSide) {
    fail("the model's input would be {}x{}, and no side may exceed {}; set it with --size",
         geometry.input.width, geometry.input.height, kMaxInputSide);
  }
  geometry.left = offset(recipe.anchor, geometry.input.width, geometry.scaled.width);
  geometry.top = offset(recipe.anchor, geometry.input.height, geometry.scaled.height);
  return geometry;
}

Picture part_used(const Recipe& recipe, const Picture& picture) {
  if (recipe.scaling != Recipe::Scaling::square) return picture;
  const int side = std::min(picture.display_width, picture.display_height);
  const int left = (picture.display_width - side) / 2, top = (picture.display_height - side) / 2;
  return region_of(picture, left, top, left + side, top + side);
}

std::string describe(const Recipe& recipe) {
  constexpr const char* kFilters[] = {
      "nearest", "bilinear without antialiasing", "box", "bilinear", "Hamming", "bicubic", "Lanczos"};
  const std::string frame = text("{}x{}", recipe.frame.width, recipe.frame.height);
  const std::string size = text("{}x{}", recipe.size.width, recipe.size.height);
  const bool open = recipe.size == Size{};
  std::string steps;
  switch (recipe.scaling) {
    case Recipe::Scaling::none: steps = "keep the size"; break;
    case Recipe::Scaling::exact: steps = "stretch to " + frame; break;
    case Recipe::Scaling::square: steps = "scale the centre square to " + frame; break;
    case Recipe::Scaling::cover: steps = "scale to cover " + frame; break;
    case Recipe::Scaling::fit: steps = (open ? "scale to fit " : "letterbox to ") + frame; break;
    case Recipe::Scaling::least:
      steps = text("scale towards {}, to multiples of {}", frame, recipe.multiple);
      break;
    case Recipe::Scaling::between:
      steps =
          recipe.frame.height > 0 ? text("keep the short side over {} and ", recipe.frame.height) : "keep ";
      steps += text("the long side within {}", recipe.frame.width);
      break;
    case Recipe::Scaling::line: steps = text("scale to a height of {}", recipe.frame.height); break;
    case Recipe::Scaling::bounded:
      steps = text("scale the short side to {} and the long one to at most {}", recipe.frame.height,
                   recipe.frame.width);
  }
  if (recipe.anchor == Recipe::Anchor::top_left) steps += " at the top left";
  steps += text(" ({})", kFilters[static_cast<int>(recipe.filter)]);
  if (!open && (recipe.scaling == Recipe::Scaling::cover || recipe.frame != recipe.size)) {
    steps += (recipe.anchor == Recipe::Anchor::top_left ? ", pad to " : ", crop to ") + size;
  }
  if (recipe.pads) steps += text(", pad to a multiple of {}", recipe.multiple);
  const char* colours = recipe.bgr ? "BGR" : "RGB";
  return text("{}, {}, mean {}, std {}", steps, recipe.channels == 1 ? "grey" : colours, list(recipe.mean),
              list(recipe.deviation));
}

}  // namespace darter::vision
