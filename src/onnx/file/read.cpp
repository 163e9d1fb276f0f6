// ModelProto and its parts. The field numbers are those of onnx.proto.
#include "base/format.h"
#include "onnx/file/file.h"
#include "onnx/file/tensor_reader.h"

namespace darter::onnx {
namespace {

constexpr size_t kMaxAttributes = 256;

Name domain_of(Name written) { return written == "ai.onnx" ? Name() : written; }

// An OperatorSetIdProto. Only ONNX's own domain has versions that matter.
void read_opset(Message message, int64_t& opset) {
  Name domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): domain = domain_of(get_text(message)); break;
      case varint_field(2): version = message.get_int64(); break;
      default: message.skip();
    }
  }
  if (domain.empty()) opset = std::max(opset, version);
}

void read_dimension(Message message, Signature& signature) {
  int64_t extent = -1;
  Name symbol;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint_field(1): extent = std::max<int64_t>(message.get_int64(), -1); break;
      case bytes_field(2): symbol = get_text(message); break;
      default: message.skip();
    }
  }
  if (signature.shape.size() == kMaxRank)
    fail("an input or output has a rank above the limit of {}", kMaxRank);
  signature.shape.push_back(extent);
  signature.symbols.emplace_back(symbol);
}

void read_tensor_type(Message message, Declaration& declaration) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint_field(1): declaration.element = Element{message.get_int32()}; break;
      case bytes_field(2):
        declaration.signature.has_shape = true;
        for (Message shape = message.get_message();
             shape.next(1, protozero::pbf_wire_type::length_delimited);) {
          read_dimension(shape.get_message(), declaration.signature);
        }
        break;
      default: message.skip();
    }
  }
}

// A ValueInfoProto.
Declaration read_declaration(Message message) {
  Declaration declaration;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): declaration.name = get_text(message); break;
      case bytes_field(2): {
        Message type = message.get_message();
        declaration.is_tensor = type.next(1, protozero::pbf_wire_type::length_delimited);
        if (declaration.is_tensor) read_tensor_type(type.get_message(), declaration);
        break;
      }
      default: message.skip();
    }
  }
  declaration.signature.name = declaration.name;
  declaration.signature.dtype = dtype_for(declaration.element).value_or(DType::f32);
  return declaration;
}

class Reader {
 public:
  Reader(const Bytes& bytes, const std::string& path) : tensors_(bytes.owner, path) {}

