// What a pointwise Conv does to its input as it reads it: max(x factor + shift, low).
#pragma once

#include <optional>

#include "cuda/common/divisor.h"
#include "cuda/common/site.h"

namespace darter::cuda {

struct Prologue {
  Tensor factors;  // [images][channels]. There is no prologue if they have no data.
  const float* shifts =
      nullptr;  // [channels]. Only with one row of factors, and else `low` is not used either.
  float low = 0;
  int factor_pitch = 0, channels = 0;
  Divisor image_pixels;
};

// A Map that a Prologue can stand for: gates for each image and channel, or constants and a ReLU.
class Scaling {
 public:
  static std::optional<Scaling> at(const Site& map);

  Operand image() const { return map_.input(image_); }
  std::function<Prologue(const Addresses&)> bind(Binder& binder) const;

 private:
  explicit Scaling(const Site& map) : map_(map) {}

  Site map_;
  int image_ = 0, factors_ = -1, shifts_ = -1;  // Inputs of the Map.
  bool rectifies_ = false;
};

// A kernel may count on an image having so many pixels.
constexpr int kFewestScaledPixels = 16;

}  // namespace darter::cuda
