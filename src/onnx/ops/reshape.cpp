// Operators that rearrange or repeat all of their input.
#include <algorithm>

#include "onnx/compose.h"
#include "onnx/operators.h"

namespace darter::onnx {
namespace {

Values reshape(Builder& b, const Call& call) {
  const Shape input = call.shape(0);
  const Shape asked = call.known(1).ints();
  const auto refuse = [&] { fail("cannot reshape {} to {}", to_string(input), to_string(asked)); };
  Shape shape = asked;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0 || call.flag("allowzero")) continue;
    if (axis >= input.size()) refuse();
    shape[axis] = input[axis];
  }
  const auto open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) {
    *open = 1;
    const int64_t rest = element_count(shape);
    if (rest == 0 || element_count(input) % rest != 0) refuse();
    *open = element_count(input) / rest;
  }
  return {b.reshape(call.input(0), shape)};
}

Values flatten(Builder& b, const Call& call) {
  const Shape shape = call.shape(0);
  const int axis = call.integer("axis", 1) == call.rank(0) ? call.rank(0) : call.axis(1);
  return {b.reshape(call.input(0),
                    {element_count(part_of(shape, 0, axis)), element_count(part_of(shape, axis))})};
}

Values squeeze(Builder& b, const Call& call) {
  const Shape input = call.shape(0);
  const Axes axes = normal_axes(call.list("axes", 1).value_or(Shape{}), call.rank(0));
  Shape shape;
  for (int axis = 0; axis < input.size(); ++axis) {
    const bool dropped = axes.empty() ? input[axis] == 1 : std::count(axes.begin(), axes.end(), axis) > 0;
    if (dropped && input[axis] != 1) fail("axis {} of {} does not have size 1", axis, to_string(input));
    if (!dropped) shape.push_back(input[axis]);
  }
  return {b.reshape(call.input(0), shape)};
}

Values insert_axes(Builder& b, const Call& call) {
  const std::optional<Shape> written = call.list("axes", 1);
  if (!written || written->size() > kMaxRank) fail("it needs a list of at most {} axes", kMaxRank);
  Axes axes = normal_axes(*written, call.rank(0) + static_cast<int>(written->size()));
  std::sort(axes.begin(), axes.end());
  Shape shape = call.shape(0);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return {b.reshape(call.input(0), shape)};
}

Values transpose(Builder& b, const Call& call) {
  Axes perm = normal_axes(call.integers("perm"), call.rank(0));
  if (perm.empty()) {
    for (int axis = call.rank(0) - 1; axis >= 0; --axis) perm.push_back(axis);
  }
  if (perm.size() != call.rank(0))
    fail("perm has {} entries for the input {}", perm.size(), to_string(call.shape(0)));
  return {b.transpose(call.input(0), perm)};
}

Values expand(Builder& b, const Call& call) {
  return {b.broadcast(call.input(0), broadcast_shapes(call.shape(0), call.known(1).ints()))};
}

Values tile(Builder& b, const Call& call) {
  Shape shape = call.shape(0);
  const Shape repeats = call.known(1).ints();
  if (repeats.size() != shape.size())
    fail("the repeats {} do not suit {}", to_string(repeats), to_string(shape));
  Shape single, repeated;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (repeats[axis] != 1) {
      single.push_back(1);
      repeated.push_back(repeats[axis]);
    }
    single.push_back(shape[axis]);
    repeated.push_back(shape[axis]);
    shape[axis] = element_count(Shape{repeats[axis], shape[axis]});
  }
  return {b.reshape(b.broadcast(b.reshape(call.input(0), single), repeated), shape)};
}

// These two work on NHWC, the layout in which their neighbours leave the image.
Values depth_to_space(Builder& b, const Call& call) {
  const Shape in = call.shape(0, 4, 4);
  const int64_t block = bounded(call.integer("blocksize"), 1, "blocksize");
  const int64_t channels = in[1] / (block * block);
  if (in[1] % (block * block) != 0) fail("blocks of {0} x {0} do not divide {1} channels", block, in[1]);
  const ValueId x = channels_last(b, call.input(0));
  const ValueId y =
      call.string("mode", "DCR") == "DCR"
          ? b.transpose(b.reshape(x, {in[0], in[2], in[3], block, block, channels}), {0, 1, 3, 2, 4, 5})
          : b.transpose(b.reshape(x, {in[0], in[2], in[3], channels, block, block}), {0, 1, 4, 2, 5, 3});
  return {channels_first(b, b.reshape(y, {in[0], in[2] * block, in[3] * block, channels}))};
}

Values space_to_depth(Builder& b, const Call& call) {
  const Shape in = call.shape(0, 4, 4);
  const int64_t block = bounded(call.integer("blocksize"), 1, "blocksize");
  if (in[2] % block != 0 || in[3] % block != 0)
    fail("blocks of {0} x {0} do not divide {1}", block, to_string(in));
  const int64_t rows = in[2] / block, columns = in[3] / block;
  const ValueId x = b.reshape(channels_last(b, call.input(0)), {in[0], rows, block, columns, block, in[1]});
  const ValueId y =
      b.reshape(b.transpose(x, {0, 1, 3, 2, 4, 5}), {in[0], rows, columns, block * block * in[1]});
  return {channels_first(b, y)};
}

}  // namespace

Operators reshape_operators() {
  return {
      {"DepthToSpace", depth_to_space, 1, "blocksize mode=DCR|CRD"},
      {"Expand", expand, 2},
      {"Flatten", flatten, 1, "axis"},
      {"Reshape", reshape, 2, "allowzero"},
      {"SpaceToDepth", space_to_depth, 1, "blocksize"},
      {"Squeeze", squeeze, 2, "axes"},
      {"Tile", tile, 2},
      {"Transpose", transpose, 1, "perm"},
      {"Unsqueeze", insert_axes, 2, "axes"},
  };
}

}  // namespace darter::onnx
