#include "ref/builder.h"

#include <algorithm>

#include "base/format.h"
#include "ref/fold.h"

namespace darter::ref {
namespace {

using ir::Fn;
using ir::ValueId;

}  // namespace

std::vector<ValueId> Builder::add_all(ir::Op op, std::vector<ValueId> inputs) {
  const auto is_constant = [&](ValueId id) { return static_cast<bool>(graph_.constant(id)); };
  std::vector<ValueId> results;
  if (std::all_of(inputs.begin(), inputs.end(), is_constant)) {
    std::vector<Array> arrays;
    arrays.reserve(inputs.size());
    for (const ValueId id : inputs) arrays.push_back(graph_.constant(id));
    for (Array& array : fold(op, arrays, memo_)) results.push_back(constant(std::move(array)));
  }
  return results.empty() ? graph_.add_node(std::move(op), std::move(inputs), origins_).outputs : results;
}

ValueId Builder::reshape(ValueId x, Shape shape) {
  return shape == graph_.shape(x) ? x : add(ir::Reshape{std::move(shape)}, {x});
}

ValueId Builder::transpose(ValueId x, std::vector<int> perm) {
  bool moves = perm.size() != rank(x);
  for (int axis = 0; axis < perm.size(); ++axis) moves |= perm[axis] != axis;
  return moves ? add(ir::Transpose{std::move(perm)}, {x}) : x;
}

ValueId Builder::slice(ValueId x, int axis, int64_t start, int64_t count, int64_t step) {
  if (axis < 0 || axis >= rank(x)) fail("cannot slice axis {} of {}", axis, to_string(shape(x)));
  if (start == 0 && step == 1 && count == graph_.shape(x)[axis]) return x;
  ir::Slice op{Shape(rank(x), 0), Shape(rank(x), 1), shape(x)};
  op.starts[axis] = start;
  op.steps[axis] = count > 1 ? step : 1;
  op.shape[axis] = count;
  return add(std::move(op), {x});
}

ValueId Builder::broadcast(ValueId x, Shape shape) {
  return shape == graph_.shape(x) ? x : add(ir::Broadcast{std::move(shape)}, {x});
}

ValueId Builder::concat(std::vector<ValueId> parts, int axis) {
  return parts.size() == 1 ? parts[0] : add(ir::Concat{axis}, std::move(parts));
}

ValueId Builder::map(Fn fn, std::vector<ValueId> operands, float a, float b) {
  const int count = ir::operand_count(fn);
  if (operands.size() != count + 1) {
    fail("internal error: a function of {} values was given {}", count + 1, operands.size());
  }
  // The condition of a select has no say in the type of its result.
  const auto values = operands.begin() + (fn == Fn::select ? 1 : 0);
  const bool integer = std::none_of(values, operands.end(), [&](ValueId id) { return is_float(dtype(id)); });
  const DType type = ir::gives_truth(fn) ? DType::boolean : integer ? dtype(*values) : DType::f32;
  if (fn == Fn::select && integer && is_float(dtype(operands[0])))
    operands[0] = cast(operands[0], DType::boolean);
  const ir::Link link{.fn = fn,
                      .y = static_cast<uint8_t>(count > 0 ? 1 : 0),
                      .z = static_cast<uint8_t>(count > 1 ? 2 : 0),
                      .a = a,
                      .b = b};
  return add(ir::Map{{link}, type, integer}, std::move(operands));
}

ValueId Builder::cast(ValueId x, DType dtype) {
  const DType from = graph_.dtype(x);
  return from == dtype ? x : add(ir::Map{{}, dtype, !is_float(from) && !is_float(dtype)}, {x});
}

}  // namespace darter::ref
