// The public functions on pictures.
#include "darter/image.h"

#include <cmath>
#include <cstring>

#include "analytics/outline.h"
#include "base/dtype.h"
#include "base/format.h"
#include "base/shape.h"
#include "media/frame.h"
#include "stream/sinks/recorder.h"
#include "vision/draw/results.h"
#include "vision/preprocess/cutter.h"

namespace darter {
namespace {

media::RgbView checked_view(const Tensor& image, bool may_be_grey) {
  const Shape& shape = image.shape();
  if (image.device() != Tensor::kHost || image.dtype() != DType::u8 || shape.size() != 3 ||
      (shape[2] != 3 && !(may_be_grey && shape[2] == 1))) {
    fail("the picture is {} {}, but must be u8 [height, width, 3] in host memory", name_of(image.dtype()),
         to_string(shape));
  }
  media::check_size(shape[1], shape[0]);
  return stream::view_of(image);
}

}  // namespace

Tensor crop(const Tensor& image, const Detection& detection) {
  const auto [pixels, width, height, channels] = checked_view(image, false);
  float sum = detection.box[0] + detection.box[1] + detection.box[2] + detection.box[3];
  for (const auto [x, y] : detection.polygon) sum += x + y;
  if (!std::isfinite(sum)) fail("cannot crop a detection whose corners are not finite");
  const Picture picture{.width = width,
                        .height = height,
                        .planes = {pixels},
                        .pitches = {3 * width},
                        .display_width = width,
                        .display_height = height};
  std::vector<uint8_t> storage;
  return vision::to_canvas(
      vision::cut_on_host(picture, vision::region_for(detection, {width, height}), storage));
}

std::string to_jpeg(const Tensor& image) { return media::encode_image(checked_view(image, true), false); }
std::string to_png(const Tensor& image) { return media::encode_image(checked_view(image, true), true); }

struct Painter::State {
  vision::Overlay overlay;
};

Painter::Painter(const TrackingOptions& options) {
  analytics::check(options);
  state_.reset(new State{vision::Overlay(options)});
}
Painter::Painter(Painter&&) noexcept = default;
Painter& Painter::operator=(Painter&&) noexcept = default;
Painter::~Painter() = default;

Tensor Painter::draw(const Result& result, const Tensor& image) {
  const media::RgbView view = checked_view(image, false);
  if (view.width != result.width || view.height != result.height) {
    fail("the picture has {}x{} pixels, but the result is of one with {}x{}", view.width, view.height,
         result.width, result.height);
  }
  Tensor canvas(DType::u8, image.shape());
  std::memcpy(canvas.data(), image.data(), image.bytes());
  state_->overlay.remember(result);
  state_->overlay.draw(result, canvas);
  return canvas;
}

}  // namespace darter
