// The field numbers are those of onnx.proto.
#include "quantise/editor.h"

#include <protozero/pbf_writer.hpp>

#include "base/format.h"
#include "onnx/file/wire.h"

namespace darter::quantise {
namespace {

using onnx::bytes_field;
using onnx::get_text;
using onnx::Message;
using onnx::Name;
using protozero::pbf_writer;

enum : uint8_t { kModelGraph = 7, kModelMetadata = 14 };
enum : uint8_t { kGraphNode = 1, kGraphInitializer = 5, kGraphInput = 11, kGraphValueInfo = 13 };
enum : uint8_t { kNodeInput = 1, kNodeOutput = 2, kNodeName = 3, kNodeType = 4, kNodeAttribute = 5 };
enum : uint8_t { kTensorDims = 1, kTensorType = 2, kTensorName = 8, kTensorData = 9, kTensorExternal = 13 };
enum : uint8_t { kAttributeName = 1, kAttributeInt = 3, kAttributeType = 20, kIntAttribute = 2 };

// A field whole, with its content if it is a string or a message.
struct Field {
  uint32_t kind;
  std::string_view whole, content;
};

std::vector<Field> fields_of(std::string_view bytes) {
  std::vector<Field> fields;
  Message message(bytes.data(), bytes.size());
  for (const char* start = bytes.data(); message.next(); start = message.data().data()) {
    Field& field = fields.emplace_back(Field{message.tag_and_type()});
    if (message.wire_type() == protozero::pbf_wire_type::length_delimited) {
      field.content = get_text(message);
    } else {
      message.skip();
    }
    field.whole = {start, message.data().data()};
  }
  return fields;
}

std::vector<Name> texts_of(std::string_view message, uint32_t number) {
  std::vector<Name> texts;
  for (const Field& field : fields_of(message)) {
    if (field.kind == bytes_field(number)) texts.push_back(field.content);
  }
  return texts;
}

Name text_of(std::string_view message, uint32_t number) {
  const std::vector<Name> texts = texts_of(message, number);
  return texts.empty() ? Name() : texts.front();
}

void append(std::string& message, uint32_t number, std::string_view content) {
  pbf_writer(message).add_bytes(number, content.data(), content.size());
}

std::string tensor_bytes(Name name, const Array& array, onnx::Element given = {}) {
  std::string bytes;
  pbf_writer tensor(bytes);
  for (const int64_t extent : array.shape()) tensor.add_int64(kTensorDims, extent);
  int element = 1;
  while (onnx::dtype_for(static_cast<onnx::Element>(element)) != array.dtype()) ++element;
  tensor.add_int32(kTensorType, given == onnx::Element::undefined ? element : static_cast<int>(given));
  append(bytes, kTensorName, name);
  const Array dense = array.dense();
  append(bytes, kTensorData, {reinterpret_cast<const char*>(dense.data()), dense.bytes()});
  return bytes;
}

std::string node_bytes(const std::string& type, const std::vector<std::string>& inputs, Name output,
                       const std::string& name, const std::map<std::string, int64_t>& attributes = {}) {
  std::string bytes;
  for (const std::string& input : inputs) append(bytes, kNodeInput, input);
  append(bytes, kNodeOutput, output);
  append(bytes, kNodeName, name);
  append(bytes, kNodeType, type);
  for (const auto& [key, value] : attributes) {
    std::string attribute;
    append(attribute, kAttributeName, key);
    pbf_writer(attribute).add_int64(kAttributeInt, value);
    pbf_writer(attribute).add_int32(kAttributeType, kIntAttribute);
    append(bytes, kNodeAttribute, attribute);
  }
  return bytes;
}

}  // namespace

class Editor::GraphWriter {
 public:
  GraphWriter(const Editor& editor, std::string_view graph) : editor_(editor), fields_(fields_of(graph)) {
    for (const Field& field : fields_) {
      if (field.kind == bytes_field(kGraphNode))
        nodes_.emplace(text_of(field.content, kNodeOutput), field.content);
    }
    // The file's own list has only the nodes that the outputs need, in an order in which they can run.
    const onnx::Graph& own = editor.file_.graph;
    for (const onnx::Declaration& output : own.outputs) needed_.insert(output.name);
    for (const onnx::Signature& input : editor.file_.header.inputs) needed_.insert(input.name);
    for (auto node = own.nodes.rbegin(); node != own.nodes.rend(); ++node) note_needs(*node);
  }

  std::string write() {
    for (const onnx::Node& node : editor_.file_.graph.nodes) {
      if (is_needed(node)) write_node(node);
    }
    for (const auto& [name, constant] : editor_.constants_) {
      if (needed_.contains(name))
        append(bytes_, kGraphInitializer, tensor_bytes(name, constant.first, constant.second));
    }
    for (const Field& field : fields_) {
      if (field.kind == bytes_field(kGraphInitializer)) {
        write_initializer(field);
      } else if (field.kind == bytes_field(kGraphInput) || field.kind == bytes_field(kGraphValueInfo)) {
        if (needed_.contains(text_of(field.content, 1))) bytes_ += field.whole;
      } else if (field.kind != bytes_field(kGraphNode)) {
        bytes_ += field.whole;
      }
    }
    return std::move(bytes_);
  }

 private:
  bool is_needed(const onnx::Node& node) const {
    return std::ranges::any_of(node.outputs,
                               [&](Name output) { return !output.empty() && needed_.contains(output); });
  }

