#include "runtime/driver/host_step.h"

#include <algorithm>

#include "onnx/ops/sequence.h"
#include "ref/evaluate.h"
#include "runtime/driver/host_kernels.h"

namespace darter::runtime {
namespace {

using ir::ValueId;

// Lowerings turn a few constant indices into a view, and the builder folds arithmetic on extents.
constexpr int64_t kLargestConstant = 8;

class Evaluation {
 public:
  explicit Evaluation(Memory& memory) : memory_(memory) { graph_.values.reserve(8); }

  std::vector<Value> run(const onnx::Step& step, const std::vector<Value>& inputs) {
    const std::function<Array(ValueId)> decide = [this](ValueId id) { return memory_.on_host(value_of(id)); };
    onnx::Call call{*step.node, step.node->opset, {}, graph_, decide, true};
    call.inputs.reserve(inputs.size());
    for (const Value& input : inputs) call.inputs.push_back(tensor_of(input));
    if (onnx::passes_sequence(call)) return inputs;

    std::vector<Value> outputs;
    if (step.row->lower == nullptr) {
      for (const onnx::Tensor& tensor : onnx::lower_sequence(builder_, call))
        outputs.push_back(value_of(tensor));
    } else {
      for (const ValueId id : step.row->lower(builder_, call)) outputs.push_back(value_of(onnx::Tensor{id}));
    }
    return outputs;
  }

 private:
  onnx::Tensor tensor_of(const Value& value) {
    if (value.items) {
      onnx::Tensors items;
      for (const Value& item : *value.items) items.push_back(tensor_of(item));
      return onnx::make_sequence(builder_, std::move(items));
    }
    const Array& array = value.array;
    if (!array) return {};
    if (array.size() == 0) return {graph_.add_constant(Array(array.dtype(), array.shape()))};
    if (!value.remote && !value.patchwork && array.size() <= kLargestConstant)
      return {graph_.add_constant(array), value.element};
    const ValueId id = graph_.add_value({array.dtype(), array.shape()});
    values_.resize(graph_.values.size());
    values_[id] = value;
    return {id, value.element};
  }

  Value value_of(const onnx::Tensor& tensor) {
    if (!tensor.items) return tensor.id == onnx::kAbsent ? Value{} : value_of(tensor.id);
    const auto items = std::make_shared<std::vector<Value>>();
    for (const onnx::Tensor& item : *tensor.items) items->push_back(value_of(item.id));
    return {.items = items};
  }

  Value value_of(ValueId id) {
    if (graph_.constant(id)) return {graph_.constant(id)};
    values_.resize(graph_.values.size());
    while (!values_[id].array) evaluate(graph_.nodes[evaluated_++]);
    return values_[id];
  }

  static bool is_view(const ir::Node& node, const Array& input) {
    if (const auto* reshape = node.as<ir::Reshape>())
      return reshape_strides(input.shape(), input.strides(), reshape->shape).has_value();
    return node.as<ir::Transpose>() || node.as<ir::Slice>() || node.as<ir::Broadcast>();
  }

  void evaluate(const ir::Node& node) {
    const Value first = value_of(node.inputs[0]);
    if (is_view(node, first.array) && element_count(graph_.shape(node.outputs[0])) > 0) {
      values_[node.outputs[0]] = {ref::evaluate(node.op, {&first.array, 1})[0], first.remote, 0,
                                  first.exclusive};
      return;
    }
    std::vector<Array> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) operands.push_back(memory_.on_host(value_of(id)));
    std::vector<Array> results = evaluate_on_host(graph_, node, operands);
    for (size_t index = 0; index < results.size(); ++index)
      values_[node.outputs[index]] = {std::move(results[index])};
  }

  Memory& memory_;
  ir::Graph graph_;
  Memo memo_;
  ref::Builder builder_{graph_, memo_};
  std::vector<Value> values_;  // By id, unless constant.
  size_t evaluated_ = 0;       // Nodes.
};

}  // namespace

std::vector<Value> run_on_host(const onnx::Step& step, const std::vector<Value>& inputs, Memory& memory) {
  return Evaluation(memory).run(step, inputs);
}

}  // namespace darter::runtime
