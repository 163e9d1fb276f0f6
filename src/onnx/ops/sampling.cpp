// RoiAlign, DeformConv and AffineGrid, which compute where to sample. Positions are in pixels, with the
// centre of pixel i at i.
#include <algorithm>
#include <bit>
#include <cmath>

#include "onnx/compose.h"
#include "onnx/operators.h"
#include "onnx/ops/window.h"

namespace darter::onnx {
namespace {

// Far enough outside the image to give zero.
constexpr double kOutside = -8;

ValueId plus(Builder& b, ValueId x, double term) { return term == 0 ? x : add(b, x, b.scalar(term)); }

ValueId counting(Builder& b, int64_t count, int axis, int rank) {
  return b.cast(iota(b, count, axis, rank), DType::f32);
}

// Samples [N, H, W, C] at `ys` and `xs`, which broadcast to N times `rows` rows of points.
ValueId sample(Builder& b, ValueId image, ValueId ys, ValueId xs, int64_t columns,
               ir::GridSample::Mode mode = ir::GridSample::Mode::linear) {
  const Shape in = b.shape(image), points = broadcast_shapes(b.shape(ys), b.shape(xs));
  const auto normalised = [&](ValueId positions, int64_t extent) {
    const double step = 2.0 / static_cast<double>(extent);
    const ValueId all = b.broadcast(plus(b, scaled(b, positions, step), step / 2 - 1), points);
    return unsqueeze(b, all, b.rank(all));
  };
  const ValueId grid =
      b.concat({normalised(xs, in[2]), normalised(ys, in[1])}, static_cast<int>(points.size()));
  const int64_t rows = element_count(points) / std::max<int64_t>(in[0] * columns, 1);
  return b.add(ir::GridSample{mode}, {image, b.reshape(grid, {in[0], rows, columns, 2})});
}

// One axis of the boxes: 0 is the width, and 1 the height. Each value is [boxes, 1].
struct BoxAxis {
  int64_t bins;
  ValueId start, bin;
};

BoxAxis box_axis(Builder& b, const Call& call, ValueId boxes, int axis) {
  if (b.rank(boxes) != 2 || b.shape(boxes)[1] != 4)
    fail("the boxes {} must have 4 columns", to_string(b.shape(boxes)));
  const bool centred =
      call.string("coordinate_transformation_mode", call.opset < 16 ? "" : "half_pixel") == "half_pixel";
  const auto corner = [&](int column) {
    return plus(b, scaled(b, b.slice(boxes, 1, column, 1), call.number("spatial_scale", 1)),
                centred ? -0.5 : 0);
  };
  const int64_t bins =
      bounded(call.integer(axis == 0 ? "output_width" : "output_height", 1), 1, "the output's size");
  const ValueId start = corner(axis), size = sub(b, corner(axis + 2), start);
  return {bins, start,
          div(b, centred ? size : b.map(Fn::max, {size, b.scalar(1)}), b.scalar(static_cast<double>(bins)))};
}

// Without a sampling ratio, a bin has a sample for each pixel that it spans. Gives room for the most.
Shape most_samples(Builder& b, const Call& call, size_t input) {
  const ValueId boxes = b.constant(call.elements(input));
  Shape most;
  for (const int axis : {0, 1}) {
    float widest = 1;
    for (const float bin : b.constant_of(box_axis(b, call, boxes, axis).bin).floats())
      widest = std::fmax(widest, std::fmin(std::ceil(bin), 1e9F));
    const int64_t count = bounded(static_cast<int64_t>(widest), 1, "the samples of a bin");
    most.push_back(count <= 4 ? count : round_up<int64_t>(count, std::bit_floor<uint64_t>(count) / 2));
  }
  return most;
}

Values roi_samples(Builder& b, const Call& call) { return {int_list(b, most_samples(b, call, 0))}; }

// Each is [boxes, bins * samples], but for `count`, which is [boxes, 1] or a scalar.
struct Samples {
  ValueId positions, valid, count;
};

Samples samples_along(Builder& b, const BoxAxis& axis, int64_t samples, bool adaptive, int64_t extent) {
  const ValueId count = adaptive ? b.map(Fn::ceil, {axis.bin}) : b.scalar(static_cast<double>(samples));
  const ValueId divisor = b.map(Fn::max, {count, b.scalar(1)});
  const auto listed = [&](ValueId x) {
    return b.reshape(b.broadcast(x, {axis.bins, samples}), {1, axis.bins * samples});
  };
  const ValueId bins = listed(counting(b, axis.bins, 0, 2)), steps = listed(counting(b, samples, 1, 2));
  const ValueId positions = add(b, add(b, axis.start, mul(b, bins, axis.bin)),
                                div(b, mul(b, plus(b, steps, 0.5), axis.bin), divisor));
  // Up to a pixel beyond the image counts as its edge.
  const auto last = static_cast<float>(extent - 1);
  const ValueId near = b.map(Fn::equal, {positions, b.map(Fn::clip, {positions}, -1, last + 1)});
  return {b.map(Fn::clip, {positions}, 0, last),
          b.map(Fn::logical_and, {near, b.map(Fn::less, {steps, count})}), divisor};
}

// ONNX's maximum is not that of the samples, but that of the weighted pixels which they would sum.
ValueId largest_taps(Builder& b, ValueId image, ValueId ys, ValueId xs, int64_t columns) {
  ValueId result = kAbsent;
  for (int corner = 0; corner < 4; ++corner) {
    const auto tap = [&](ValueId positions, int side) {
      const ValueId pixel = plus(b, b.map(Fn::floor, {positions}), side);
      return std::pair(pixel, sub(b, b.scalar(1), b.map(Fn::abs, {sub(b, positions, pixel)})));
    };
    const auto [y, y_weight] = tap(ys, corner / 2);
    const auto [x, x_weight] = tap(xs, corner % 2);
    const ValueId pixels = sample(b, image, y, x, columns, ir::GridSample::Mode::nearest);
    const Shape shape = b.shape(pixels);
    const ValueId term = mul(b, pixels, b.reshape(mul(b, y_weight, x_weight), {1, shape[1], columns, 1}));
    result = corner == 0 ? term : b.map(Fn::max, {result, term});
  }
  return result;
}

// The images of the batch are stacked into one, and the boxes' samples into one grid.
Values roi_align(Builder& b, const Call& call) {
  const Shape in = call.shape(0, 4, 4);
  const int64_t boxes = call.shape(1, 2, 2)[0];
  if (call.shape(2) != Shape{boxes}) fail("each of the {} boxes must have one batch index", boxes);
  const BoxAxis across = box_axis(b, call, call.input(1), 0), down = box_axis(b, call, call.input(1), 1);
  if (boxes == 0) return {filled(b, {0, in[1], down.bins, across.bins}, 0)};
  const int64_t ratio = bounded(call.integer("sampling_ratio", 0), 0, "sampling_ratio");
  const Shape most = ratio > 0           ? Shape{ratio, ratio}
                     : call.has_input(3) ? call.known(3).reshaped({2}).ints()
                                         : most_samples(b, call, 1);
  const Samples x = samples_along(b, across, bounded(most[0], 1, "the samples of a bin"), ratio == 0, in[3]);
  const Samples y = samples_along(b, down, bounded(most[1], 1, "the samples of a bin"), ratio == 0, in[2]);
  const ValueId top =
      scaled(b, b.reshape(b.cast(call.input(2), DType::f32), {boxes, 1}), static_cast<double>(in[2]));
  const ValueId ys = unsqueeze(b, where(b, y.valid, add(b, y.positions, top), b.scalar(kOutside)), 2);
  const ValueId xs = unsqueeze(b, where(b, x.valid, x.positions, b.scalar(kOutside)), 1);

  const ValueId image = b.reshape(channels_last(b, call.input(0)), {1, in[0] * in[2], in[3], in[1]});
  const int64_t columns = across.bins * most[0];
  const bool averages = call.string("mode", "avg") == "avg";
  ValueId samples = averages ? sample(b, image, ys, xs, columns) : largest_taps(b, image, ys, xs, columns);
  samples = b.reshape(samples, {boxes, down.bins * most[1], columns, in[1]});
  const auto per_box = [&](ValueId count) { return b.reshape(count, {boxes, 1, 1, 1}); };
  if (!averages && ratio == 0) {
    // The places beyond a box's own samples hold zeros, which could exceed them all.
    const auto is_used = [&](const Samples& axis, int at, int64_t each) {
      const ValueId steps =
          b.map(Fn::mod, {counting(b, b.shape(samples)[at], at, 4), b.scalar(static_cast<double>(each))});
      return b.map(Fn::less, {steps, per_box(axis.count)});
    };
    samples = where(b, b.map(Fn::logical_and, {is_used(y, 1, most[1]), is_used(x, 2, most[0])}), samples,
                    b.scalar(-INFINITY));
  }
  const ir::Window window = to_primitive({{most[1], most[1]}, {most[0], most[0]}});
  ValueId pooled = b.add(ir::Pool{averages ? ir::Pool::Kind::mean : ir::Pool::Kind::max, window}, {samples});
  if (averages && ratio == 0) {
    pooled = mul(b, pooled,
                 div(b, b.scalar(static_cast<double>(most[0] * most[1])), per_box(mul(b, x.count, y.count))));
  }
  return {channels_first(b, pooled)};
}

// Each tap's samples become channels of a pointwise convolution.
Values deform_conv(Builder& b, const Call& call) {
  const Shape in = call.shape(0, 4, 4), weights = call.shape(1, 4, 4);
  const WindowAxes window = read_window(call, part_of(weights, 2));
  const int64_t groups = bounded(call.integer("group", 1), 1, "group");
  const int64_t fields = bounded(call.integer("offset_group", 1), 1, "offset_group");
  if (in[1] % fields != 0 || in[1] != weights[1] * groups)
    fail("the groups do not suit the input {} and the weights {}", to_string(in), to_string(weights));
  const int64_t rows = window[0].output_extent(in[2]), columns = window[1].output_extent(in[3]);
  const int64_t taps = weights[2] * weights[3], images = in[0] * fields, width = in[1] / fields;
  if (call.shape(2) != Shape{in[0], fields * taps * 2, rows, columns})
    fail("the offsets {} do not suit an output of {} x {}", to_string(call.shape(2)), rows, columns);

  // As [images, rows, columns, kernel rows, kernel columns, 2].
  const ValueId offsets = b.transpose(
      b.reshape(call.input(2), {images, weights[2], weights[3], 2, rows, columns}), {0, 4, 5, 1, 2, 3});
  const auto positions = [&](int axis, int64_t extent) {
    const WindowAxis& along = window[axis];
    const ValueId regular =
        add(b, scaled(b, counting(b, extent, 1 + axis, 6), static_cast<double>(along.stride)),
            scaled(b, counting(b, along.size, 3 + axis, 6), static_cast<double>(along.dilation)));
    return add(b, b.slice(offsets, 5, axis, 1), plus(b, regular, static_cast<double>(-along.pad_begin)));
  };
  const ValueId image = b.transpose(
      b.reshape(channels_last(b, call.input(0)), {in[0], in[2], in[3], fields, width}), {0, 3, 1, 2, 4});
  ValueId samples = sample(b, b.reshape(image, {images, in[2], in[3], width}), positions(0, rows),
                           positions(1, columns), columns * taps);
  if (call.has_input(4)) {
    const ValueId mask = channels_last(b, b.reshape(call.input(4), {images, taps, rows, columns}));
    samples = mul(b, samples, b.reshape(mask, {images, rows, columns * taps, 1}));
  }
  samples = b.transpose(b.reshape(samples, {in[0], fields, rows * columns, taps, width}), {0, 2, 3, 1, 4});
  samples =
      b.transpose(b.reshape(samples, {in[0], rows * columns, taps, groups, weights[1]}), {0, 1, 3, 2, 4});
  const ValueId unfolded = channels_first(b, b.reshape(samples, {in[0], rows, columns, in[1] * taps}));
  const ValueId filters = b.reshape(channels_last(b, call.input(1)), {weights[0], taps * weights[1], 1, 1});
  return {channels_first(
      b, convolve(b, unfolded, filters, call.has_input(3) ? call.input(3) : kAbsent, WindowAxes(2), groups))};
}

Values affine_grid(Builder& b, const Call& call) {
  const Shape size = call.known(1).ints();
  const int axes = static_cast<int>(size.size()) - 2;
  if ((axes != 2 && axes != 3) || call.shape(0) != Shape{size[0], axes, axes + 1})
    fail("the matrices {} do not suit the size {}", to_string(call.shape(0)), to_string(size));
  const auto column = [&](int index) {
    return b.reshape(b.slice(call.input(0), 2, index, 1), joined({{size[0]}, Shape(axes, 1), {axes}}));
  };
  // Sums rather than a MatMul, which a GPU would round to 16 bits.
  ValueId grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t extent = bounded(size[2 + axis], 1, "the size");
    const bool corners = call.flag("align_corners") && extent > 1;
    std::vector<float> steps(extent);
    for (int64_t i = 0; i < extent; ++i)
      steps[i] = static_cast<float>(2 * i + 1 - extent) / static_cast<float>(corners ? extent - 1 : extent);
    const ValueId line = along_axis(b, b.constant(Array::of({extent}, steps)), 1 + axis, axes + 2);
    grid = add(b, grid, mul(b, line, column(axes - 1 - axis)));
  }
  return {grid};
}

}  // namespace

Operators sampling_operators() {
  constexpr Name kRoi =
      "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height output_width "
      "sampling_ratio spatial_scale";
  // The script adds RoiSamples, and hands its result to RoiAlign as a fourth input.
  return {
      {"AffineGrid", affine_grid, 2, "align_corners"},
      {"DeformConv", deform_conv, 5, "dilations group kernel_shape offset_group pads strides"},
      {"RoiAlign", roi_align, 4, kRoi},
      {"darter.RoiSamples", roi_samples, 1, kRoi},
  };
}

}  // namespace darter::onnx
