// Cutting and joining.
#include <algorithm>

#include "onnx/compose.h"
#include "onnx/operators.h"

namespace darter::onnx {
namespace {

ValueId slice_axis(Builder& b, ValueId x, int axis, int64_t start, int64_t end, int64_t step) {
  if (step == 0) fail("a step is zero");
  const int64_t extent = b.shape(x)[axis];
  if (extent == 0) return x;
  // Any longer step takes one element too.
  step = std::clamp(step, -extent, extent);
  const int64_t highest = step > 0 ? extent : extent - 1;
  start = std::clamp<int64_t>(start < 0 ? start + extent : start, 0, highest);
  end = std::clamp<int64_t>(end < 0 ? end + extent : end, step > 0 ? 0 : -1, highest);
  const int64_t distance = std::max<int64_t>(step > 0 ? end - start : start - end, 0);
  return b.slice(x, axis, start, ceil_div(distance, std::abs(step)), step);
}

Values slice(Builder& b, const Call& call) {
  const std::optional<Shape> starts = call.list("starts", 1), ends = call.list("ends", 2);
  if (!starts || !ends) fail("starts and ends are missing");
  const std::optional<Shape> written = call.list("axes", 3);
  const Axes axes =
      written ? normal_axes(*written, call.rank(0)) : axis_range(0, static_cast<int>(starts->size()));
  const Shape steps = call.has_input(4) ? call.known(4).ints() : Shape(axes.size(), 1);
  if (axes.size() > call.rank(0) || starts->size() != axes.size() || ends->size() != axes.size() ||
      steps.size() != axes.size()) {
    fail("starts, ends, axes and steps must have one length, of at most the rank {}", call.rank(0));
  }
  ValueId x = call.input(0);
  for (size_t i = 0; i < axes.size(); ++i) x = slice_axis(b, x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  return {x};
}

Values split(Builder& b, const Call& call) {
  const int axis = call.axis(0);
  const int64_t extent = call.shape(0)[axis];
  const auto parts = static_cast<int64_t>(call.node.outputs.size());
  Shape sizes = call.list("split", 1).value_or(Shape{});
  if (sizes.empty()) {
    if (!call.has("num_outputs") && extent % parts != 0)
      fail("{} parts do not divide a dimension of {}", parts, extent);
    sizes.assign(parts, ceil_div(extent, parts));
    sizes.back() = extent - sizes[0] * (parts - 1);
  }
  const auto refuse = [&] {
    fail("cannot split a dimension of {} into {} for {} outputs", extent, to_string(sizes), parts);
  };
  if (sizes.size() != parts || call.integer("num_outputs", parts) != parts) refuse();
  Values outputs;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > extent - start) refuse();
    outputs.push_back(b.slice(call.input(0), axis, start, size));
    start += size;
  }
  if (start != extent) refuse();
  return outputs;
}

Values concatenate(Builder& b, const Call& call) {
  return {concat(b, call.all_inputs(), normal_axis(call.integer("axis"), call.rank(0)))};
}

}  // namespace

Operators slice_operators() {
  return {
      {"Concat", concatenate, kAnyNumber, "axis"},
      {"Slice", slice, 5, "starts ends axes"},
      {"Split", split, 2, "axis num_outputs split"},
  };
}

}  // namespace darter::onnx
