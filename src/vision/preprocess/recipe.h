// How a picture becomes a model's input.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/picture.h"

namespace darter::vision {

struct Size {
  int width = 0, height = 0;
  bool operator==(const Size&) const = default;
};

// Neither side of a model's input may be longer.
constexpr int kMaxInputSide = 16384;

// `plain_bilinear` mixes the two nearest samples, as OpenCV does. From `box` on they are Pillow's, which
// widen when they shrink.
enum class Filter : uint8_t { nearest, plain_bilinear, box, bilinear, hamming, bicubic, lanczos };

// The picture is scaled with respect to `frame` and laid over the input. What sticks out is cropped, and what
// it leaves bare is filled. The ecosystems differ in how they round, and one pixel's shift moves every value.
struct Recipe {
  enum class Scaling : uint8_t {
    none,
    exact,  // To the frame's size.
    cover,  // Keeping the aspect, until it covers the frame.
    fit,    // Keeping the aspect, until it fits into the frame.
    // The short side to the frame's height, unless the long one would then exceed the frame's width.
    bounded,
    // Keeping the aspect, until one side is the frame's: that which changes the picture's size less.
    least,
    square,  // The largest square in the middle is cut out first, and then scaled to the frame's size.
    // Keeping the aspect, and only as far as it takes to bring the short side up to the frame's height, or
    // the long one down to the frame's width.
    between,
    line,  // To the frame's height, keeping the aspect unless that would exceed the frame's width.
  };
  enum class Anchor : uint8_t {
    top_left,
    centre,       // The odd pixel is cropped or filled at the bottom or right.
    centre_even,  // The same, except that a crop's half pixel rounds to even, as in torchvision.
  };

  Size size;  // Of the input. Zero when it is that of each scaled picture.
  Size frame;
  Scaling scaling = Scaling::exact;
  bool round_size = false;  // To the nearest pixel, rather than down.
  int multiple = 1;  // With `least` and `between`, each side is rounded to the nearest multiple of this.
  // An input that follows each picture is padded to that multiple instead, and further to share a batch.
  bool pads = false;
  Anchor anchor = Anchor::centre;
  Filter filter = Filter::bilinear;

  // Red, green and blue on a 0..1 scale. The input is (value - mean) / deviation.
  std::array<float, 3> fill{}, mean{}, deviation{1, 1, 1};
  bool bgr = false;
  int channels = 3;  // With one, the input is the picture's luma.
};

// Where a picture lands in the input.
struct Geometry {
  Size picture;  // As displayed.
  Size input;
  Size scaled;
  int left = 0, top = 0;  // Of the scaled picture. Negative where it is cropped.

  // Between the input's and the picture's coordinates, in which pixel i reaches from i to i + 1.
  constexpr float to_picture_x(float x) const {
    return (x - float(left)) * float(picture.width) / float(scaled.width);
  }
  constexpr float to_picture_y(float y) const {
    return (y - float(top)) * float(picture.height) / float(scaled.height);
  }
  constexpr float to_input_x(float x) const {
    return x * float(scaled.width) / float(picture.width) + float(left);
  }
  constexpr float to_input_y(float y) const {
    return y * float(scaled.height) / float(picture.height) + float(top);
  }
};

// What place() and the kernels are to be given of a picture.
Picture part_used(const Recipe& recipe, const Picture& picture);
// A recipe that `pads` makes the input no smaller than `least`.
Geometry place(const Recipe& recipe, Size picture, Size least = {});

// As in "scale to cover 256x256, bicubic; 224x224 RGB, mean 0.485,0.456,0.406, std 0.229,0.224,0.225".
std::string describe(const Recipe& recipe);

}  // namespace darter::vision
