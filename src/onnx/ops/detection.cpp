// NonMaxSuppression and NonZero, whose number of rows the data decides.
#include <algorithm>
#include <cmath>

#include "onnx/compose.h"
#include "onnx/operators.h"
#include "onnx/ops/selection.h"

namespace darter::onnx {
namespace {

// Planning for every element of a larger mask costs more than stopping to count on the host.
constexpr int64_t kLargestPlannedMask = 1 << 20;

ValueId corners_of(Builder& b, ValueId boxes) {
  const ValueId centre = b.slice(boxes, 2, 0, 2), half = scaled(b, b.slice(boxes, 2, 2, 2), 0.5);
  return b.concat({sub(b, centre, half), add(b, centre, half)}, 2);
}

// The `columns`, broadcast together, make one row for each element of `wanted`. Gives as many rows, with the
// wanted ones first and zeros behind them, and then their count.
Values wanted_rows(Builder& b, Values columns, ValueId wanted) {
  const Shape shape = b.shape(wanted);
  const int64_t most = element_count(shape);
  const Shape table{most, static_cast<int64_t>(columns.size())};
  const ValueId zeros = filled(b, table, 0, DType::i64);
  if (most == 0) return {zeros};
  for (ValueId& column : columns) column = unsqueeze(b, b.broadcast(column, shape), b.rank(wanted));
  const ValueId rows = b.reshape(b.concat(columns, b.rank(wanted)), table);

  // Each wanted row goes behind those before it. The others go past the end, where Scatter skips them.
  wanted = b.reshape(wanted, {most});
  const ValueId ones = b.cast(wanted, DType::i64);
  const ValueId places = where(b, wanted, b.add(ir::Scan{.exclusive = true}, {ones}), int_list(b, {most}));
  return {b.add(ir::Scatter{}, {zeros, places, rows}),
          b.reshape(reduce(b, ir::Reduce::Kind::sum, ones, {0}), {})};
}

Values non_max_suppression(Builder& b, const Call& call) {
  const Shape shape = call.shape(1, 3, 3);
  if (call.shape(0) != Shape{shape[0], shape[2], 4}) {
    fail("the boxes {} do not suit the scores {}", to_string(call.shape(0)), to_string(shape));
  }
  const ir::Nms op{std::clamp<int64_t>(call.has_input(2) ? call.known_int(2) : 0, 0, shape[2]),
                   call.has_input(3) ? call.known_float(3) : 0,
                   call.has_input(4) ? call.known_float(4) : -INFINITY};
  const ValueId boxes = call.flag("center_point_box") ? corners_of(b, call.input(0)) : call.input(0);
  if (call.on_host) return {b.constant(suppressed_rows(op, call.decide(boxes), call.elements(1)))};
  ValueId scores = call.input(1);
  if (const ValueId count = call.inputs[1].count; count != kAbsent) {
    scores = where(b, b.map(Fn::less, {iota(b, shape[2]), count}), scores, b.scalar(-INFINITY));
  }
  const ValueId kept = b.cast(b.add(op, {boxes, scores}), DType::i64);
  const ValueId valid = b.map(Fn::less_equal, {b.scalar(0, DType::i64), kept});
  return wanted_rows(b, {iota(b, shape[0], 0, 3), iota(b, shape[1], 1, 3), kept}, valid);
}

Values non_zero(Builder& b, const Call& call) {
  const Shape shape = call.shape(0, 1);
  if (call.on_host || element_count(shape) > kLargestPlannedMask)
    return {b.constant(non_zero_coordinates(call.elements(0)))};
  Values coordinates;
  for (int axis = 0; axis < shape.size(); ++axis)
    coordinates.push_back(iota(b, shape[axis], axis, call.rank(0)));
  Values found = wanted_rows(b, coordinates, b.cast(call.input(0), DType::boolean));
  // On a constant, exporters use it to spell a range.
  if (const Array count = found.size() > 1 ? b.constant_of(found[1]) : Array()) {
    found = {b.slice(found[0], 0, 0, count.ints()[0])};
  }
  found[0] = b.transpose(found[0], {1, 0});
  return found;
}

}  // namespace

Operators detection_operators() {
  return {
      {"NonMaxSuppression", non_max_suppression, 5, "center_point_box=0|1"},
      {"NonZero", non_zero, 1},
  };
}

}  // namespace darter::onnx
