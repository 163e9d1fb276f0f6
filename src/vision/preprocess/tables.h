#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/picture.h"
#include "vision/preprocess/recipe.h"
#include "vision/preprocess/resampling.h"

namespace darter::vision {

// Makes resamplings, and keeps the filter weights that they point to. The frames of a video share theirs.
class Tables {
 public:
  Resampling resampling_for(const Picture& picture, const Geometry& geometry, Filter filter);

  // It only grows, until clear().
  std::span<const float> values() const { return values_; }
  void clear();

  struct Axis {
    Filter filter;
    int whole, origin;   // The stored extent, and where the source starts in it.
    int source, scaled;  // The extents before and after.
    int begin, count;    // The outputs that are wanted.
    bool flip;
    int shift;  // A sample stands for 2^shift pixels.
    bool operator==(const Axis&) const = default;
  };

 private:
  Taps taps_for(const Axis& axis);
  int curves_for(Picture::Transfer transfer);

  std::vector<std::pair<Axis, Taps>> known_;
  std::map<Picture::Transfer, int> curves_;
  std::vector<float> values_;
};

// From a picture's components to red, green and blue of 0..255.
Affine colour_matrix(Picture picture);
// How many components each plane interleaves.
std::span<const int> channels_by_plane(Picture::Format format);

Normalisation normalisation_for(const Recipe& recipe);

}  // namespace darter::vision
