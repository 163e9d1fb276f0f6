#include "runtime/driver/regions.h"

#include <algorithm>
#include <bit>

#include "onnx/lower.h"

namespace darter::runtime {
namespace {

constexpr uintptr_t kAlignment = 64;

// The number of rows that all the row inputs have, or zero.
int64_t common_rows(const onnx::Region& region, const std::vector<Value>& inputs) {
  int64_t rows = 0;
  size_t rank = 0;
  for (size_t index = 0; index < region.row_inputs.size(); ++index) {
    if (!region.row_inputs[index]) continue;
    const Shape& shape = inputs[index].array.shape();
    if (element_count(shape) == 0 || shape.empty() || (rows > 0 && shape[0] != rows)) return 0;
    rows = shape[0];
    rank = std::max(rank, shape.size());
  }
  return rank > 1 ? rows : 0;
}

// Broadcasting or a Reshape may still put the rows elsewhere. Lowering for another number of them shows that.
bool keeps_rows_apart(const ir::Graph& graph, const ir::Graph& doubled, int64_t rows) {
  for (size_t index = 0; index < graph.outputs.size(); ++index) {
    Shape shape = graph.shape(graph.outputs[index].value);
    if (shape.empty() || shape[0] != rows) return false;
    shape[0] *= 2;
    if (shape != doubled.shape(doubled.outputs[index].value)) return false;
  }
  return true;
}

// Constants need no kernel. Nor does the Transpose from the kernels' NHWC, which the next region would undo.
std::vector<CachedPlan::Result> peel_outputs(ir::Graph& graph) {
  std::unordered_map<ir::ValueId, const ir::Node*> transposes;
  for (const ir::Node& node : graph.nodes) {
    const auto* transpose = node.as<ir::Transpose>();
    if (transpose != nullptr && transpose->perm == std::vector{0, 3, 1, 2})
      transposes[node.outputs[0]] = &node;
  }
  std::vector<CachedPlan::Result> results;
  std::vector<ir::Port> computed;
  for (ir::Port port : graph.outputs) {
    CachedPlan::Result& result = results.emplace_back(CachedPlan::Result{graph.constant(port.value)});
    if (result.constant) continue;
    if (const auto found = transposes.find(port.value); found != transposes.end()) {
      result.order = found->second->as<ir::Transpose>()->perm;
      port.value = found->second->inputs[0];
    }
    computed.push_back(port);
  }
  graph.outputs = std::move(computed);
  return results;
}

}  // namespace

int64_t bucket_for(int64_t rows) {
  return round_up<int64_t>(rows,
                           std::max<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(rows)) / 8, 1));
}

struct Regions::Operands {
  // With `rows` other than zero, the row inputs are given that many.
  Operands(const onnx::Region& region, const std::vector<Value>& inputs, int64_t rows) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Array& array = inputs[index].array;
      const bool padded = rows > 0 && region.row_inputs[index];
      onnx::Binding& binding = bindings.emplace_back(onnx::Binding{array.shape()});
      if (padded) binding.shape[0] = rows;
      if (!padded && !inputs[index].remote) binding.value = array;
      onnx::Axes order = storage_order(array).value_or(onnx::Axes());
      if (!order.empty() && order[0] != 0) order.clear();
      storage.push_back({array.dtype() == DType::f64 ? DType::f32 : array.dtype(), std::move(order)});
    }
  }

  std::vector<onnx::Binding> bindings;
  std::vector<onnx::Storage> storage;
};

const CachedPlan& Regions::plan_for(const onnx::Region& region, const Operands& operands, int64_t padded_rows,
                                    char setting) {
  const auto identity = reinterpret_cast<uintptr_t>(&region);
  std::string key(reinterpret_cast<const char*>(&identity), sizeof identity);
  key += {setting, padded_rows > 0 ? 'p' : 'e'};
  for (const onnx::Storage& storage : operands.storage) {
    key += {static_cast<char>(storage.dtype), static_cast<char>(storage.order.size())};
    key.append(storage.order.begin(), storage.order.end());
  }
  if (const CachedPlan* found = plans_.find(key, operands.bindings)) return *found;

  Memo& memo = memos_[&region];
  const auto lower = [&](std::span<const onnx::Binding> bindings) {
    return onnx::lower_part(file_, region.graph, bindings, operands.storage, memo);
  };
  if (padded_rows > 0) {
    std::vector<onnx::Binding> doubled = operands.bindings;
    for (size_t index = 0; index < doubled.size(); ++index) {
      if (region.row_inputs[index]) doubled[index].shape[0] *= 2;
    }
    bool suits = false;
    try {
      suits = keeps_rows_apart(lower(operands.bindings).graph, lower(doubled).graph, padded_rows);
    } catch (const Error&) {
      suits = false;  // If the true number of rows fails too, that plan will say so.
    }
    if (!suits) return plans_.insert(key, operands.bindings, {}, {.refuses_padding = true});
  }
  onnx::Lowered lowered = lower(operands.bindings);
  if (lowered.graph.outputs.size() != region.graph.outputs.size())
    fail("internal error: a region's size depends on its data");
  CachedPlan plan{.results = peel_outputs(lowered.graph)};
  if (!lowered.graph.outputs.empty()) plan.program = compile_(std::move(lowered.graph), memo);
  return plans_.insert(key, operands.bindings, lowered.deciding_inputs, std::move(plan));
}

