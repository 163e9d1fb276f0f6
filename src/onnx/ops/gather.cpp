// The gathers and scatters. Each flattens its data to rows and computes row numbers.
#include <algorithm>

#include "onnx/compose.h"
#include "onnx/operators.h"

namespace darter::onnx {
namespace {

ValueId indices_of(Builder& b, const Call& call) {
  if (call.dtype(1) != DType::i32 && call.dtype(1) != DType::i64) {
    fail("the indices must be int32 or int64, not {}", name_of(call.dtype(1)));
  }
  return b.cast(call.input(1), DType::i64);
}

ValueId int_scalar(Builder& b, int64_t value) { return b.scalar(static_cast<double>(value), DType::i64); }

// The remainder turns an index that counts from the end into one that counts from the front.
ValueId offsets_along(Builder& b, ValueId indices, int64_t extent, int64_t stride) {
  return scaled(b, b.map(Fn::mod, {indices, int_scalar(b, extent)}), static_cast<double>(stride));
}

// The row that each tuple along the last axis of `indices` names, among rows of these extents.
ValueId row_numbers(Builder& b, ValueId indices, const Shape& extents) {
  if (extents.size() == 1) return indices;
  const Strides strides = dense_strides(extents);
  const int last = b.rank(indices) - 1;
  ValueId rows = kAbsent;
  for (int axis = 0; axis < extents.size(); ++axis) {
    const ValueId part = offsets_along(b, b.slice(indices, last, axis, 1), extents[axis], strides[axis]);
    rows = axis == 0 ? part : add(b, rows, part);
  }
  return rows;
}

// How many axes of the data a tuple indexes.
int64_t tuple_length(const Call& call, int64_t batch_axes) {
  const int64_t length = call.shape(1, 1).back();
  if (batch_axes < 0 || batch_axes >= call.rank(1) || length < 1 || batch_axes + length > call.rank(0) ||
      part_of(call.shape(0), 0, batch_axes) != part_of(call.shape(1), 0, batch_axes)) {
    fail("the indices {} do not suit the data {}", to_string(call.shape(1)), to_string(call.shape(0)));
  }
  return length;
}

// The indices of GatherElements and ScatterElements may be smaller than the data along the other axes.
Shape element_index_shape(const Call& call, int axis) {
  Shape shape = call.shape(1, call.rank(0), call.rank(0));
  for (int other = 0; other < shape.size(); ++other) {
    if (other != axis && shape[other] > call.shape(0)[other]) {
      fail("the indices {} do not suit the data {}", to_string(shape), to_string(call.shape(0)));
    }
  }
  return shape;
}

Values gather(Builder& b, const Call& call) { return {take(b, call.input(0), call.axis(0), call.input(1))}; }

Values gather_elements(Builder& b, const Call& call) {
  const int axis = call.axis(0), last = call.rank(0) - 1;
  const Shape shape = element_index_shape(call, axis);
  ValueId data = call.input(0);
  for (int other = 0; other <= last; ++other) {
    if (other != axis) data = b.slice(data, other, 0, shape[other]);
  }
  const ValueId indices = move_axis(b, indices_of(b, call), axis, last);
  const int64_t lines = element_count(part_of(b.shape(indices), 0, last));
  data = b.reshape(move_axis(b, data, axis, last), {lines, call.shape(0)[axis], 1});
  const ValueId y = b.add(ir::Gather{}, {data, b.reshape(indices, {lines, shape[axis]})});
  return {move_axis(b, b.reshape(y, b.shape(indices)), last, axis)};
}

Values gather_nd(Builder& b, const Call& call) {
  const int64_t first = call.integer("batch_dims", 0);
  const int64_t end = tuple_length(call, first) + first;
  const Shape shape = call.shape(0);
  const Shape tuples = part_of(call.shape(1), 0, call.rank(1) - 1);
  const AxisSplit split = split_at(shape, static_cast<int>(first), static_cast<int>(end - 1));
  const ValueId rows = row_numbers(b, indices_of(b, call), part_of(shape, first, end));
  const ValueId y =
      b.add(ir::Gather{}, {b.reshape(call.input(0), {split.outer, split.extent, split.inner}),
                           b.reshape(rows, {split.outer, element_count(part_of(tuples, first))})});
  return {b.reshape(y, joined({tuples, part_of(shape, end)}))};
}

// The data's first `axes` axes number its rows.
ValueId scatter_rows(Builder& b, const Call& call, ValueId rows, int64_t axes) {
  constexpr Name kMerges[] = {"none", "add", "mul", "min", "max"};  // In the order of ir::Scatter::Merge.
  const auto merge =
      std::find(std::begin(kMerges), std::end(kMerges), call.string("reduction", "none")) - kMerges;
  const Shape shape = call.shape(0);
  const int64_t count = element_count(b.shape(rows)), width = element_count(part_of(shape, axes));
  if (count == 0) return call.input(0);
  const ValueId y = b.add(ir::Scatter{static_cast<ir::Scatter::Merge>(merge)},
                          {b.reshape(call.input(0), {element_count(part_of(shape, 0, axes)), width}),
                           b.reshape(rows, {count}), b.reshape(call.input(2), {count, width})});
  return b.reshape(y, shape);
}

Values scatter_nd(Builder& b, const Call& call) {
  const int64_t length = tuple_length(call, 0);
  return {
      scatter_rows(b, call, row_numbers(b, indices_of(b, call), part_of(call.shape(0), 0, length)), length)};
}

Values scatter_elements(Builder& b, const Call& call) {
  const int axis = call.axis(0), rank = call.rank(0);
  const Shape shape = element_index_shape(call, axis);
  const Strides strides = dense_strides(call.shape(0));
  ValueId rows = offsets_along(b, indices_of(b, call), call.shape(0)[axis], strides[axis]);
  for (int other = 0; other < rank; ++other) {
    if (other == axis) continue;
    rows = add(b, rows, scaled(b, iota(b, shape[other], other, rank), static_cast<double>(strides[other])));
  }
  return {scatter_rows(b, call, rows, rank)};
}

Values reverse_sequence(Builder& b, const Call& call) {
  const Shape shape = call.shape(0, 2);
  const bool time_first = call.integer("time_axis", 0) == 0;
  if (call.integer("batch_axis", 1) != (time_first ? 1 : 0)) fail("batch_axis and time_axis must differ");
  const ValueId x = time_first ? move_axis(b, call.input(0), 0, 1) : call.input(0);
  const int64_t batch = b.shape(x)[0], steps = b.shape(x)[1];
  const ValueId lengths = b.reshape(indices_of(b, call), {batch, 1}), times = iota(b, steps, 1, 2);
  const ValueId mirrored = sub(b, sub(b, lengths, int_scalar(b, 1)), times);
  const ValueId rows = b.add(ir::Gather{}, {b.reshape(x, {batch, steps, element_count(part_of(shape, 2))}),
                                            where(b, b.map(Fn::less, {times, lengths}), mirrored, times)});
  const ValueId y = b.reshape(rows, b.shape(x));
  return {time_first ? move_axis(b, y, 0, 1) : y};
}

}  // namespace

Operators gather_operators() {
  return {
      {"Gather", gather, 2, "axis"},
      {"GatherElements", gather_elements, 2, "axis"},
      {"GatherND", gather_nd, 2, "batch_dims"},
      {"ReverseSequence", reverse_sequence, 2, "batch_axis=0|1 time_axis=0|1"},
      {"Scatter", scatter_elements, 3, "axis"},
      {"ScatterElements", scatter_elements, 3, "axis reduction=none|add|mul|min|max"},
      {"ScatterND", scatter_nd, 3, "reduction=none|add|mul|min|max"},
  };
}

}  // namespace darter::onnx
