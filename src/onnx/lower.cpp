// Walks the model's graph, and enters functions and subgraphs.
#include "onnx/lower.h"

#include <algorithm>
#include <unordered_map>

#include "onnx/control.h"
#include "onnx/counts.h"
#include "onnx/decider.h"
#include "onnx/ops/sequence.h"

namespace darter::onnx {
namespace {

struct Scope {
  const Scope* outer = nullptr;  // Of a subgraph. A function sees nothing but its arguments.
  int64_t opset = 0;
  int depth = 0;
  // Inside a function: the call, whose attributes the body may refer to.
  const Node* caller = nullptr;
  const Function* function = nullptr;
  std::unordered_map<Name, Tensor> tensors;

  Tensor find(Name name) const {
    if (name.empty()) return {};
    const auto found = tensors.find(name);
    return found != tensors.end() ? found->second : outer->find(name);
  }
};

// An error that already names its node, so the functions and subgraphs around it need not.
template <class Kind>
struct OfNode : Kind {
  OfNode(const Node& node, const Error& error)
      : Kind(text("node '{}' ({}): {}", node.label, node.type, error.what())) {}
};

template <class Strings>
void refuse_unsupported(const Strings& unsupported) {
  std::string list;
  for (const std::string& item : unsupported) list += (list.empty() ? "" : "; ") + item;
  if (!unsupported.empty()) fail("unsupported: {}. docs/operators.md lists what Darter runs", list);
}

void collect_unsupported(const File& file, const Graph& graph, std::set<std::string>& unsupported,
                         std::vector<const Function*>& called) {
  for (const Constant& constant : graph.initializers) {
    if (!constant.array) unsupported.insert(text("tensors of {}", name_of(constant.element)));
  }
  for (const Node& node : graph.nodes) {
    if (const Function* function = file.function_for(node)) {
      called.push_back(function);
    } else {
      add_unsupported(node, unsupported);
      const Attribute* body = node.find("body");
      if (body != nullptr && body->graph) collect_unsupported(file, *body->graph, unsupported, called);
    }
  }
}

class Lowering {
 public:
  Lowering(const File& file, std::span<const Binding> bindings, Memo& memo)
      : file_(file), bindings_(bindings), b_(graph_, memo), decider_(graph_, bindings) {}

  Lowered run(const Graph& graph, std::span<const Storage> storage) {
    Scope scope{.opset = file_.header.opset};
    for (size_t index = 0; index < bindings_.size(); ++index) {
      const Signature& input = graph.inputs[index].signature;
      const Shape& shape = bindings_[index].shape;
      if (shape.size() > kMaxRank)
        fail("the input '{}' has a rank above the limit of {}", input.name, kMaxRank);
      scope.tensors[graph.inputs[index].name] = {
          add_input(input.name, shape, storage.empty() ? Storage{input.dtype} : storage[index])};
    }
    add_outputs(graph, lower_graph(graph, scope));
    narrow_doubles();
    return {std::move(graph_), decider_.deciding_inputs()};
  }

 private:
  ValueId add_input(const std::string& name, const Shape& shape, const Storage& storage) {
    Shape stored = shape;
    Axes back(storage.order.size());
    for (int axis = 0; axis < back.size(); ++axis) {
      stored[axis] = shape[storage.order[axis]];
      back[storage.order[axis]] = axis;
    }
    ValueId id = graph_.add_input({storage.dtype, stored}, name);
    b_.set_origins({name});
    if (is_float(storage.dtype)) id = b_.cast(id, DType::f32);
    return settled(back.empty() ? id : b_.transpose(id, back));
  }

  Tensors lower_graph(const Graph& graph, Scope& scope) {
    if (scope.depth > kMaxNesting)
      fail("functions and branches nest deeper than the limit of {}", kMaxNesting);
    for (const Constant& constant : graph.initializers) {
      scope.tensors[constant.name] = {graph_.add_constant(constant.array, std::string(constant.name)),
                                      constant.element};
    }
    for (const Node& node : graph.nodes) {
      if (scope.caller == nullptr) {
        lower_node(node, scope);
      } else {
        lower_node(resolved(node, *scope.caller, *scope.function), scope);
      }
    }
    Tensors outputs;
    for (const Declaration& output : graph.outputs) outputs.push_back(scope.find(output.name));
    return outputs;
  }