// The value in the device's memory, as a program takes it. Added rows repeat the first ones, so they hold
// nothing that could overflow or be an index out of range.
Value Regions::staged(const Value& value, const ir::Type& stored, const std::vector<int>& order) {
  Value source = value;
  source.array = transposed(value.array, order);
  const bool is_plain =
      source.array.dtype() == stored.dtype && is_dense(source.array.shape(), source.array.strides());
  const bool has_rows = source.array.shape() == stored.shape || value.rows_held >= stored.shape[0];
  const bool aligned = reinterpret_cast<uintptr_t>(source.array.data()) % kAlignment == 0;
  if (memory_.is_on_device(value) && is_plain && has_rows && aligned) return source;

  const Array dense = is_plain ? source.array : memory_.on_host(source).to(stored.dtype);
  Value target = memory_.allocate({&stored, 1})[0];
  memory_.copy(target.array.data(), dense.data(), dense.bytes());
  memory_.copy(target.array.data() + dense.bytes(), target.array.data(),
               target.array.bytes() - dense.bytes());
  return target;
}

std::vector<Value> Regions::launch(plan::Program& program, const std::vector<Value>& inputs) {
  const ir::Graph& graph = program.schedule().layout.graph;
  std::vector<ir::Type> types;
  for (const ir::Port& port : graph.outputs) types.push_back(graph.values[port.value].type);
  std::vector<Value> outputs = memory_.allocate(types);
  std::vector<const void*> sources;
  std::vector<void*> targets;
  for (const Value& input : inputs) sources.push_back(input.array.data());
  for (const Value& output : outputs) targets.push_back(output.array.data());
  program.run(sources, targets);
  return outputs;
}

std::vector<Value> Regions::run(const onnx::Region& region, const std::vector<Value>& inputs, char setting) {
  const int64_t rows = common_rows(region, inputs);
  int64_t padded_rows = rows > 0 ? bucket_for(rows) : 0;
  Operands operands(region, inputs, padded_rows);
  const CachedPlan* plan = &plan_for(region, operands, padded_rows, setting);
  if (plan->refuses_padding) {
    padded_rows = 0;
    operands = Operands(region, inputs, 0);
    plan = &plan_for(region, operands, 0, setting);
  }

  std::vector<Value> computed;
  if (plan->program) {
    const ir::Graph& graph = plan->program->schedule().layout.graph;
    std::vector<Value> sources;
    for (size_t index = 0; index < inputs.size(); ++index) {
      sources.push_back(
          staged(inputs[index], graph.values[graph.inputs[index].value].type, operands.storage[index].order));
    }
    computed = launch(*plan->program, sources);
  }
  std::vector<Value> outputs;
  auto next = computed.begin();
  for (const CachedPlan::Result& result : plan->results) {
    Value& output = outputs.emplace_back(result.constant ? Value{result.constant} : *next++);
    output.array = transposed(output.array, result.order);
    if (padded_rows > 0) output.array = output.array.rows(0, rows);
    output.rows_held = padded_rows;
  }
  return outputs;
}

Value Regions::gather(const Value& table, std::vector<int64_t> rows) {
  const int64_t count = std::ssize(rows), padded = bucket_for(count);
  rows.resize(padded);
  const Array& array = table.array;
  const ir::Type data{array.dtype(), {1, array.shape()[0], array.shape()[1]}},
      indices{DType::i64, {1, padded}};
  const onnx::Binding bindings[] = {{data.shape}, {indices.shape}};
  const std::string key = text("gather {}", name_of(data.dtype));
  CachedPlan* plan = plans_.find(key, bindings);
  if (plan == nullptr) {
    ir::Graph graph;
    const onnx::Values operands{graph.add_input(data, "table"), graph.add_input(indices, "rows")};
    graph.outputs = {{"gathered", graph.add_node(ir::Gather{}, operands, {"scattered rows"}).outputs[0]}};
    plan = &plans_.insert(key, bindings, {}, {compile_(std::move(graph), memos_[nullptr])});
  }
  Value result = launch(*plan->program, {table, staged({Array::of(indices.shape, rows)}, indices, {})})[0];
  result.array = result.array.reshaped({padded, array.shape()[1]}).rows(0, count);
  result.rows_held = padded;
  return result;
}

}  // namespace darter::runtime
