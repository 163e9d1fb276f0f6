// Reductions, running sums and TopK.
#include <algorithm>
#include <cfloat>

#include "onnx/compose.h"
#include "onnx/operators.h"

namespace darter::onnx {
namespace {

using Kind = ir::Reduce::Kind;
using Reducer = ValueId (*)(Builder& b, ValueId x, const Axes& axes);

ValueId apply_keepdims(Builder& b, const Call& call, ValueId y, const Axes& axes) {
  if (call.flag("keepdims", true)) return y;
  Shape shape;
  for (int axis = 0; axis < b.rank(y); ++axis) {
    if (std::count(axes.begin(), axes.end(), axis) == 0) shape.push_back(b.shape(y)[axis]);
  }
  return b.reshape(y, shape);
}

template <Reducer reducer>
Values reduction(Builder& b, const Call& call) {
  Axes axes = normal_axes(call.list("axes", 1).value_or(Shape{}), call.rank(0));
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axis_range(0, call.rank(0));
  const ValueId y = b.cast(reducer(b, call.input(0), axes), scalar_type(b, call.input(0)));
  return {apply_keepdims(b, call, y, axes)};
}

template <Kind kind>
ValueId plain(Builder& b, ValueId x, const Axes& axes) {
  return reduce(b, kind, x, axes);
}

ValueId l1(Builder& b, ValueId x, const Axes& axes) {
  return reduce(b, Kind::sum, b.map(Fn::abs, {x}), axes);
}

ValueId sum_square(Builder& b, ValueId x, const Axes& axes) {
  return reduce(b, Kind::sum, b.map(Fn::square, {x}), axes);
}

ValueId l2(Builder& b, ValueId x, const Axes& axes) {
  return b.map(Fn::sqrt, {sum_square(b, b.cast(x, DType::f32), axes)});
}

ValueId log_sum(Builder& b, ValueId x, const Axes& axes) {
  return b.map(Fn::log, {reduce(b, Kind::sum, b.cast(x, DType::f32), axes)});
}

ValueId log_sum_exp(Builder& b, ValueId x, const Axes& axes) {
  x = b.cast(x, DType::f32);
  // A finite shift, since infinity minus itself would be NaN.
  const ValueId shift = b.map(Fn::clip, {reduce(b, Kind::max, x, axes)}, -FLT_MAX, FLT_MAX);
  return add(b, log_sum(b, b.map(Fn::exp, {sub(b, x, shift)}), axes), shift);
}

template <Kind kind>
Values arg_extreme(Builder& b, const Call& call) {
  const int axis = call.axis(0);
  const bool last = call.flag("select_last_index");
  ValueId y = reduce(b, kind, last ? reversed(b, call.input(0), axis) : call.input(0), {axis});
  if (last) y = sub(b, int_list(b, {call.shape(0)[axis] - 1}), y);
  return {apply_keepdims(b, call, y, {axis})};
}

Values cum_sum(Builder& b, const Call& call) {
  const int axis = normal_axis(call.known_int(1), call.rank(0));
  return {b.add(ir::Scan{axis, call.flag("exclusive"), call.flag("reverse")}, {call.input(0)})};
}

// Each round multiplies in what lies twice as far back.
Values cum_prod(Builder& b, const Call& call) {
  const int axis = normal_axis(call.known_int(1), call.rank(0));
  const int64_t extent = call.shape(0)[axis];
  ValueId x = call.flag("reverse") ? reversed(b, call.input(0), axis) : call.input(0);
  const auto delayed = [&](int64_t steps) {
    return pad_axis(b, b.slice(x, axis, 0, extent - steps), axis, steps, 0, b.scalar(1, scalar_type(b, x)));
  };
  if (call.flag("exclusive") && extent > 0) x = delayed(1);
  for (int64_t steps = 1; steps < extent; steps *= 2) x = mul(b, x, delayed(steps));
  return {call.flag("reverse") ? reversed(b, x, axis) : x};
}

Values top_k(Builder& b, const Call& call) {
  const int axis = call.axis(-1), last = call.rank(0) - 1;
  const int64_t k = call.opset < 10 ? call.integer("k") : call.known_int(1);
  if (k < 0 || k > call.shape(0)[axis]) fail("k is {}, but the axis has {} elements", k, call.shape(0)[axis]);
  const Values found =
      b.add_all(ir::TopK{k, call.flag("largest", true)}, {move_axis(b, call.input(0), axis, last)});
  return {move_axis(b, found[0], last, axis), move_axis(b, found[1], last, axis)};
}

}  // namespace

Operators reduction_operators() {
  constexpr Name kReduce = "axes keepdims noop_with_empty_axes";
  return {
      {"ArgMax", arg_extreme<Kind::arg_max>, 1, "axis keepdims select_last_index"},
      {"ArgMin", arg_extreme<Kind::arg_min>, 1, "axis keepdims select_last_index"},
      {"CumProd", cum_prod, 2, "exclusive reverse"},
      {"CumSum", cum_sum, 2, "exclusive reverse"},
      {"ReduceL1", reduction<l1>, 2, kReduce},
      {"ReduceL2", reduction<l2>, 2, kReduce},
      {"ReduceLogSum", reduction<log_sum>, 2, kReduce},
      {"ReduceLogSumExp", reduction<log_sum_exp>, 2, kReduce},
      {"ReduceMax", reduction<plain<Kind::max>>, 2, kReduce},
      {"ReduceMean", reduction<plain<Kind::mean>>, 2, kReduce},
      {"ReduceMin", reduction<plain<Kind::min>>, 2, kReduce},
      {"ReduceProd", reduction<plain<Kind::product>>, 2, kReduce},
      {"ReduceSum", reduction<plain<Kind::sum>>, 2, kReduce},
      {"ReduceSumSquare", reduction<sum_square>, 2, kReduce},
      // With sorted=0 any order will do, so the sorted one does too.
      {"TopK", top_k, 2, "axis k largest sorted"},
  };
}

}  // namespace darter::onnx