  File read_model(Message message) {
    File file;
    Header& header = file.header;
    bool has_graph = false;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case bytes_field(2): header.producer = get_text(message); break;
        case bytes_field(4): header.domain = get_text(message); break;
        case varint_field(5): header.version = message.get_int64(); break;
        case bytes_field(6): header.description = get_text(message); break;
        case bytes_field(7):
          file.graph = read_graph(message.get_message(), 0);
          has_graph = true;
          break;
        case bytes_field(8): read_opset(message.get_message(), header.opset); break;
        case bytes_field(14): header.metadata.insert(read_entry(message.get_message())); break;
        case bytes_field(25): read_function(message.get_message(), file); break;
        default: message.skip();
      }
    }
    if (!has_graph) fail("it holds no graph, so it is cut short or not an ONNX model");
    header.graph_name = file.graph.name;
    header.graph_description = file.graph.description;
    return file;
  }

 private:
  bool next(Message& message) {
    if (++entries_ > kMaxEntries) fail("it has more than the limit of {} entries", kMaxEntries);
    return message.next();
  }

  Graph read_graph(Message message, int depth) {
    if (depth > kMaxNesting) fail("its subgraphs nest deeper than the limit of {}", kMaxNesting);
    Graph graph;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case bytes_field(1): graph.nodes.push_back(read_node(message.get_message(), depth)); break;
        case bytes_field(2): graph.name = get_text(message); break;
        case bytes_field(5): graph.initializers.push_back(tensors_.read(message.get_message())); break;
        case bytes_field(10): graph.description = get_text(message); break;
        case bytes_field(11): graph.inputs.push_back(read_declaration(message.get_message())); break;
        case bytes_field(12): graph.outputs.push_back(read_declaration(message.get_message())); break;
        case bytes_field(13):
          if (depth == 0) {
            graph.inner.push_back(read_declaration(message.get_message()));
          } else {
            message.skip();
          }
          break;
        case bytes_field(15): fail("it has sparse initializers, which are not supported; make them dense");
        default: message.skip();
      }
    }
    return graph;
  }

  void read_function(Message message, File& file) {
    Function function;
    Name name, domain, overload;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case bytes_field(1): name = get_text(message); break;
        case bytes_field(4): function.body.inputs.push_back({get_text(message)}); break;
        case bytes_field(5): function.body.outputs.push_back({get_text(message)}); break;
        case bytes_field(7): function.body.nodes.push_back(read_node(message.get_message(), 1)); break;
        case bytes_field(9): read_opset(message.get_message(), function.opset); break;
        case bytes_field(10): domain = domain_of(get_text(message)); break;
        case bytes_field(11): add_attribute(message.get_message(), 1, function.defaults); break;
        case bytes_field(13): overload = get_text(message); break;
        default: message.skip();
      }
    }
    file.functions[function_key(domain, name, overload)] = std::move(function);
  }

  Node read_node(Message message, int depth) {
    if (++nodes_ > kMaxNodes) fail("it has more than the limit of {} nodes", kMaxNodes);
    Node node;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case bytes_field(1): node.inputs.push_back(get_text(message)); break;
        case bytes_field(2): node.outputs.push_back(get_text(message)); break;
        case bytes_field(3): node.name = get_text(message); break;
        case bytes_field(4): node.type = get_text(message); break;
        case bytes_field(5): add_attribute(message.get_message(), depth, node.attributes); break;
        case bytes_field(7): node.domain = domain_of(get_text(message)); break;
        case bytes_field(8): node.overload = get_text(message); break;
        default: message.skip();
      }
    }
    if (node.type.empty()) fail("a node has no operator");
    node.label = node.name;
    for (const Name output : node.outputs) {
      if (node.label.empty() && !output.empty()) node.label = text("{} {}", node.type, output);
    }
    return node;
  }

  void add_attribute(Message message, int depth, std::vector<Attribute>& attributes) {
    if (attributes.size() == kMaxAttributes) fail("a node has more than {} attributes", kMaxAttributes);
    enum Type { kFloat = 1, kInt, kString };
    Attribute attribute;
    int type = 0;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case bytes_field(1): attribute.name = get_text(message); break;
        case float_field(2):
        case float_field(7): attribute.floats.push_back(message.get_float()); break;
        case bytes_field(7):
          for (const float value : message.get_packed_float()) attribute.floats.push_back(value);
          break;
        case varint_field(3):
        case varint_field(8):
        case bytes_field(8): append_ints(message, attribute.ints); break;
        case bytes_field(4):
        case bytes_field(9): attribute.strings.push_back(get_text(message)); break;
        case bytes_field(5):
          attribute.tensor = std::make_shared<Constant>(tensors_.read(message.get_message()));
          break;
        case bytes_field(6):
          attribute.graph = std::make_shared<Graph>(read_graph(message.get_message(), depth + 1));
          break;
        case varint_field(20): type = message.get_int32(); break;
        case bytes_field(21): attribute.reference = get_text(message); break;
        default: message.skip();
      }
    }
    // Writers that follow proto3 leave out a value of zero.
    if (!attribute.reference.empty()) type = 0;
    if (type == kFloat) attribute.floats.resize(1);
    if (type == kInt) attribute.ints.resize(1);
    if (type == kString) attribute.strings.resize(1);
    attributes.push_back(std::move(attribute));
  }

  TensorReader tensors_;
  int entries_ = 0, nodes_ = 0;
};

// The files that people bring by mistake. No ModelProto starts like one of them.
void refuse_lookalikes(std::string_view bytes) {
  if (bytes.empty()) fail("it is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    fail("it is a Git LFS pointer, not the model; fetch the model with `git lfs pull`");
  }
  const size_t visible = bytes.substr(0, 256).find_first_not_of("\xEF\xBB\xBF \t\r\n");
  if (visible != bytes.npos && bytes[visible] == '<') {
    fail("it is a saved web page (HTML), not the model; download the raw file");
  }
  if (bytes.starts_with("PK\3\4")) {
    fail("it is a PyTorch checkpoint or another zip archive, not ONNX; export it with torch.onnx.export");
  }
  if (bytes.starts_with("\x80\x02") || bytes.starts_with("\x80\x04") || bytes.starts_with("\x80\x05")) {
    fail("it is a PyTorch checkpoint or another pickle, not ONNX; export it with torch.onnx.export");
  }
  if (bytes.size() > 10 && bytes.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6)) {
    fail("it is a safetensors file, which holds weights but no graph; export the model to ONNX");
  }
}

}  // namespace

File read_file(const Bytes& bytes, const std::string& path) {
  refuse_lookalikes(bytes.view);
  if (bytes.view.size() > kMaxFileBytes) fail("it is larger than ONNX's limit of 2 GiB; use external data");
  try {
    return Reader(bytes, path).read_model(Message(bytes.view.data(), bytes.view.size()));
  } catch (const protozero::end_of_buffer_exception&) {
    fail("it ends in the middle of a field after {} bytes, so it is cut short or not an ONNX model",
         bytes.view.size());
  } catch (const protozero::exception& error) {
    fail("it is damaged or not an ONNX model ({})", error.what());
  }
}

}  // namespace darter::onnx
