// Inlines functions and renames every tensor, so that any set of nodes makes a graph.
#include "onnx/script/flatten.h"

#include <algorithm>
#include <tuple>

namespace darter::onnx {
namespace {

struct Scope {
  const Scope* outer = nullptr;
  int64_t opset = 0;
  int depth = 0;
  const Node* caller = nullptr;
  const Function* function = nullptr;
  std::unordered_map<Name, Name> names;
  // Exporters repeat NonZero for each tensor that a mask selects from.
  std::map<std::pair<Name, Name>, Name> results;

  Name find(Name name) const {
    if (name.empty()) return {};
    const auto found = names.find(name);
    return found != names.end() ? found->second : outer->find(name);
  }
};

class Flattening {
 public:
  explicit Flattening(const File& file) : file_(file) {}

  std::unique_ptr<const Flat> run() {
    Graph graph = copy(file_.graph, {.opset = file_.header.opset});
    graph.initializers = std::move(constants_);
    flat_->graph = std::move(graph);
    return std::move(flat_);
  }

 private:
  Name fresh(Name name) {
    const auto slot = static_cast<Slot>(flat_->names.size());
    const Name unique = flat_->names.emplace_back(text("{}#{}", name, slot));
    flat_->slots[unique] = slot;
    return unique;
  }

  Name define(Name name, Scope& scope) { return name.empty() ? name : scope.names[name] = fresh(name); }

  Graph copy(const Graph& graph, Scope scope) {
    Graph result{.inputs = graph.inputs, .outputs = graph.outputs};
    for (Declaration& input : result.inputs) input.name = define(input.name, scope);
    add_nodes(graph, scope, result);
    for (Declaration& output : result.outputs) output.name = scope.find(output.name);
    return result;
  }

  void add_nodes(const Graph& graph, Scope& scope, Graph& result) {
    if (scope.depth > kMaxNesting)
      fail("functions and branches nest deeper than the limit of {}", kMaxNesting);
    for (Constant constant : graph.initializers) {
      constant.name = define(constant.name, scope);
      constants_.push_back(constant);
    }
    for (const Node& node : graph.nodes)
      add_node(scope.caller != nullptr ? resolved(node, *scope.caller, *scope.function) : node, scope,
               result);
  }

  void add_node(Node node, Scope& scope, Graph& result) {
    if (++nodes_ > kMaxNodes) fail("with its functions inlined it has more than {} nodes", kMaxNodes);
    for (Name& input : node.inputs) input = scope.find(input);
    if (const Function* function = file_.function_for(node))
      return inline_call(node, *function, scope, result);

    node.opset = scope.opset;
    if (node.domain.empty() && node.attributes.empty() && node.inputs.size() == 1 &&
        node.outputs.size() == 1) {
      const Name written = node.outputs[0];
      const auto [known, is_new] =
          scope.results.emplace(std::pair(node.type, node.inputs[0]), node.inputs[0]);
      if (is_new && node.type != "Identity") {
        node.outputs[0] = known->second = fresh(written);
        result.nodes.push_back(std::move(node));
      }
      scope.names[written] = known->second;
      return;
    }
    for (Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      attribute.graph = std::make_shared<Graph>(
          copy(*attribute.graph, {&scope, scope.opset, scope.depth + 1, scope.caller, scope.function}));
    }
    if (node.domain.empty() && node.type == "RoiAlign") count_samples_apart(node, result);
    for (Name& output : node.outputs) output = define(output, scope);
    result.nodes.push_back(std::move(node));
  }

  // Without a sampling ratio, the largest box decides the size of the grid. A node of its own works that out,
  // so that a plan depends on two numbers rather than on every box.
  void count_samples_apart(Node& align, Graph& result) {
    const Attribute* ratio = align.find("sampling_ratio");
    if (align.inputs.size() != 3 || (ratio != nullptr && ratio->ints != Shape{0})) return;
    Node counting = align;
    counting.domain = "darter";
    counting.type = "RoiSamples";
    counting.inputs = {align.inputs[1]};
    counting.outputs = {align.inputs.emplace_back(fresh("samples"))};
    result.nodes.push_back(std::move(counting));
  }

  void inline_call(const Node& call, const Function& function, Scope& scope, Graph& result) {
    const Graph& body = function.body;
    Scope inner{nullptr, function.opset != 0 ? function.opset : scope.opset, scope.depth + 1, &call,
                &function};
    for (size_t index = 0; index < body.inputs.size(); ++index)
      inner.names[body.inputs[index].name] = index < call.inputs.size() ? call.inputs[index] : Name();
    add_nodes(body, inner, result);
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      if (call.outputs[index].empty()) continue;
      if (index >= body.outputs.size()) fail("node '{}' has more outputs than its function", call.label);
      scope.names[call.outputs[index]] = inner.find(body.outputs[index].name);
    }
  }

  const File& file_;
  std::unique_ptr<Flat> flat_ = std::make_unique<Flat>();
  std::vector<Constant> constants_;
  int nodes_ = 0;
};

}  // namespace

std::unique_ptr<const Flat> flatten(const File& file) { return Flattening(file).run(); }

}  // namespace darter::onnx
