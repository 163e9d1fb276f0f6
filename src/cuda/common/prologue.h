// What a pointwise Conv does to its input as it reads it: x factor + shift within bounds, in x's 16-bit type.
#pragma once

#include <limits>
#include <optional>

#include "cuda/common/divisor.h"
#include "cuda/common/site.h"

namespace darter::cuda {

struct Prologue {
  const void* factors = nullptr;  // [images][channels]. There is no prologue without them.
  const void* shifts = nullptr;   // [channels]. There may be none.
  float low = -std::numeric_limits<float>::infinity(),
        high = std::numeric_limits<float>::infinity();  // Only with shifts.
  int factor_pitch = 0, channels = 0;
  Divisor image_pixels;
};

// A Map that a Prologue can stand for: gates for each image and channel, or constants and a clamp.
class Scaling {
 public:
  static std::optional<Scaling> at(const Site& map);

  Operand image() const { return map_.input(image_); }
  // The consecutive pixels that have the same factors.
  int pixels_alike() const;
  std::function<Prologue(const Addresses&)> bind(Binder& binder) const;

 private:
  explicit Scaling(const Site& map) : map_(map) {}

  Site map_;
  int image_ = 0, factors_ = -1, shifts_ = -1;  // Inputs of the Map.
  float low_ = Prologue().low, high_ = Prologue().high;
};

// A pointwise Conv of an image and gates that both lie in a step's scratch memory.
struct GatedInput {
  const void* x;  // Dense.
  Prologue prologue;
  std::byte* scratch;  // What is left for the Conv.
};
using GatedConv =
    std::function<void(const Addresses& addresses, const GatedInput& input, cudaStream_t stream)>;

struct GatedVariant {
  std::string name;
  size_t scratch_bytes;
  double microseconds;
  std::function<GatedConv(Binder& binder, bool backwards)> bind;
};

// A kernel may count on an image having so many pixels.
constexpr int kFewestScaledPixels = 16;

}  // namespace darter::cuda
