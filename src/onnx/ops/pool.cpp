// Pooling, and LRN, which pools across channels.
#include <algorithm>

#include "onnx/compose.h"
#include "onnx/operators.h"
#include "onnx/ops/window.h"

namespace darter::onnx {
namespace {

using Kind = ir::Pool::Kind;

constexpr int64_t kWidestWithIndices = 1024;

WindowAxes pool_window(const Call& call) {
  if (!call.has("kernel_shape")) fail("the attribute kernel_shape is missing");
  WindowAxes window = read_window(call, call.integers("kernel_shape"));
  apply_auto_pad(call, window);
  return window;
}

// ceil_mode adds a last, partial window, unless that would start in the padding.
WindowAxes with_ceil_mode(const Call& call, WindowAxes window) {
  if (!call.flag("ceil_mode") || call.string("auto_pad", "NOTSET") != "NOTSET") return window;
  for (size_t index = 0; index < window.size(); ++index) {
    WindowAxis& axis = window[index];
    const int64_t end = call.shape(0)[index + 2] + axis.pad_begin;
    int64_t last_start = round_up(end + axis.pad_end - axis.reach(), axis.stride);
    if (last_start >= end) last_start -= axis.stride;
    if (last_start >= 0) axis.pad_end = std::max<int64_t>(last_start + axis.reach() - end, 0);
  }
  return window;
}

ValueId pool_axis(Builder& b, Kind kind, ValueId x, int axis, const WindowAxis& window) {
  Shape shape = b.shape(x);
  const AxisSplit split = split_at(shape, axis, axis);
  shape[axis] = window.output_extent(split.extent);
  const ValueId rows = b.reshape(x, {split.outer, 1, split.extent, split.inner});
  return b.reshape(b.add(ir::Pool{kind, to_primitive({window})}, {rows}), shape);
}

ValueId pool(Builder& b, Kind kind, ValueId x, const WindowAxes& window) {
  for (size_t axis = 0; axis < window.size(); ++axis) window[axis].output_extent(b.shape(x)[axis + 2]);
  x = channels_last(b, x);
  if (window.size() == 2) return channels_first(b, b.add(ir::Pool{kind, to_primitive(window)}, {x}));
  // Every kind is separable.
  for (int axis = 0; axis < window.size(); ++axis) x = pool_axis(b, kind, x, axis + 1, window[axis]);
  return channels_first(b, x);
}

// The flat index of each window's first maximum. The last axis goes first, so that ties fall in row order.
ValueId maximum_positions(Builder& b, const Call& call, ValueId x, const WindowAxes& window) {
  const Shape in = b.shape(x);
  const int rank = b.rank(x);
  Strides strides = dense_strides(in);
  if (call.flag("storage_order")) {
    for (int axis = 2; axis < rank; ++axis) strides[axis] = element_count(part_of(in, 2, axis));
  }
  ValueId positions = b.scalar(0, DType::i64);
  for (int axis = rank - 1; axis >= 2; --axis) {
    const WindowAxis& along = window[axis - 2];
    const int64_t extent = along.output_extent(in[axis]);
    const ValueId inner = b.broadcast(positions, b.shape(x));
    ValueId best = kAbsent;
    if (along.size > kWidestWithIndices)
      fail("with indices, a window spans at most {} pixels, not {}", kWidestWithIndices, along.size);
    for (int64_t tap = 0; tap < along.size; ++tap) {
      // A tap in the padding stands on the window's nearest tap inside, which changes no maximum.
      Shape pixels(table_size(extent));
      for (int64_t i = 0; i < extent; ++i) {
        int64_t pixel = i * along.stride + tap * along.dilation - along.pad_begin;
        if (pixel < 0) pixel += round_up(-pixel, along.dilation);
        if (pixel >= in[axis]) pixel -= round_up(pixel - in[axis] + 1, along.dilation);
        pixels[i] = std::clamp<int64_t>(pixel, 0, in[axis] - 1);
      }
      const ValueId list = int_list(b, pixels), values = take(b, x, axis, list);
      const ValueId offsets = scaled(b, along_axis(b, list, axis, rank), static_cast<double>(strides[axis]));
      const ValueId here = add(b, take(b, inner, axis, list), offsets);
      positions = tap == 0 ? here : where(b, b.map(Fn::less, {best, values}), here, positions);
      best = tap == 0 ? values : b.map(Fn::max, {best, values});
    }
    x = best;
  }
  const ValueId planes = b.reshape(iota(b, in[0] * in[1]), joined({part_of(in, 0, 2), Shape(rank - 2, 1)}));
  return add(b, positions, scaled(b, planes, static_cast<double>(element_count(part_of(in, 2)))));
}

Values max_pool(Builder& b, const Call& call) {
  const WindowAxes window = with_ceil_mode(call, pool_window(call));
  const ValueId x = b.cast(call.input(0), DType::f32);
  return {b.cast(pool(b, Kind::max, x, window), scalar_type(b, call.input(0))),
          call.wants_output(1) ? maximum_positions(b, call, x, window) : kAbsent};
}

Values average_pool(Builder& b, const Call& call) {
  const WindowAxes declared = pool_window(call);
  const WindowAxes window = with_ceil_mode(call, declared);
  bool is_padded = false;
  for (const WindowAxis& axis : declared) is_padded |= axis.pad_begin > 0 || axis.pad_end > 0;
  if (!call.flag("count_include_pad") || !is_padded) return {pool(b, Kind::mean, call.input(0), window)};

  // The declared padding counts, but not what ceil_mode adds to it.
  const ValueId sums = pool(b, Kind::sum, call.input(0), window);
  ValueId taps = b.scalar(1);
  for (int index = 0; index < window.size(); ++index) {
    const WindowAxis& axis = declared[index];
    const int64_t padded = call.shape(0)[index + 2] + axis.pad_begin + axis.pad_end;
    std::vector<float> counts(window[index].pad_end > axis.pad_end ? table_size(b.shape(sums)[index + 2])
                                                                   : 1);
    for (int64_t i = 0; i < counts.size(); ++i) {
      counts[i] = static_cast<float>(std::min(axis.size, ceil_div(padded - i * axis.stride, axis.dilation)));
    }
    const ValueId list = b.constant(Array::of<float>({static_cast<int64_t>(counts.size())}, counts));
    taps = mul(b, taps, along_axis(b, list, index + 2, call.rank(0)));
  }
  return {mul(b, sums, b.map(Fn::reciprocal, {taps}))};
}

ValueId power(Builder& b, ValueId x, double exponent) { return b.map(Fn::pow, {x, b.scalar(exponent)}); }

Values lp_pool(Builder& b, const Call& call) {
  const auto p = static_cast<double>(bounded(call.integer("p", 2), 1, "p"));
  const ValueId powers = power(b, b.map(Fn::abs, {call.input(0)}), p);
  return {power(b, pool(b, Kind::sum, powers, with_ceil_mode(call, pool_window(call))), 1 / p)};
}

ValueId pool_globally(Builder& b, const Call& call, ir::Reduce::Kind kind, ValueId x) {
  const int rank = static_cast<int>(call.shape(0, 3).size());
  return channels_first(b, reduce(b, kind, channels_last(b, x), axis_range(1, rank - 1)));
}

template <ir::Reduce::Kind kind>
Values global_pool(Builder& b, const Call& call) {
  return {pool_globally(b, call, kind, call.input(0))};
}

Values global_lp_pool(Builder& b, const Call& call) {
  const auto p = static_cast<double>(bounded(call.integer("p", 2), 1, "p"));
  const ValueId powers = power(b, b.map(Fn::abs, {call.input(0)}), p);
  return {power(b, pool_globally(b, call, ir::Reduce::Kind::sum, powers), 1 / p)};
}

Values lrn(Builder& b, const Call& call) {
  const int rank = static_cast<int>(call.shape(0, 3).size());
  const int64_t size = bounded(call.integer("size"), 1, "size");
  const ValueId x = channels_last(b, call.input(0));
  // Scaling comes before the sum, which then stays within the range of f16.
  const ValueId terms =
      scaled(b, b.map(Fn::square, {x}), call.number("alpha", 1e-4F) / static_cast<double>(size));
  const ValueId sums = pool_axis(b, Kind::sum, terms, rank - 1, {size, 1, 1, (size - 1) / 2, size / 2});
  const ValueId base = add(b, sums, b.scalar(call.number("bias", 1)));
  return {channels_first(b, mul(b, power(b, base, -call.number("beta", 0.75F)), x))};
}

}  // namespace

Operators pool_operators() {
  return {
      {"AveragePool", average_pool, 1,
       "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode count_include_pad dilations kernel_shape pads "
       "strides"},
      {"GlobalAveragePool", global_pool<ir::Reduce::Kind::mean>, 1},
      {"GlobalLpPool", global_lp_pool, 1, "p"},
      {"GlobalMaxPool", global_pool<ir::Reduce::Kind::max>, 1},
      {"LpPool", lp_pool, 1,
       "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode dilations kernel_shape p pads strides"},
      {"LRN", lrn, 1, "alpha beta bias size"},
      {"MaxPool", max_pool, 1,
       "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode dilations kernel_shape pads storage_order "
       "strides"},
  };
}

}  // namespace darter::onnx
