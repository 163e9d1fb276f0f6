// The types and strides that the kernels take.
#include "base/format.h"
#include "cpu/conv/layer.h"
#include "cpu/steps.h"
#include "ir/custom.h"

namespace darter::cpu {
namespace {

using plan::Demand;
using Form = Demand::Form;

// The products read them by the word.
constexpr Demand kBytes{Form::rows, sizeof(float), DType::u8};

Demand floats(Form form) { return {form, sizeof(float), DType::f32}; }
Demand dense(DType dtype) { return {Form::dense, size_of(dtype), dtype}; }
// Kernels that take any type compute in f32 or in i64.
Demand widest(DType dtype) { return dense(is_float(dtype) ? DType::f32 : DType::i64); }

// What a node asks of every operand that it has no rule of its own for.
Demand usual(const ir::Node& node, DType dtype) {
  if (node.as<ir::Map>()) return {Form::any};
  if (dtype == DType::u8 && (node.as<ir::Conv>() || node.as<ir::Pool>() || node.as<ir::Resize>()))
    return kBytes;
  if (node.as<ir::Conv>() || node.as<ir::Pool>() || node.as<ir::Norm>() || node.as<ir::GroupNorm>() ||
      node.as<ir::Resize>() || node.as<ir::Frames>()) {
    return floats(Form::rows);
  }
  if (node.as<ir::Attention>()) return floats(Form::unit_last);
  if (node.as<ir::Nms>() && !is_float(dtype)) return dense(DType::i32);
  return widest(dtype);
}

class KernelDemands : public plan::Demands {
 public:
  Demand input(const ir::Graph& graph, const ir::Node& node, int index) const override {
    const DType dtype = graph.dtype(node.inputs[index]);
    if (node.as<ir::Conv>()) {
      if (index == ir::Conv::kX && gathers_any_strides(graph, node)) return floats(Form::any);
      if (index != ir::Conv::kX && index != ir::Conv::kResidual) return {Form::any};
    }
    if (node.as<ir::MatMul>()) return floats(index == 0 ? Form::unit_last : Form::any);
    // A constant bias is better transposed once, here, than for each window.
    if (node.as<ir::Attention>() && index == ir::Attention::kBias && graph.constant(node.inputs[index]))
      return floats(Form::unit_last);
    if (node.as<ir::Attention>() && index != ir::Attention::kQuery) return floats(Form::any);
    if (node.as<ir::Resize>() && index != ir::Resize::kX) return dense(dtype);
    if (node.as<ir::Gather>() && index == 0) return dense(dtype);
    if (const auto* op = node.as<ir::Custom>())
      return dense(op->call->plan({}, graph, node).input_types[index]);
    return usual(node, dtype);
  }

  Demand output(const ir::Graph& graph, const ir::Node& node, int index) const override {
    if (node.as<ir::Gather>()) return dense(graph.dtype(node.inputs[0]));
    if (node.as<ir::MatMul>()) return floats(Form::unit_last);
    if (node.as<ir::Resize>() && graph.dtype(node.outputs[0]) != DType::u8) return floats(Form::any);
    if (const auto* op = node.as<ir::Custom>())
      return dense(op->call->plan({}, graph, node).outputs[index].dtype);
    return usual(node, graph.dtype(node.outputs[index]));
  }
};

void require_precision(const Machine& machine, Precision precision) {
  if (precision == Precision::f16 || precision == Precision::tf32) {
    fail("precision {} needs a GPU; on the CPU use f32{}", name_of(precision),
         machine.kernels.multiply_bf16 ? " or bf16" : "");
  }
  if (precision == Precision::bf16 && !machine.kernels.multiply_bf16) {
    fail("precision bf16 needs AVX-512 BF16, which the {} kernels on this processor lack; use f32",
         machine.kernels.name);
  }
}

// The shape rules give f32, but for a cast that the model itself asks for and the views of its result.
void widen_intermediates(ir::Graph& graph) {
  std::vector<bool> is_output(graph.values.size());
  for (const ir::Port& port : graph.outputs) is_output[port.value] = true;
  const auto is_narrow = [&](ir::ValueId id) {
    return !is_output[id] && (graph.dtype(id) == DType::f16 || graph.dtype(id) == DType::bf16);
  };
  for (const ir::Node& node : graph.nodes) {
    if (std::none_of(node.outputs.begin(), node.outputs.end(), is_narrow)) continue;
    std::vector<ir::Type> inputs;
    for (const ir::ValueId id : node.inputs) inputs.push_back(graph.values[id].type);
    const std::vector<ir::Type> types = ir::infer(node.op, inputs);
    for (size_t i = 0; i < types.size(); ++i) {
      if (is_narrow(node.outputs[i])) graph.values[node.outputs[i]].type = types[i];
    }
  }
}

}  // namespace

plan::Layout lay_out_for(const Machine& machine, ir::Graph graph) {
  for (const ir::Node& node : graph.nodes) require_precision(machine, node.precision);
  widen_intermediates(graph);
  return plan::lay_out(std::move(graph), KernelDemands());
}

}  // namespace darter::cpu
