// Padding.
#include <algorithm>

#include "onnx/compose.h"
#include "onnx/operators.h"

namespace darter::onnx {
namespace {

// The index that a position outside 0..extent-1 repeats.
int64_t source_index(Name mode, int64_t position, int64_t extent) {
  if (mode == "edge" || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  const int64_t period = mode == "wrap" ? extent : 2 * (extent - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

// Negative amounts crop.
ValueId pad_or_crop(Builder& b, ValueId x, int axis, int64_t before, int64_t after, Name mode,
                    ValueId value) {
  const int64_t cut = std::max<int64_t>(-before, 0);
  const int64_t extent = b.shape(x)[axis] - cut - std::max<int64_t>(-after, 0);
  if (extent < 0)
    fail("the pads {} and {} remove more than the dimension's size of {}", before, after, b.shape(x)[axis]);
  x = b.slice(x, axis, cut, extent);
  before = std::max<int64_t>(before, 0);
  after = std::max<int64_t>(after, 0);
  if (mode == "constant" || before + after == 0) return pad_axis(b, x, axis, before, after, value);
  if (extent == 0) fail("an empty axis has nothing to repeat");
  Shape indices(table_size(before + extent + after));
  for (int64_t i = 0; i < indices.size(); ++i) indices[i] = source_index(mode, i - before, extent);
  return take(b, x, axis, int_list(b, indices));
}

Axes chosen_axes(const Call& call, const std::optional<Shape>& written) {
  return written ? normal_axes(*written, call.rank(0)) : axis_range(0, call.rank(0));
}

Values pad(Builder& b, const Call& call) {
  const Axes axes = chosen_axes(call, call.list("axes", 3));
  const Shape pads = call.list("pads", 1).value_or(Shape{});
  if (pads.size() != 2 * axes.size())
    fail("the pads {} must have {} entries", to_string(pads), 2 * axes.size());
  const Name mode = call.string("mode", "constant");
  ValueId x = call.input(0);
  const bool has_value = call.has_input(2) && element_count(call.shape(2)) > 0;
  const ValueId value =
      has_value ? b.reshape(call.input(2), {}) : b.scalar(call.number("value", 0), scalar_type(b, x));
  // Gathering rows and columns of an image is far cheaper with the channels last.
  const bool image =
      mode != "constant" && call.rank(0) == 4 && axes.size() == 4 && pads[1] == 0 && pads[5] == 0;
  constexpr int kNhwcAxis[] = {0, 3, 1, 2};
  if (image) x = channels_last(b, x);
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto amount = [&](size_t entry) { return bounded(pads[entry], -(1 << 20), "pads"); };
    x = pad_or_crop(b, x, image ? kNhwcAxis[axes[i]] : axes[i], amount(i), amount(i + axes.size()), mode,
                    value);
  }
  return {image ? channels_first(b, x) : x};
}

Values center_crop_pad(Builder& b, const Call& call) {
  const Axes axes = chosen_axes(call, call.has("axes") ? std::optional(call.integers("axes")) : std::nullopt);
  const Shape target = call.known(1).ints();
  if (target.size() != axes.size()) fail("the shape {} must have {} entries", to_string(target), axes.size());
  ValueId x = call.input(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = bounded(target[i], 0, "the shape") - call.shape(0)[axes[i]];
    x = pad_or_crop(b, x, axes[i], growth / 2, growth - growth / 2, "constant",
                    b.scalar(0, scalar_type(b, x)));
  }
  return {x};
}

}  // namespace

Operators pad_operators() {
  return {
      {"CenterCropPad", center_crop_pad, 2, "axes"},
      {"Pad", pad, 4, "mode=constant|reflect|edge|wrap pads value"},
  };
}

}  // namespace darter::onnx