  void lower_node(const Node& node, Scope& scope) {
    if (++nodes_ > kMaxNodes) fail("with its functions inlined it has more than {} nodes", kMaxNodes);
    Call call{node, node.opset != 0 ? node.opset : scope.opset, {}, graph_, decide_};
    for (const Name input : node.inputs) call.inputs.push_back(scope.find(input));
    try {
      const Tensors outputs = outputs_of(call, scope);
      for (size_t index = 0; index < node.outputs.size(); ++index) {
        if (!call.wants_output(index)) continue;
        if (index >= outputs.size() || outputs[index].id == kAbsent)
          fail("output {} is not supported", index);
        std::string& name = graph_.values[outputs[index].id].name;
        if (name.empty()) name = node.outputs[index];
        scope.tensors[node.outputs[index]] = outputs[index];
      }
    } catch (const OfNode<Error>&) {
      throw;
    } catch (const OfNode<DependsOnData>&) {
      throw;
    } catch (const DependsOnData& error) {
      throw OfNode<DependsOnData>(node, error);
    } catch (const Error& error) {
      // What fails at the planned maximum may well work with the true number of rows.
      const auto is_counted = [](const Tensor& input) { return input.count != kAbsent; };
      if (std::any_of(call.inputs.begin(), call.inputs.end(), is_counted))
        throw OfNode<DependsOnData>(node, error);
      throw OfNode<Error>(node, error);
    }
  }

  Tensors outputs_of(const Call& call, const Scope& scope) {
    if (const Function* function = file_.function_for(call.node)) return inline_call(call, *function, scope);
    const Operator& row = scope.depth > 0 ? checked_operator(call.node) : *find_operator(call.node);
    for (size_t index = row.max_inputs; index < call.inputs.size(); ++index) {
      if (call.has_input(index))
        fail("it has {} inputs, but takes at most {}", call.inputs.size(), row.max_inputs);
    }
    b_.set_origins({call.node.label});
    if (passes_sequence(call)) return call.inputs;
    if (row.lower == nullptr) {
      for (const Tensor& input : call.inputs) require_countable(input.count == kAbsent);
      if (!is_control(call.node)) return lower_sequence(b_, call);
      return unroll(b_, call, [&](const Graph& body, const Tensors& arguments) {
        return enter(body, arguments, call, scope);
      });
    }

    Tensors outputs;
    for (const ValueId id : row.lower(b_, call)) outputs.push_back({id == kAbsent ? id : settled(id)});
    if (const Attribute* value = call.node.find("value"); value != nullptr && value->tensor) {
      outputs[0].element = value->tensor->element;
    }
    counts_.track(row, call, outputs);
    return outputs;
  }

  Tensors inline_call(const Call& call, const Function& function, const Scope& scope) {
    Scope inner{nullptr, function.opset != 0 ? function.opset : scope.opset, scope.depth + 1, &call.node,
                &function};
    for (size_t index = 0; index < function.body.inputs.size(); ++index) {
      inner.tensors[function.body.inputs[index].name] = call.has_input(index) ? call.inputs[index] : Tensor{};
    }
    return lower_graph(function.body, inner);
  }

  Tensors enter(const Graph& body, const Tensors& arguments, const Call& call, const Scope& scope) {
    if (body.inputs.size() != arguments.size())
      fail("its subgraph takes {} inputs, but must take {}", body.inputs.size(), arguments.size());
    refuse_unsupported(find_unsupported(file_, body));
    Scope inner{&scope, call.opset, scope.depth + 1, scope.caller, scope.function};
    for (size_t index = 0; index < arguments.size(); ++index)
      inner.tensors[body.inputs[index].name] = arguments[index];
    Tensors outputs = lower_graph(body, inner);
    b_.set_origins({call.node.label});
    return outputs;
  }

