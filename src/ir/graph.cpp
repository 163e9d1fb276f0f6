#include "ir/graph.h"

#include "base/format.h"

namespace darter::ir {
namespace {

std::vector<Type> output_types(const Graph& graph, const Op& op, const std::vector<ValueId>& inputs) {
  std::vector<Type> types;
  types.reserve(inputs.size());
  for (const ValueId input : inputs) types.push_back(graph.values[input].type);
  return infer(op, types);
}

std::string describe(const Graph& graph, const std::vector<ValueId>& ids) {
  std::string result;
  for (const ValueId id : ids) {
    result += text("{}{}{} {}{}", result.empty() ? "" : ", ", graph.constant(id) ? "#" : "%", id,
                   name_of(graph.dtype(id)), darter::to_string(graph.shape(id)));
  }
  return result;
}

}  // namespace

std::string_view name_of(const Op& op) {
  constexpr std::string_view kNames[] = {
      "Reshape",    "Transpose", "Slice",   "Broadcast", "Concat", "Map",       "Conv",    "MatMul",
      "Attention",  "Reduce",    "Scan",    "Pool",      "Norm",   "GroupNorm", "Softmax", "Resize",
      "GridSample", "Gather",    "Scatter", "TopK",      "Nms",    "Recurrent", "Custom",  "Frames"};
  static_assert(std::size(kNames) == std::variant_size_v<Op>);
  return kNames[op.index()];
}

ValueId Graph::add_value(Type type, std::string name) {
  element_count(type.shape);
  values.push_back({std::move(type), std::move(name)});
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_input(Type type, const std::string& name) {
  const ValueId id = add_value(std::move(type), name);
  inputs.push_back({name, id});
  return id;
}

ValueId Graph::add_constant(Array array, std::string name) {
  const ValueId id = add_value({array.dtype(), array.shape()}, std::move(name));
  values[id].constant = std::move(array);
  return id;
}

Node& Graph::add_node(Op op, std::vector<ValueId> inputs, std::vector<std::string> origins) {
  std::vector<ValueId> results;
  for (Type& type : output_types(*this, op, inputs)) results.push_back(add_value(std::move(type)));
  nodes.push_back({std::move(op), std::move(inputs), std::move(results), std::move(origins)});
  return nodes.back();
}

void verify(const Graph& graph) {
  std::vector<bool> written(graph.values.size());
  for (const Port& input : graph.inputs) written[input.value] = true;
  const auto require_written = [&](ValueId id) {
    if (!written.at(id) && !graph.constant(id)) fail("internal error: %{} is read before it is written", id);
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) require_written(input);
    const std::vector<Type> types = output_types(graph, node.op, node.inputs);
    bool agrees = types.size() == node.outputs.size();
    for (size_t i = 0; agrees && i < types.size(); ++i) {
      const ValueId id = node.outputs[i];
      agrees = !written[id] && graph.shape(id) == types[i].shape &&
               (graph.dtype(id) == types[i].dtype || (is_float(graph.dtype(id)) && is_float(types[i].dtype)));
      written[id] = true;
    }
    if (!agrees) {
      fail("internal error: {}({}) cannot give {}", name_of(node.op), describe(graph, node.inputs),
           describe(graph, node.outputs));
    }
  }
  for (const Port& output : graph.outputs) require_written(output.value);
}

std::string to_string(const Graph& graph) {
  std::string result;
  for (const Node& node : graph.nodes) {
    result +=
        text("{} = {}({})", describe(graph, node.outputs), name_of(node.op), describe(graph, node.inputs));
    for (const std::string& origin : node.origins) result += " " + origin;
    result += '\n';
  }
  return result;
}

ConvSizes conv_sizes(const Graph& graph, const Node& node) {
  const Shape& x = graph.shape(node.inputs[Conv::kX]);
  const Shape& y = graph.shape(node.outputs[0]);
  if (!node.as<Conv>()->window.is_pointwise()) return {x[0], x[1], x[2], x[3], y[1], y[2], y[3]};
  const int64_t pixels = element_count(std::span(x).first(x.size() - 1));
  return {1, 1, pixels, x.back(), 1, pixels, y.back()};
}

}  // namespace darter::ir
