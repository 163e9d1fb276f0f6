// Resize, Upsample and GridSample.
#include <algorithm>
#include <cmath>

#include "onnx/compose.h"
#include "onnx/operators.h"
#include "onnx/ops/resize_table.h"

namespace darter::onnx {
namespace {

using ResizeAxes = std::vector<ResizeAxis>;

ResizeAxes unchanged_axes(const Call& call) {
  ResizeAxes axes;
  for (const int64_t extent : call.shape(0, 1)) axes.push_back({extent, extent});
  return axes;
}

void set_scale(ResizeAxis& axis, float scale, float rounding = 0) {
  const float extent = std::floor(static_cast<float>(axis.input) * scale + rounding);
  if (!(scale > 0 && extent < static_cast<float>(kMaxElements)))
    fail("cannot scale a dimension of {} by {}", axis.input, scale);
  axis.scale = scale;
  axis.output = static_cast<int64_t>(extent);
}

void require_entries(Name what, size_t found, size_t expected) {
  if (found != expected) fail("{} has {} entries, but must have {}", what, found, expected);
}

void set_sizes(const Call& call, const Axes& chosen, ResizeAxes& axes) {
  const Shape sizes = call.known(3).ints();
  require_entries("sizes", sizes.size(), chosen.size());
  element_count(sizes);
  std::vector<float> scales;
  for (size_t i = 0; i < chosen.size(); ++i) {
    ResizeAxis& axis = axes[chosen[i]];
    axis.output = sizes[i];
    axis.scale = sizes[i] == axis.input ? 1 : static_cast<float>(sizes[i]) / static_cast<float>(axis.input);
    scales.push_back(axis.scale);
  }
  const Name policy = call.string("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") return;
  const auto [smallest, largest] = std::minmax_element(scales.begin(), scales.end());
  for (const int axis : chosen) set_scale(axes[axis], policy == "not_larger" ? *smallest : *largest, 0.5F);
}

// Resamples the axes `first` and `first + 1`. Those behind them act as the channels.
ValueId resample(Builder& b, ValueId x, int first, const ResizeTable& rows, const ResizeTable& columns) {
  Shape shape = b.shape(x);
  const AxisSplit split = split_at(shape, first, first + 1);
  x = b.reshape(x, {split.outer, shape[first], shape[first + 1], split.inner});
  x = b.add(ir::Resize{}, {x, b.constant(rows.indices), b.constant(rows.weights), b.constant(columns.indices),
                           b.constant(columns.weights)});
  shape[first] = rows.indices.shape()[0];
  shape[first + 1] = columns.indices.shape()[0];
  return b.reshape(x, shape);
}

ValueId resample_floats(Builder& b, ValueId x, const std::vector<ResizeTable>& tables) {
  // The primitive takes two axes at a time; a lone one is paired with a new axis of extent one.
  for (int axis = 0; axis < tables.size(); ++axis) {
    if (!tables[axis].indices) continue;
    if (axis + 1 < tables.size() && tables[axis + 1].indices) {
      x = resample(b, x, axis, tables[axis], tables[axis + 1]);
      ++axis;
    } else {
      Shape shape = b.shape(x);
      shape[axis] = tables[axis].indices.shape()[0];
      x = b.reshape(resample(b, unsqueeze(b, x, axis), axis, make_resize_table({}, {1, 1}), tables[axis]),
                    shape);
    }
  }
  return x;
}

ValueId apply(Builder& b, ValueId x, const ResizeMode& mode, ResizeAxes axes, float extrapolation) {
  const bool image = axes.size() > 2 && axes[1].is_unchanged() && !axes.back().is_unchanged();
  if (image) {
    x = channels_last(b, x);
    std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  }
  std::vector<ResizeTable> tables;
  for (const ResizeAxis& axis : axes) {
    if (axis.input == 0 && !axis.is_unchanged()) fail("an empty axis cannot be resized");
    tables.push_back(axis.is_unchanged() ? ResizeTable{} : make_resize_table(mode, axis));
  }
  const DType dtype = scalar_type(b, x);
  if (is_float(dtype)) {
    x = resample_floats(b, x, tables);
  } else if (mode.interpolation == "nearest") {
    for (int axis = 0; axis < tables.size(); ++axis) {
      if (tables[axis].indices)
        x = take(b, x, axis, b.constant(tables[axis].indices.reshaped({axes[axis].output})));
    }
  } else {
    x = b.map(Fn::round, {resample_floats(b, b.cast(x, DType::f32), tables)});
    if (dtype == DType::u8) x = b.map(Fn::clip, {x}, 0, UINT8_MAX);
    if (dtype == DType::i8) x = b.map(Fn::clip, {x}, INT8_MIN, INT8_MAX);
    x = b.cast(x, dtype);
  }
  for (int axis = 0; axis < tables.size(); ++axis) {
    if (!tables[axis].outside) continue;
    x = where(b, along_axis(b, b.constant(tables[axis].outside), axis, b.rank(x)),
              b.scalar(extrapolation, dtype), x);
  }
  return image ? channels_first(b, x) : x;
}

// Also Resize at opset 10.
Values upsample(Builder& b, const Call& call) {
  const Attribute* written = call.node.find("scales");
  const std::vector<float> scales = written != nullptr ? written->floats : call.known(1).floats();
  ResizeAxes axes = unchanged_axes(call);
  require_entries("scales", scales.size(), axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) set_scale(axes[axis], scales[axis]);
  return {apply(b, call.input(0), {call.string("mode", "nearest"), "asymmetric"}, axes, 0)};
}

// Where a scale gives a fractional extent, ONNX's own reference aligns the corners to that fraction from
// opset 19 on, while PyTorch and ONNX Runtime align them to the whole pixels. Either answer would be wrong
// for someone.
void refuse_ambiguous_corners(const ResizeAxis& axis) {
  if (std::abs(static_cast<float>(axis.input) * axis.scale - static_cast<float>(axis.output)) < 1e-3F) return;
  fail("align_corners is ambiguous for a dimension of {} scaled by {}; export with sizes instead of scales",
       axis.input, axis.scale);
}

Values resize(Builder& b, const Call& call) {
  if (call.opset < 11) {
    if (call.node.attributes.size() > (call.has("mode") ? 1 : 0))
      fail("before opset 11 it has no attribute but mode");
    return upsample(b, call);
  }
  const ResizeMode mode{call.string("mode", "nearest"),
                        call.string("coordinate_transformation_mode", "half_pixel"),
                        call.string("nearest_mode", "round_prefer_floor"),
                        call.number("cubic_coeff_a", -0.75F),
                        call.flag("antialias"),
                        call.flag("exclude_outside")};
  ResizeAxes axes = unchanged_axes(call);
  Axes chosen = normal_axes(call.integers("axes"), call.rank(0));
  if (chosen.empty()) chosen = axis_range(0, call.rank(0));
  const auto is_given = [&](size_t input) {
    return call.has_input(input) && element_count(call.shape(input)) > 0;
  };
  if (is_given(2) == is_given(3)) fail("it needs either scales or sizes");
  if (is_given(3)) {
    set_sizes(call, chosen, axes);
  } else {
    const std::vector<float> scales = call.known(2).floats();
    require_entries("scales", scales.size(), chosen.size());
    for (size_t i = 0; i < chosen.size(); ++i) {
      set_scale(axes[chosen[i]], scales[i]);
      if (call.opset >= 19 && mode.coordinates == "align_corners") refuse_ambiguous_corners(axes[chosen[i]]);
    }
  }
  if (mode.coordinates == "tf_crop_and_resize") {
    const std::vector<float> roi = call.known(1).floats();
    require_entries("roi", roi.size(), 2 * chosen.size());
    for (size_t i = 0; i < chosen.size(); ++i) {
      axes[chosen[i]].roi_begin = roi[i];
      axes[chosen[i]].roi_end = roi[i + chosen.size()];
    }
  }
  return {apply(b, call.input(0), mode, axes, call.number("extrapolation_value", 0))};
}

// Where the padding mode finds a position along an axis. With zeros, it stays outside.
ValueId padded_position(Builder& b, const ir::GridSample& op, ValueId position, float extent) {
  if (op.padding == ir::GridSample::Padding::zeros) return position;
  const float margin = op.align_corners ? 0 : 0.5F, span = extent - 1 + 2 * margin;
  if (op.padding == ir::GridSample::Padding::reflection && span > 0) {
    const ValueId phase = b.map(Fn::mod, {add(b, position, b.scalar(margin)), b.scalar(2 * span)});
    position = sub(b, b.scalar(span - margin), b.map(Fn::abs, {sub(b, phase, b.scalar(span))}));
  }
  return b.map(Fn::clip, {position}, 0, extent - 1);
}

// The sum over the eight voxels around each point, or the nearest one.
ValueId sample_volume(Builder& b, const Call& call, const ir::GridSample& op) {
  const Shape in = call.shape(0), grid = call.shape(1, 5, 5);
  if (op.mode == ir::GridSample::Mode::cubic) fail("cubic sampling takes two spatial dimensions");
  if (grid[0] != in[0] || grid[4] != 3) fail("the grid {} does not suit {}", to_string(grid), to_string(in));
  const int64_t points = element_count(part_of(grid, 1, 4));
  std::vector<std::pair<ValueId, ValueId>> taps{{b.scalar(0, DType::i64), b.scalar(1)}};  // Voxel and weight.
  for (int axis = 0; axis < 3; ++axis) {
    const auto extent = static_cast<float>(in[2 + axis]);
    ValueId position =
        add(b, b.reshape(b.slice(call.input(1), 4, 2 - axis, 1), {in[0], points}), b.scalar(1));
    position = op.align_corners ? scaled(b, position, (extent - 1) / 2)
                                : scaled(b, sub(b, scaled(b, position, extent), b.scalar(1)), 0.5);
    position = padded_position(b, op, position, extent);
    const bool linear = op.mode == ir::GridSample::Mode::linear;
    std::vector<std::pair<ValueId, ValueId>> finer;
    for (int side = 0; side < (linear ? 2 : 1); ++side) {
      const ValueId pixel = add(b, b.map(linear ? Fn::floor : Fn::round, {position}), b.scalar(side));
      const ValueId inside = b.map(Fn::clip, {pixel}, 0, extent - 1);
      const ValueId share =
          linear ? sub(b, b.scalar(1), b.map(Fn::abs, {sub(b, position, pixel)})) : b.scalar(1);
      const ValueId weight = where(b, b.map(Fn::equal, {pixel, inside}), share, b.scalar(0));
      for (const auto& [voxel, outer] : taps)
        finer.emplace_back(add(b, scaled(b, voxel, extent), b.cast(inside, DType::i64)),
                           mul(b, outer, weight));
    }
    taps = std::move(finer);
  }
  const ValueId voxels =
      b.reshape(channels_last(b, call.input(0)), {in[0], element_count(part_of(in, 2)), in[1]});
  ValueId sum = kAbsent;
  for (const auto& [voxel, weight] : taps) {
    const ValueId term = mul(b, b.add(ir::Gather{}, {voxels, voxel}), unsqueeze(b, weight, 2));
    sum = sum == kAbsent ? term : add(b, sum, term);
  }
  return b.reshape(sum, joined({part_of(grid, 0, 4), {in[1]}}));
}

Values grid_sample(Builder& b, const Call& call) {
  using Op = ir::GridSample;
  const bool is_volume = call.shape(0, 4, 5).size() == 5;
  const Name mode = call.string("mode", "linear"), padding = call.string("padding_mode", "zeros");
  Op op{.align_corners = call.flag("align_corners")};
  if (mode == "nearest") op.mode = Op::Mode::nearest;
  if (mode.ends_with("cubic")) op.mode = Op::Mode::cubic;
  if (padding == "border") op.padding = Op::Padding::border;
  if (padding == "reflection") op.padding = Op::Padding::reflection;
  if (is_volume) return {channels_first(b, sample_volume(b, call, op))};
  return {channels_first(b, b.add(op, {channels_last(b, call.input(0)), call.input(1)}))};
}

}  // namespace

Operators resize_operators() {
  return {
      {"GridSample", grid_sample, 2,
       "align_corners mode=nearest|linear|bilinear|cubic|bicubic padding_mode=zeros|border|reflection"},
      {"Resize", resize, 4,
       "antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear|cubic "
       "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|"
       "asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
       "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
       "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil"},
      {"Upsample", upsample, 2, "mode=nearest|linear|bilinear scales"},
  };
}

}  // namespace darter::onnx