  // An empty tensor becomes a constant, so that no kernel is asked for one.
  ValueId settled(ValueId id) {
    if (b_.rank(id) > kMaxRank) fail("the result has rank {}; the limit is {}", b_.rank(id), kMaxRank);
    if (graph_.constant(id) || element_count(graph_.shape(id)) > 0) return id;
    return b_.constant(Array(b_.dtype(id), b_.shape(id)));
  }

  void add_outputs(const Graph& graph, const Tensors& outputs) {
    Values counts;
    for (size_t index = 0; index < outputs.size(); ++index) {
      const Declaration& declared = graph.outputs[index];
      const Tensor& output = outputs[index];
      if (output.id == kAbsent) fail("output {} has no name", index);

      if (output.items) fail("the output '{}' is a sequence, but must be a tensor", declared.name);
      const DType dtype = output_type(declared, b_.dtype(output.id));
      b_.set_origins({std::string(declared.name)});
      ir::Port port{std::string(declared.name),
                    b_.cast(output.actual != kAbsent ? output.actual : output.id, dtype),
                    output.counted_axis};
      if (output.counted_axis >= 0) {
        const auto position = std::find(counts.begin(), counts.end(), output.count) - counts.begin();
        if (position == counts.size()) counts.push_back(output.count);
        port.count_output = static_cast<int>(outputs.size() + position);
      }
      graph_.outputs.push_back(port);
    }
    for (const ValueId count : counts) graph_.outputs.push_back({"", count});
  }

  // Only folding computes in f64.
  void narrow_doubles() {
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      Values inputs = graph_.nodes[index].inputs;
      for (ValueId& input : inputs) {
        if (b_.dtype(input) == DType::f64) input = b_.cast(input, DType::f32);
      }
      graph_.nodes[index].inputs = std::move(inputs);
    }
  }

  const File& file_;
  std::span<const Binding> bindings_;
  ir::Graph graph_;
  Builder b_;
  Decider decider_;
  Counts counts_{b_};
  const std::function<Array(ValueId)> decide_ = [this](ValueId id) { return decider_.decide(id); };
  int nodes_ = 0;
};

}  // namespace

std::set<std::string> find_unsupported(const File& file, const Graph& graph) {
  std::set<std::string> unsupported;
  std::vector<const Function*> called;
  std::set<const Function*> seen;
  collect_unsupported(file, graph, unsupported, called);
  while (!called.empty()) {
    const Function* function = called.back();
    called.pop_back();
    if (seen.insert(function).second) collect_unsupported(file, function->body, unsupported, called);
  }
  return unsupported;
}

Lowered lower_file(const File& file, std::span<const Binding> inputs, Memo& memo) {
  refuse_unsupported(file.header.unsupported);
  if (inputs.size() != file.header.inputs.size()) {
    fail("it takes {} inputs, but {} were given", file.header.inputs.size(), inputs.size());
  }
  return Lowering(file, inputs, memo).run(file.graph, {});
}

Lowered lower_part(const File& file, const Graph& part, std::span<const Binding> inputs,
                   std::span<const Storage> storage, Memo& memo) {
  refuse_unsupported(find_unsupported(file, part));
  return Lowering(file, inputs, memo).run(part, storage);
}

const Operator& checked_operator(const Node& node) {
  std::set<std::string> unsupported;
  add_unsupported(node, unsupported);
  refuse_unsupported(unsupported);
  return *find_operator(node);
}

DType output_type(const Declaration& declared, DType found) {
  const DType dtype = dtype_for(declared.element).value_or(is_float(found) ? DType::f32 : found);
  if (dtype != found && !(is_float(dtype) && is_float(found))) {
    fail("the output '{}' is declared as {}, but its node gives {}", declared.name, name_of(dtype),
         name_of(found));
  }
  return dtype;
}

}  // namespace darter::onnx
