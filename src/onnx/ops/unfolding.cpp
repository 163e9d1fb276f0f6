// Col2Im and MaxUnpool, which put the elements of windows back into an image.
#include "onnx/compose.h"
#include "onnx/operators.h"
#include "onnx/ops/window.h"

namespace darter::onnx {
namespace {

// Sums [..., taps, windows] into [..., extent]. Each pixel gathers from the few windows that cover it, since
// a scatter would have to add in order.
ValueId overlap_add(Builder& b, ValueId x, const WindowAxis& axis, int64_t extent) {
  const int last = b.rank(x) - 2;
  const int64_t windows = b.shape(x).back(), entries = axis.size * windows;
  std::vector<Shape> sources(table_size(extent));
  size_t most = 1;
  for (int64_t entry = 0; entry < table_size(entries); ++entry) {
    const int64_t pixel = entry % windows * axis.stride + entry / windows * axis.dilation - axis.pad_begin;
    if (pixel < 0 || pixel >= extent) continue;
    sources[pixel].push_back(entry);
    most = std::max(most, sources[pixel].size());
  }
  Shape table(table_size(extent * static_cast<int64_t>(most)), entries);  // The added zero.
  for (int64_t pixel = 0; pixel < extent; ++pixel)
    std::copy(sources[pixel].begin(), sources[pixel].end(), &table[pixel * most]);
  const Shape outer = part_of(b.shape(x), 0, last);
  x = pad_axis(b, b.reshape(x, joined({outer, {entries}})), last, 0, 1, b.scalar(0, scalar_type(b, x)));
  const ValueId terms = take(b, x, last, b.reshape(int_list(b, table), {extent, static_cast<int64_t>(most)}));
  return b.reshape(reduce(b, ir::Reduce::Kind::sum, terms, {last + 1}), joined({outer, {extent}}));
}

Values col2im(Builder& b, const Call& call) {
  const Shape in = call.shape(0, 3, 3), image = call.known(1).ints(), block = call.known(2).ints();
  const int axes = static_cast<int>(image.size());
  const Shape strides = call.integers("strides", Shape(axes, 1));
  const Shape dilations = call.integers("dilations", Shape(axes, 1));
  const Shape pads = call.integers("pads", Shape(2 * image.size(), 0));
  if (axes < 1 || 2 + 2 * axes > kMaxRank || block.size() != axes || strides.size() != axes ||
      dilations.size() != axes || pads.size() != 2 * image.size()) {
    fail("the block, strides, dilations and pads must suit the image {}", to_string(image));
  }
  WindowAxes window;
  Shape counts;
  for (int axis = 0; axis < axes; ++axis) {
    window.push_back({bounded(block[axis], 1, "block_shape"), bounded(strides[axis], 1, "strides"),
                      bounded(dilations[axis], 1, "dilations"), bounded(pads[axis], 0, "pads"),
                      bounded(pads[axis + axes], 0, "pads")});
    counts.push_back(window.back().output_extent(bounded(image[axis], 1, "image_shape")));
  }
  ValueId x = b.reshape(call.input(0), joined({{in[0], in[1] / element_count(block)}, block, counts}));
  // The axes that are done collect at the end.
  for (int axis = 0; axis < axes; ++axis) {
    const int last = b.rank(x) - 1;
    x = move_axis(b, move_axis(b, x, 2, last), 1 + axes - axis, last);
    x = overlap_add(b, x, window[axis], image[axis]);
  }
  return {x};
}

Values max_unpool(Builder& b, const Call& call) {
  const Shape in = call.shape(0, 3);
  const WindowAxes window = read_window(call, call.integers("kernel_shape"));
  Shape shape = in;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    shape[axis + 2] = (in[axis + 2] - 1) * along.stride + along.size - along.pad_begin - along.pad_end;
  }
  // ONNX's reference counts the indices within the size that the window gives, and ONNX Runtime within the
  // size that is asked for. Either answer would be wrong for someone.
  if (call.has_input(2) && call.known(2).ints() != shape) {
    fail(
        "its indices are ambiguous, since output_shape is {} but the window gives {}; use an input that the "
        "strides divide",
        to_string(call.known(2).ints()), to_string(shape));
  }
  const int64_t count = element_count(in);
  const ValueId zeros = filled(b, {element_count(shape), 1}, 0, scalar_type(b, call.input(0)));
  const ValueId y =
      b.add(ir::Scatter{}, {zeros, b.reshape(call.input(1), {count}), b.reshape(call.input(0), {count, 1})});
  return {b.reshape(y, shape)};
}

}  // namespace

Operators unfolding_operators() {
  return {
      {"Col2Im", col2im, 3, "dilations pads strides"},
      {"MaxUnpool", max_unpool, 3, "kernel_shape pads strides"},
  };
}

}  // namespace darter::onnx