  const Change& change_of(const onnx::Node& node) const {
    static const Change kNone;
    const auto found = editor_.changes_.find(&node);
    return found != editor_.changes_.end() ? found->second : kNone;
  }

  std::vector<Name> inputs_of(const onnx::Node& node) const {
    std::vector<Name> inputs = node.inputs;
    for (const auto& [index, name] : change_of(node).inputs) {
      inputs.resize(std::max(inputs.size(), index + 1));
      inputs[index] = name;
    }
    return inputs;
  }

  void need(Name tensor) {
    const auto added = editor_.added_.find(tensor);
    if (!needed_.insert(tensor).second || added == editor_.added_.end()) return;
    for (const std::string& input : added->second.inputs) need(input);
  }

  void note_needs(const onnx::Node& node) {
    if (!is_needed(node)) return;
    for (const Name input : inputs_of(node)) need(input);
    need(change_of(node).addend);
    for (const onnx::Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      onnx::Graph body = *attribute.graph;
      for (const Name captured : onnx::captured_names(body)) need(captured);
    }
  }

  void write_added(Name tensor) {
    const auto added = editor_.added_.find(tensor);
    if (added == editor_.added_.end() || !written_.insert(added->first).second) return;
    for (const std::string& input : added->second.inputs) write_added(input);
    append(bytes_, kGraphNode, added->second.bytes);
  }

  void write_node(const onnx::Node& node) {
    const Change& change = change_of(node);
    // Outputs that nothing reads have lost their names in `node`.
    const Name first = *std::ranges::find_if(node.outputs, [](Name output) { return !output.empty(); });
    auto original = nodes_.find(first);
    if (original == nodes_.end()) {
      original = std::ranges::find_if(nodes_, [&](const auto& entry) {
        return std::ranges::count(texts_of(entry.second, kNodeOutput), first) > 0;
      });
    }
    std::string bytes;
    for (const Name input : inputs_of(node)) {
      write_added(input);
      append(bytes, kNodeInput, input);
    }
    for (const Field& field : fields_of(original->second)) {
      if (field.kind == bytes_field(kNodeOutput) && !change.result.empty()) {
        append(bytes, kNodeOutput, change.result);
      } else if (field.kind != bytes_field(kNodeInput)) {
        bytes += field.whole;
      }
    }
    append(bytes_, kGraphNode, bytes);
    if (!change.result.empty())
      append(bytes_, kGraphNode, node_bytes("Add", {change.result, change.addend}, first, change.result));
  }

  void write_initializer(const Field& field) {
    const Name name = text_of(field.content, kTensorName);
    if (!needed_.contains(name)) return;
    const std::vector<onnx::Constant>& constants = editor_.file_.graph.initializers;
    const auto constant = texts_of(field.content, kTensorExternal).empty()
                              ? constants.end()
                              : std::ranges::find(constants, name, &onnx::Constant::name);
    if (constant != constants.end())
      return append(bytes_, kGraphInitializer, tensor_bytes(name, constant->array));
    bytes_ += field.whole;
  }

  const Editor& editor_;
  std::vector<Field> fields_;
  std::multimap<Name, std::string_view> nodes_;  // By first output.
  std::set<Name> needed_, written_;
  std::string bytes_;
};

Editor::Editor(std::string_view bytes, const onnx::File& file) : bytes_(bytes), file_(file) {
  for (const onnx::Constant& constant : file.graph.initializers) names_.emplace(constant.name);
  for (const onnx::Declaration& input : file.graph.inputs) names_.emplace(input.name);
  for (const onnx::Node& node : file.graph.nodes) {
    names_.emplace(node.name);
    for (const Name output : node.outputs) names_.emplace(output);
  }
}

std::string Editor::fresh_name(const std::string& stem) {
  std::string name = stem;
  for (int number = 2; !names_.insert(name).second; ++number) name = text("{}_{}", stem, number);
  return name;
}

std::string Editor::add_constant(const std::string& stem, const Array& array, onnx::Element element) {
  return constants_.emplace(fresh_name(stem), std::pair(array, element)).first->first;
}

std::string Editor::add_node(const std::string& stem, const std::string& type,
                             const std::vector<std::string>& inputs,
                             const std::map<std::string, int64_t>& attributes) {
  std::string name = fresh_name(stem);
  added_[name] = {inputs, node_bytes(type, inputs, name, name, attributes)};
  return name;
}

void Editor::set_input(const onnx::Node& node, size_t index, std::string tensor) {
  changes_[&node].inputs[index] = std::move(tensor);
}

void Editor::add_to_result(const onnx::Node& node, const std::string& addend) {
  Change& change = changes_[&node];
  change.result = fresh_name(text("{}_uncorrected", node.outputs[0]));
  change.addend = addend;
}

std::string Editor::write(const std::map<std::string, std::string>& metadata) const {
  std::string bytes;
  for (const Field& field : fields_of(bytes_)) {
    if (field.kind == bytes_field(kModelGraph)) {
      append(bytes, kModelGraph, GraphWriter(*this, field.content).write());
    } else if (field.kind != bytes_field(kModelMetadata) ||
               !metadata.contains(std::string(text_of(field.content, 1)))) {
      bytes += field.whole;
    }
  }
  for (const auto& [key, value] : metadata) {
    std::string entry;
    append(entry, 1, key);
    append(entry, 2, value);
    append(bytes, kModelMetadata, entry);
  }
  if (bytes.size() >= onnx::kMaxFileBytes)
    fail("the quantised model would exceed ONNX's limit of 2 GiB for one file");
  return bytes;
}

}  // namespace darter::quantise
