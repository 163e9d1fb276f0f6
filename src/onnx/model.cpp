#include "onnx/model.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/lower.h"
#include "onnx/operators.h"

namespace darter::onnx {

struct Model::Content {
  Content(Bytes content, const std::string& path, const std::vector<std::string>& outputs = {});

  std::string path, subject;
  Bytes bytes;
  File file;
};

namespace {

// Some exporters write every weight as a Constant node.
int64_t count_parameters(const Graph& graph) {
  int64_t count = 0;
  const auto add = [&](const Array& array) { count += array && is_float(array.dtype()) ? array.size() : 0; };
  for (const Constant& constant : graph.initializers) add(constant.array);
  for (const Node& node : graph.nodes) {
    const Attribute* value = node.type == "Constant" ? node.find("value") : nullptr;
    if (value != nullptr && value->tensor && !value->tensor->array.shape().empty()) add(value->tensor->array);
  }
  return count;
}

void drop_initialized_inputs(Graph& graph) {
  std::unordered_set<Name> constants;
  for (const Constant& constant : graph.initializers) constants.insert(constant.name);
  std::erase_if(graph.inputs, [&](const Declaration& input) { return constants.contains(input.name); });
}

std::vector<Signature> signatures(const std::vector<Declaration>& declarations, const char* role,
                                  std::set<std::string>& unsupported) {
  std::vector<Signature> result;
  for (const Declaration& declaration : declarations) {
    const Element element = declaration.element;
    if (!declaration.is_tensor) {
      unsupported.insert(text("{} that are not tensors", role));
    } else if (element == Element::f64 || (element != Element::undefined && !dtype_for(element))) {
      unsupported.insert(text("{} of {}", role, name_of(element)));
    }
    result.push_back(declaration.signature);
  }
  return result;
}

void replace_outputs(Graph& graph, const std::vector<std::string>& names) {
  std::unordered_set<Name> defined;
  for (const Declaration& input : graph.inputs) defined.insert(input.name);
  for (const Constant& constant : graph.initializers) defined.insert(constant.name);
  for (const Node& node : graph.nodes) defined.insert(node.outputs.begin(), node.outputs.end());

  std::vector<Declaration> outputs;
  for (const std::string& name : names) {
    const auto found = defined.find(name);
    if (name.empty() || found == defined.end()) {
      for (const Node& node : graph.nodes) {
        if (node.label == name && !node.outputs.empty())
          fail("'{}' is a node, not a tensor; its output is '{}'", name, node.outputs[0]);
      }
      fail("it has no tensor '{}' to give as an output", name);
    }
    Declaration& output = outputs.emplace_back(Declaration{.name = *found, .signature = {name}});
    for (const auto* declarations : {&graph.inner, &graph.inputs, &graph.outputs}) {
      for (const Declaration& declared : *declarations) {
        // Only the model's own outputs promise 16 bits, and no plan computes doubles.
        const bool widened = declarations != &graph.outputs && is_float(declared.signature.dtype);
        if (declared.name != name) continue;
        output = declared;
        if (widened) output.element = Element::f32, output.signature.dtype = DType::f32;
      }
    }
  }
  graph.outputs = std::move(outputs);
}

void drop_unread_inputs(Graph& graph) {
  Graph without = graph;
  without.inputs.clear();
  const std::vector<Name> read = captured_names(without);
  std::erase_if(graph.inputs, [&](const Declaration& input) {
    return std::find(read.begin(), read.end(), input.name) == read.end();
  });
}

void complete(File& file, const std::vector<std::string>& outputs) {
  Header& header = file.header;
  if (!outputs.empty()) replace_outputs(file.graph, outputs);
  if (file.graph.outputs.empty()) fail("its graph has no outputs");
  drop_initialized_inputs(file.graph);
  arrange(file.graph);
  if (!outputs.empty()) drop_unread_inputs(file.graph);
  for (auto& entry : file.functions) arrange(entry.second.body);
  header.parameters = count_parameters(file.graph);

  std::set<std::string> unsupported = find_unsupported(file, file.graph);
  header.inputs = signatures(file.graph.inputs, "inputs", unsupported);
  header.outputs = signatures(file.graph.outputs, "outputs", unsupported);
  if (header.opset == 0 && unsupported.empty()) fail("it names no opset, so it is probably cut short");
  if (header.opset != 0 && (header.opset < kFirstOpset || header.opset > kLastOpset)) {
    unsupported.insert(
        text("opset {} (convert the model to one of {} to {})", header.opset, kFirstOpset, kLastOpset));
  }
  header.unsupported.assign(unsupported.begin(), unsupported.end());
}

}  // namespace

Model::Content::Content(Bytes content, const std::string& path, const std::vector<std::string>& outputs)
    : path(path), subject(path.empty() ? "the model" : path), bytes(std::move(content)) {
  try {
    file = read_file(bytes, path);
    complete(file, outputs);
  } catch (const Error& error) {
    fail("{}: {}", subject, error.what());
  }
}

Model Model::open(const std::string& path) {
  Model model;
  model.content_ = std::make_shared<Content>(copy_of_file(path), path);
  return model;
}

Model Model::parse(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  Model model;
  const std::string_view view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  model.content_ = std::make_shared<Content>(Bytes{view, std::move(owner)}, "");
  return model;
}

Model Model::ending_at(const std::vector<std::string>& outputs) const {
  Model model = *this;
  if (!outputs.empty()) model.content_ = std::make_shared<Content>(content_->bytes, content_->path, outputs);
  return model;
}

const Header& Model::header() const { return content_->file.header; }
const File& Model::file() const { return content_->file; }
std::string_view Model::bytes() const { return content_->bytes.view; }
const std::string& Model::subject() const { return content_->subject; }

Lowered Model::lower(std::span<const Binding> inputs, Memo& memo) const {
  try {
    return lower_file(content_->file, inputs, memo);
  } catch (const DependsOnData& error) {
    throw DependsOnData(text(
        "{}: {}. So the model runs in several parts, and this needs a single plan; --output NAME ends it "
        "before that node",
        content_->subject, error.what()));
  } catch (const Error& error) {
    fail("{}: {}", content_->subject, error.what());
  }
}

}  // namespace darter::onnx
