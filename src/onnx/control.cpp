#include "onnx/control.h"

#include <algorithm>

#include "onnx/compose.h"
#include "onnx/counts.h"

namespace darter::onnx {
namespace {

// A longer loop is cheaper to drive from the host than to plan.
constexpr int64_t kMostUnrolled = 256;

ValueId stacked(Builder& b, const Tensors& items, int64_t written_axis) {
  Values parts;
  int axis = 0;
  for (const Tensor& item : items) {
    if (item.id == kAbsent || item.items) fail("it can stack only tensors");
    require_countable(item.count == kAbsent);
    axis = normal_axis(written_axis, b.rank(item.id) + 1);
    parts.push_back(unsqueeze(b, item.id, axis));
  }
  return b.concat(parts, axis);
}

int64_t constant_int(const Builder& b, const Tensor& tensor) {
  if (tensor.id == kAbsent) fail("its body gives no condition");
  const Array value = b.constant_of(tensor.id);
  if (!value || tensor.count != kAbsent) throw DependsOnData("the data decides how often it repeats");
  if (value.size() != 1) fail("a count or condition must be one number, not {}", to_string(value.shape()));
  return value.ints()[0];
}

Tensors unroll_loop(Builder& b, const Call& call, const Enter& enter) {
  const Graph& body = call.subgraph("body");
  const auto carried = static_cast<ptrdiff_t>(carried_count(call.node, body));
  const int64_t trips = call.has_input(0) ? constant_int(b, call.inputs[0]) : INT64_MAX;
  Tensors state(call.inputs.begin() + 2, call.inputs.end());
  std::vector<Tensors> stacks(body.outputs.size() - 1 - carried);
  Tensor condition = call.has_input(1) ? call.inputs[1] : Tensor{b.scalar(1, DType::boolean)};
  for (int64_t trip = 0; trip < trips && (!call.has_input(1) || constant_int(b, condition) != 0); ++trip) {
    if (trip == kMostUnrolled) throw DependsOnData("it repeats too often for one plan");
    state.insert(state.begin(), {{b.scalar(static_cast<double>(trip), DType::i64)}, condition});
    const Tensors results = enter(body, state);
    condition = results[0];
    state.assign(results.begin() + 1, results.begin() + 1 + carried);
    for (size_t index = 0; index < stacks.size(); ++index)
      stacks[index].push_back(results[1 + carried + index]);
  }
  for (const Tensors& stack : stacks) {
    state.push_back(
        {stack.empty() ? b.constant(empty_stack(body.outputs[1 + state.size()])) : stacked(b, stack, 0)});
  }
  return state;
}

Shape scan_attribute(const Call& call, Name name, size_t count) {
  Shape values = call.integers(name, Shape(count, 0));
  if (values.size() != count) fail("{} must have {} entries, not {}", name, count, values.size());
  return values;
}

Tensors unroll_scan(Builder& b, const Call& call, const Enter& enter) {
  if (call.opset < 9) fail("its form before opset 9 is not supported; convert the model to a later opset");
  const Graph& body = call.subgraph("body");
  const int64_t scanned = bounded(call.integer("num_scan_inputs"), 1, "num_scan_inputs");
  const int64_t carried = std::ssize(call.inputs) - scanned;
  if (carried < 0 || body.outputs.size() < carried) fail("its inputs do not suit its body");
  std::vector<Tensors> stacks(body.outputs.size() - carried);
  const Shape input_axes = scan_attribute(call, "scan_input_axes", scanned);
  const Shape backwards = scan_attribute(call, "scan_input_directions", scanned);
  const Shape output_axes = scan_attribute(call, "scan_output_axes", stacks.size());
  const Shape prepends = scan_attribute(call, "scan_output_directions", stacks.size());

  Values sources;
  for (int64_t index = 0; index < scanned; ++index) {
    const ValueId x = call.input(carried + index);
    sources.push_back(move_axis(b, x, normal_axis(input_axes[index], b.rank(x)), 0));
    if (backwards[index] != 0) sources.back() = reversed(b, sources.back(), 0);
    if (b.shape(sources.back())[0] != b.shape(sources[0])[0]) fail("the scanned inputs differ in length");
  }
  const int64_t steps = bounded(b.shape(sources[0])[0], 1, "the length of the scan");
  Tensors state(call.inputs.begin(), call.inputs.begin() + carried);
  for (int64_t step = 0; step < steps; ++step) {
    for (const ValueId x : sources)
      state.push_back({b.reshape(b.slice(x, 0, step, 1), part_of(b.shape(x), 1))});
    state = enter(body, state);
    for (size_t index = 0; index < stacks.size(); ++index) stacks[index].push_back(state[carried + index]);
    state.resize(carried);
  }
  for (size_t index = 0; index < stacks.size(); ++index) {
    if (prepends[index] != 0) std::reverse(stacks[index].begin(), stacks[index].end());
    state.push_back({stacked(b, stacks[index], output_axes[index])});
  }
  return state;
}

}  // namespace

bool is_control(const Node& node) {
  return node.domain.empty() && (node.type == "If" || node.type == "Loop" || node.type == "Scan");
}

Tensors unroll(Builder& b, const Call& call, const Enter& enter) {
  if (call.node.type == "Loop") return unroll_loop(b, call, enter);
  if (call.node.type == "Scan") return unroll_scan(b, call, enter);
  return enter(call.subgraph(call.known_int(0) != 0 ? "then_branch" : "else_branch"), {});
}

size_t carried_count(const Node& loop, const Graph& body) {
  if (loop.inputs.size() < 2 || body.inputs.size() != loop.inputs.size() ||
      body.outputs.size() + 1 < loop.inputs.size()) {
    fail("its {} inputs do not suit a body with {} inputs and {} outputs", loop.inputs.size(),
         body.inputs.size(), body.outputs.size());
  }
  return loop.inputs.size() - 2;
}

Array empty_stack(const Declaration& item) {
  Shape shape{0};
  for (const int64_t extent : item.signature.shape) shape.push_back(std::max<int64_t>(extent, 0));
  return {item.signature.dtype, shape};
}

Operators control_operators() {
  return {
      {"If", nullptr, 1, "then_branch else_branch"},
      {"Loop", nullptr, kAnyNumber, "body"},
      {"Scan", nullptr, kAnyNumber,
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
  };
}

}  // namespace darter::onnx
