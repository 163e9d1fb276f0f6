#include "onnx/model.h"

#include <unordered_set>

#include "onnx/lower.h"
#include "onnx/operators.h"

namespace darter::onnx {

struct Model::Content {
  Content(Bytes content, const std::string& path);

  std::string subject;  // How messages name the model.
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

void complete(File& file) {
  Header& header = file.header;
  if (file.graph.outputs.empty()) fail("its graph has no outputs");
  drop_initialized_inputs(file.graph);
  arrange(file.graph);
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

Model::Content::Content(Bytes content, const std::string& path)
    : subject(path.empty() ? "the model" : path), bytes(std::move(content)) {
  try {
    file = read_file(bytes, path);
    complete(file);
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

const Header& Model::header() const { return content_->file.header; }

Lowered Model::lower(std::span<const Binding> inputs, Memo& memo) const {
  try {
    return lower_file(content_->file, inputs, memo);
  } catch (const Error& error) {
    fail("{}: {}", content_->subject, error.what());
  }
}

}  // namespace darter::onnx
