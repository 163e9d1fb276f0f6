#pragma once

#include <memory>
#include <string>

#include "darter/result.h"
#include "darter/tracking.h"

// These take pictures in the form of Result::image: RGB in host memory, u8 [height, width, 3].
namespace darter {

/// The detection's region as a second model gets it. An oriented one is straightened.
DARTER_API Tensor crop(const Tensor& image, const Detection& detection);

/// The bytes of a picture file. These also take one channel.
DARTER_API std::string to_jpeg(const Tensor& image);
DARTER_API std::string to_png(const Tensor& image);

/// Draws results as `darter run --annotate` does. One that is given a source's frames in turn draws trails.
class DARTER_API Painter {
 public:
  /// It draws these lines and zones.
  explicit Painter(const TrackingOptions& options = {});
  Painter(Painter&&) noexcept;
  Painter& operator=(Painter&&) noexcept;
  ~Painter();

  /// A copy of the picture, which must have the result's size, with the result drawn in.
  Tensor draw(const Result& result, const Tensor& image);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace darter
