// Conv and ConvTranspose.
#include <algorithm>
#include <utility>

#include "onnx/compose.h"
#include "onnx/operators.h"
#include "onnx/ops/window.h"

namespace darter::onnx {
namespace {

constexpr int64_t kMaxUnfoldedTaps = 4096;

// For what the Conv primitive does not take: weights that are computed, and more than three spatial axes. It
// copies the input once for each tap.
ValueId convolve_unfolded(Builder& b, ValueId x, ValueId weights, const WindowAxes& window, int64_t groups) {
  const Shape shape = b.shape(weights);
  const int64_t taps = element_count(part_of(shape, 2));
  if (taps > kMaxUnfoldedTaps)
    fail("a computed or 4-D kernel has {} taps; the limit is {}", taps, kMaxUnfoldedTaps);
  Values views{x};
  for (int index = 0; index < window.size(); ++index) {
    const WindowAxis& axis = window[index];
    const int64_t extent = axis.output_extent(b.shape(x)[index + 2]);
    Values shifted;
    for (const ValueId view : views) {
      const ValueId padded = pad_axis(b, view, index + 2, axis.pad_begin, axis.pad_end, b.scalar(0));
      for (int64_t tap = 0; tap < axis.size; ++tap) {
        shifted.push_back(b.slice(padded, index + 2, tap * axis.dilation, extent, axis.stride));
      }
    }
    views = std::move(shifted);
  }
  const int64_t batch = b.shape(x)[0];
  const Shape pixels = part_of(b.shape(views[0]), 2);
  for (ValueId& view : views) view = unsqueeze(b, view, 2);
  const ValueId columns =
      b.reshape(concat(b, views, 2), {batch, groups, shape[1] * taps, element_count(pixels)});
  const ValueId y = matmul(b, b.reshape(weights, {1, groups, shape[0] / groups, shape[1] * taps}), columns);
  return channels_last(b, b.reshape(y, joined({{batch, shape[0]}, pixels})));
}

ValueId add_conv(Builder& b, ValueId x, ValueId weights, ValueId bias, const WindowAxes& window,
                 int64_t groups) {
  return b.add(ir::Conv{to_primitive(window), static_cast<int>(groups)},
               {x, weights, filled(b, b.shape(bias), 1), bias});
}

// A 3-D convolution as 2-D ones, with x and the weights [K, D, R, S, C] channels last. The frames count as
// images, and those under the taps along the depth are laid side by side as more channels.
ValueId convolve_volume(Builder& b, ValueId x, ValueId weights, ValueId bias, const WindowAxes& window,
                        int64_t groups) {
  const Shape input = b.shape(x), kernel = b.shape(weights);
  Shape result{input[0], 0, 0, 0, kernel[0]};
  for (int axis = 0; axis < 3; ++axis) result[axis + 1] = window[axis].output_extent(input[axis + 1]);
  const WindowAxes plane{window[1], window[2]};
  if (to_primitive(plane).is_pointwise()) {
    // The depth is then an image's height, and nothing is copied.
    return b.reshape(add_conv(b, b.reshape(x, {input[0], input[1], input[2] * input[3], input[4]}),
                              b.reshape(weights, {kernel[0], kernel[1], 1, kernel[4]}), bias,
                              {window[0], window[1]}, groups),
                     result);
  }
  // Side by side, the channels of different groups would mix. So there, each tap has a convolution.
  const int64_t together = groups == 1 ? kernel[1] : 1;
  ValueId sum = kAbsent;
  for (int64_t first = 0; first < kernel[1]; first += together) {
    const WindowAxis& depth = window[0];
    const auto narrow = [](int64_t number) {
      return static_cast<int>(bounded(number, -(1 << 30), "a window"));
    };
    const ir::Frames frames{{narrow(together), narrow(depth.stride), narrow(depth.dilation),
                             narrow(depth.pad_begin - first * depth.dilation)},
                            narrow(result[1])};
    const bool all_frames = kernel[1] == 1 && depth.stride == 1 && result[1] == input[1];
    const ValueId images =
        all_frames ? b.reshape(x, {input[0] * input[1], input[2], input[3], input[4]}) : b.add(frames, {x});
    const ValueId taps = b.reshape(b.transpose(b.slice(weights, 1, first, together), {0, 2, 3, 1, 4}),
                                   {kernel[0], kernel[2], kernel[3], together * kernel[4]});
    const ValueId y = add_conv(b, images, taps, first == 0 ? bias : filled(b, {kernel[0]}, 0), plane, groups);
    sum = first == 0 ? y : add(b, y, sum);
  }
  return b.reshape(sum, result);
}

ValueId optional_bias(const Call& call) { return call.has_input(2) ? call.input(2) : kAbsent; }

Values conv(Builder& b, const Call& call) {
  return {convolve(b, call, call.input(0), call.input(1), optional_bias(call))};
}

// Which part of the full transposed convolution is kept along an axis.
struct Crop {
  int64_t begin, extent;
};

std::vector<Crop> read_crops(const Call& call, const WindowAxes& window) {
  const Name mode = call.string("auto_pad", "NOTSET");
  const Shape extra = spatial_attribute(call, "output_padding", 0);
  Shape asked = call.integers("output_shape");
  if (asked.size() == call.rank(0)) asked = part_of(asked, 2);
  if (!asked.empty() && asked.size() != window.size())
    fail("output_shape {} has the wrong length", to_string(asked));
  std::vector<Crop> crops;
  for (size_t index = 0; index < window.size(); ++index) {
    const WindowAxis& axis = window[index];
    const int64_t input = call.shape(0)[index + 2];
    const int64_t full =
        axis.stride * (input - 1) + axis.reach() + bounded(extra[index], 0, "output_padding");
    Crop crop{0, full};
    if (!asked.empty() || mode.starts_with("SAME")) {
      crop.extent = asked.empty() ? input * axis.stride : asked[index];
      const int64_t total = std::max<int64_t>(full - bounded(crop.extent, 1, "the output's size"), 0);
      crop.begin = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    } else if (mode == "NOTSET") {
      crop = {axis.pad_begin, bounded(full - axis.pad_begin - axis.pad_end, 1, "the output's size")};
    }
    crops.push_back(crop);
  }
  return crops;
}

// Cuts one axis of a kernel into [taps, stride], with the taps in the order of an ordinary convolution.
ValueId split_into_phases(Builder& b, ValueId weights, int at, const WindowAxis& axis) {
  const Shape shape = b.shape(weights);
  const auto with_extents = [&](const Shape& extents) {
    return joined({part_of(shape, 0, at), extents, part_of(shape, at + 1)});
  };
  if (axis.dilation > 1) {
    const ValueId spread =
        pad_axis(b, unsqueeze(b, weights, at + 1), at + 1, 0, axis.dilation - 1, b.scalar(0));
    weights = b.slice(b.reshape(spread, with_extents({axis.size * axis.dilation})), at, 0, axis.reach());
  }
  const int64_t taps = ceil_div(axis.reach(), axis.stride);
  weights = pad_axis(b, weights, at, 0, taps * axis.stride - axis.reach(), b.scalar(0));
  return reversed(b, b.reshape(weights, with_extents({taps, axis.stride})), at);
}

// Output q * stride + r of a transposed convolution is output q of an ordinary one, whose kernel holds the
// taps r, r + stride, ... So one convolution with a set of filters for each phase r computes them all, and
// depth-to-space interleaves them. No product with an inserted zero is computed.
Values conv_transpose(Builder& b, const Call& call) {
  const Shape input = call.shape(0, 3, 5);
  const Shape kernel = call.shape(1, call.rank(0), call.rank(0));
  const int64_t groups = bounded(call.integer("group", 1), 1, "group");
  if (kernel[0] != input[1] || input[1] % groups != 0) {
    fail("the weights {} do not suit the input {} in {} groups", to_string(kernel), to_string(input), groups);
  }
  const WindowAxes window = read_window(call, part_of(kernel, 2));
  std::vector<Crop> crops = read_crops(call, window);
  const int axes = static_cast<int>(window.size());

  // From [groups, C, K, taps, phase, taps, phase] to [groups, phase, phase, K, C, taps, taps].
  ValueId weights = b.reshape(call.input(1), joined({{groups, kernel[0] / groups}, part_of(kernel, 1)}));
  Shape phases, taps;
  Axes order{0, 2, 1};
  WindowAxes phase_window;
  for (int index = 0; index < axes; ++index) {
    const WindowAxis& axis = window[index];
    weights = split_into_phases(b, weights, 3 + 2 * index, axis);
    taps.push_back(b.shape(weights)[3 + 2 * index]);
    phases.push_back(axis.stride);
    order.insert(order.begin() + 1 + index, 4 + 2 * index);
    order.push_back(3 + 2 * index);
    // Positions that the crop drops whole are not computed.
    Crop& crop = crops[index];
    const int64_t skipped = std::min(crop.begin / axis.stride, taps.back() - 1);
    const int64_t end = ceil_div(crop.begin + crop.extent, axis.stride);
    phase_window.push_back(
        {taps.back(), 1, 1, taps.back() - 1 - skipped, std::max<int64_t>(end - input[index + 2], 0)});
    crop.begin -= skipped * axis.stride;
  }
  const Shape filters = joined({{groups}, phases, {kernel[1]}});
  weights =
      b.reshape(b.transpose(weights, order), joined({{element_count(filters), kernel[0] / groups}, taps}));
  ValueId bias = optional_bias(call);
  if (bias != kAbsent) {
    bias = b.broadcast(b.reshape(bias, joined({{groups}, Shape(axes, 1), {kernel[1]}})), filters);
    bias = b.reshape(bias, {element_count(filters)});
  }
  ValueId y = convolve(b, call.input(0), weights, bias, phase_window, groups);

  // From [N, q, q, groups, phase, phase, K] to [N, q, phase, q, phase, groups, K].
  const Shape positions = part_of(b.shape(y), 0, axes + 1);
  y = b.reshape(y, joined({positions, filters}));
  Shape interleaved{input[0]};
  order = {0};
  for (int index = 0; index < axes; ++index) {
    order.insert(order.end(), {1 + index, 2 + axes + index});
    interleaved.push_back(positions[1 + index] * phases[index]);
  }
  order.insert(order.end(), {1 + axes, 2 + 2 * axes});
  y = b.reshape(b.transpose(y, order), joined({interleaved, {groups * kernel[1]}}));
  for (int index = 0; index < axes; ++index)
    y = b.slice(y, 1 + index, crops[index].begin, crops[index].extent);
  return {channels_first(b, y)};
}

}  // namespace

ValueId convolve(Builder& b, ValueId x, ValueId weights, ValueId bias, const WindowAxes& window,
                 int64_t groups) {
  const Shape kernel = b.shape(weights);
  if (kernel[1] * groups != b.shape(x)[1] || kernel[0] % groups != 0 || element_count(kernel) == 0) {
    fail("the weights {} do not suit the input {} in {} groups", to_string(kernel), to_string(b.shape(x)),
         groups);
  }
  const Shape filters{kernel[0]};
  if (bias != kAbsent && b.shape(bias) != filters) {
    fail("the bias {} does not suit the weights {}", to_string(b.shape(bias)), to_string(kernel));
  }
  for (size_t axis = 0; axis < window.size(); ++axis) window[axis].output_extent(b.shape(x)[axis + 2]);

  ValueId y = kAbsent;
  if (b.constant_of(weights) && window.size() <= 3) {
    const auto as_image = [&](ValueId id) {
      return channels_last(b, window.size() == 1 ? unsqueeze(b, id, 2) : id);
    };
    const ValueId fused =
        bias != kAbsent && b.constant_of(bias) ? std::exchange(bias, kAbsent) : filled(b, filters, 0);
    y = (window.size() == 3 ? convolve_volume : add_conv)(b, as_image(x), as_image(weights), fused, window,
                                                          groups);
    if (window.size() == 1) y = b.reshape(y, joined({part_of(b.shape(y), 0, 1), part_of(b.shape(y), 2)}));
  } else {
    y = convolve_unfolded(b, x, weights, window, groups);
  }
  return bias == kAbsent ? y : add(b, y, bias);
}

ValueId convolve(Builder& b, const Call& call, ValueId x, ValueId weights, ValueId bias) {
  WindowAxes window = read_window(call, part_of(b.shape(weights), 2));
  apply_auto_pad(call, window);
  return channels_first(b,
                        convolve(b, x, weights, bias, window, bounded(call.integer("group", 1), 1, "group")));
}

Operators convolution_operators() {
  return {
      {"Conv", conv, 3, kConvAttributes},
      {"ConvTranspose", conv_transpose, 3,
       "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape output_padding output_shape "
       "pads strides"},
  };
}

}  // namespace darter::onnx
