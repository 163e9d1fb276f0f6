#include "onnx/counts.h"

#include <algorithm>

#include "onnx/compose.h"

namespace darter::onnx {
namespace {

bool is_extents(const Tensor& tensor) { return !tensor.trials.empty(); }

// Whether the node only computes with extents: it gives a constant, and none of them decides its shape.
bool is_extent_arithmetic(const Builder& b, const Operator& row, const Call& call) {
  constexpr Name kMovers[] = {"Concat", "Gather",  "Reshape",   "Slice",
                              "Split",  "Squeeze", "Transpose", "Unsqueeze"};
  if (!row.element_wise && std::count(std::begin(kMovers), std::end(kMovers), row.type) == 0) return false;
  for (size_t index = 0; index < call.inputs.size(); ++index) {
    if (!call.has_input(index)) continue;
    const Tensor& input = call.inputs[index];
    const bool is_data = index == 0 || row.element_wise || row.type == "Concat";
    if (input.counted_axis >= 0 || !b.constant_of(input.id) || (is_extents(input) && !is_data)) return false;
  }
  return true;
}

// The one count that the inputs from `first` on depend on.
const Tensor& sole_source(const Call& call, size_t first) {
  const Tensor* source = nullptr;
  for (size_t index = first; index < call.inputs.size(); ++index) {
    if (call.inputs[index].count == kAbsent) continue;
    if (source == nullptr) source = &call.inputs[index];
    require_countable(source->count == call.inputs[index].count);
  }
  return *source;
}

Shape entries(const Builder& b, ValueId id) {
  const Array constant = b.constant_of(id);
  require_countable(static_cast<bool>(constant));
  table_size(constant.size());
  return constant.ints();
}

}  // namespace

Shape trial_counts(int64_t most) { return {0, 1, std::max<int64_t>(most - 1, 2)}; }

void require_countable(bool condition) {
  if (!condition) throw DependsOnData("it works on a number of rows that the data decides");
}

void Counts::track(const Operator& row, const Call& call, Tensors& outputs) {
  if (row.type == "NonMaxSuppression" || row.type == "NonZero") return start_count(call, outputs);
  // CastLike takes only the type of its second input.
  const auto end = row.type == "CastLike" ? call.inputs.begin() + 1 : call.inputs.end();
  if (std::all_of(call.inputs.begin(), end, [](const Tensor& input) { return input.count == kAbsent; }))
    return;
  if (row.type == "Shape" && is_extents(call.inputs[0])) return;
  if (row.type == "Shape" || is_extent_arithmetic(b_, row, call)) return track_extents(row, call, outputs);
  if (row.type == "Pad") {
    outputs[0] = padded_to_fixed_size(call, outputs[0].id);
  } else {
    track_rows(row, call, outputs);
  }
}

// These lowerings give the count as a second output, unless the rows are known.
void Counts::start_count(const Call& call, Tensors& outputs) {
  const bool nms = call.node.type == "NonMaxSuppression";
  // NMS itself passes over the boxes beyond the count of its scores.
  const bool takes_counted = nms && call.inputs[0].counted_axis == 1 && call.inputs[1].counted_axis == 2 &&
                             call.inputs[0].count == call.inputs[1].count;
  for (size_t index = takes_counted ? 2 : 0; index < call.inputs.size(); ++index) {
    require_countable(call.inputs[index].count == kAbsent);
  }
  if (outputs.size() == 1) return;
  const ValueId count =
      nms ? outputs[1].id : count_of_mask_.emplace(call.input(0), outputs[1].id).first->second;
  outputs = {{.id = outputs[0].id, .count = count, .counted_axis = nms ? 0 : 1}};
}

// Lowers the node again for each trial count, and once more for the count that the run will find.
void Counts::track_extents(const Operator& row, const Call& call, Tensors& outputs) {
  const Tensor& source = sole_source(call, 0);
  const int axis = source.counted_axis;
  const int64_t most = axis >= 0 ? call.shape(0)[axis] : source.most;
  const Shape counts = trial_counts(most);
  Call again = call;
  for (size_t trial = 0; trial < counts.size(); ++trial) {
    for (Tensor& input : again.inputs) {
      if (is_extents(input)) input.id = input.trials[trial];
    }
    if (axis >= 0) {
      Shape shape = call.shape(0);
      shape[axis] = counts[trial];
      again.inputs[0].id = filled(b_, shape, 0);
    }
    const Values results = row.lower(b_, again);
    for (size_t index = 0; index < outputs.size(); ++index) outputs[index].trials.push_back(results[index]);
  }
  Values actual;
  if (axis >= 0) {
    const Values& trials = outputs[0].trials;
    actual = {where(b_, b_.map(Fn::equal, {trials[0], trials[1]}), outputs[0].id, source.count)};
  } else {
    for (Tensor& input : again.inputs) {
      if (is_extents(input)) input.id = input.actual;
    }
    actual = row.lower(b_, again);
  }

  for (size_t index = 0; index < outputs.size(); ++index) {
    Tensor& output = outputs[index];
    // Picking out the other extents of a shape gives plain constants.
    const auto is_planned = [&](ValueId id) { return entries(b_, id) == entries(b_, output.id); };
    if (!row.element_wise && b_.dtype(output.id) == DType::i64 &&
        std::all_of(output.trials.begin(), output.trials.end(), is_planned)) {
      output.trials.clear();
      continue;
    }
    output.count = source.count;
    output.most = most;
    output.actual = actual[index];
  }
}

void Counts::track_rows(const Operator& row, const Call& call, Tensors& outputs) {
  // Counted indices may pick from rows that have another count.
  const bool picks = row.type == "Gather" && call.inputs[1].counted_axis >= 0;
  ValueId count = sole_source(call, picks ? 1 : 0).count;
  const Shape result = b_.shape(outputs[0].id);
  const CountedAxis found = counted_axis(row, call, result);
  require_countable(found.axis >= 0 && found.axis < result.size());
  if (found.cut)
    count = b_.map(Fn::min, {count, b_.scalar(static_cast<double>(result[found.axis]), DType::i64)});
  if (found.factor != 1) {
    const Multiple multiple{count, found.factor};
    count = scaled(b_, count, static_cast<double>(found.factor));
    multiples_[count] = multiple;
  }
  for (Tensor& output : outputs) {
    output.count = count;
    output.counted_axis = found.axis;
  }
}

// Padding by a fixed size less the count is how an exporter gets back to a static shape.
Tensor Counts::padded_to_fixed_size(const Call& call, ValueId padded) {
  const Tensor& rows = call.inputs[0];
  const int axis = rows.counted_axis, rank = call.rank(0);
  require_countable(axis >= 0 && call.has_input(1) && is_extents(call.inputs[1]) && !call.has_input(3) &&
                    call.string("mode", "constant") == "constant");
  require_countable(!call.has_input(2) || call.inputs[2].count == kAbsent);
  const Tensor& pads = call.inputs[1];
  const Multiple multiple = multiples_.contains(rows.count) ? multiples_[rows.count] : Multiple{rows.count};
  require_countable(pads.count == multiple.base);
  const int64_t size = b_.shape(padded)[axis];
  const Shape counts = trial_counts(pads.most);
  for (size_t trial = 0; trial < counts.size(); ++trial) {
    Shape expected = entries(b_, pads.id);
    expected[axis] = 0;
    expected[axis + rank] = size - counts[trial] * multiple.factor;
    require_countable(entries(b_, pads.trials[trial]) == expected);
  }
  const ValueId value =
      call.has_input(2) ? b_.reshape(call.input(2), {}) : b_.scalar(0, scalar_type(b_, padded));
  return {where(b_, b_.map(Fn::less, {iota(b_, size, axis, rank), rows.count}), padded, value)};
}

}  // namespace darter::onnx
