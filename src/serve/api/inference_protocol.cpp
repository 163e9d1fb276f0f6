#include "serve/api/inference_protocol.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "base/array.h"
#include "base/format.h"
#include "base/parse.h"
#include "config/settings.h"

namespace darter::serve {
namespace {

using config::Node;

constexpr size_t kHighestRank = 8;
constexpr int64_t kMostElements = int64_t{1} << 31;
// As text, each takes a dozen bytes.
constexpr int64_t kMostJsonElements = int64_t{1} << 24;

struct WireType {
  DType dtype;
  const char* name;
  double least = 0, most = 0;  // Of an integer type.
};
constexpr std::array<WireType, 9> kWireTypes{{{DType::f32, "FP32"},
                                              {DType::f16, "FP16"},
                                              {DType::bf16, "BF16"},
                                              {DType::f64, "FP64"},
                                              {DType::i8, "INT8", INT8_MIN, INT8_MAX},
                                              {DType::u8, "UINT8", 0, UINT8_MAX},
                                              {DType::i32, "INT32", INT32_MIN, INT32_MAX},
                                              {DType::i64, "INT64", -0x1p63, 0x1p63},
                                              {DType::boolean, "BOOL", 0, 1}}};

const WireType& wire_type(DType dtype) {
  for (const WireType& type : kWireTypes) {
    if (type.dtype == dtype) return type;
  }
  fail("the protocol has no type for {}", name_of(dtype));
}

Node declared_extents(const TensorInfo& tensor) {
  return Node::list_of(tensor.shape.value_or(std::vector<int64_t>{-1}));
}

Node describe(const std::vector<TensorInfo>& tensors, bool as_configuration) {
  Node list = Node::list();
  for (const TensorInfo& tensor : tensors) {
    const std::string type = wire_type(tensor.dtype).name;
    Node& item = list.items.emplace_back(Node::map({{"name", tensor.name}}));
    item.set(as_configuration ? "data_type" : "datatype", as_configuration ? "TYPE_" + type : type);
    item.set(as_configuration ? "dims" : "shape", declared_extents(tensor));
  }
  return list;
}

const Node& member_of(const Node& map, const char* key, Node::Kind kind, const char* what) {
  const Node* member = map.find(key);
  if (!member || member->kind != kind) fail("'{}' must be {}", key, what);
  return *member;
}

const Node* parameter(const Node& map, const char* key) {
  const Node* parameters = map.find("parameters");
  return parameters ? parameters->find(key) : nullptr;
}

bool switch_in(const Node& map, const char* key, bool otherwise) {
  const Node* given = parameter(map, key);
  return given ? config::truth_of(*given) : otherwise;
}

size_t index_of(const Node& tensor, const std::vector<TensorInfo>& declared, const char* kind) {
  const std::string& name = member_of(tensor, "name", Node::Kind::text, "a tensor's name").scalar;
  if (parameter(tensor, "shared_memory_region")) fail("shared memory is not supported; send the data itself");
  std::vector<std::string> names;
  for (const TensorInfo& each : declared) {
    if (each.name == name) return names.size();
    names.push_back(each.name);
  }
  fail("the model has no {} '{:.128}'; {}", kind, name, config::suggestion(name, names));
}

Shape read_shape(const Node& input, const TensorInfo& declared) {
  const Node& extents = member_of(input, "shape", Node::Kind::list, "a list of whole numbers");
  if (extents.items.size() > kHighestRank)
    fail("its shape is beyond the limit of {} dimensions", kHighestRank);
  Shape shape;
  double elements = 1;  // An empty tensor's other extents still shape what the model makes of it.
  for (const Node& extent : extents.items) {
    shape.push_back(parse_integer(extent.scalar, 0, INT64_MAX));
    elements *= static_cast<double>(std::max<int64_t>(shape.back(), 1));
  }
  const auto fits = [](int64_t given, int64_t wanted) { return wanted < 0 || given == wanted; };
  if (declared.shape &&
      !std::equal(shape.begin(), shape.end(), declared.shape->begin(), declared.shape->end(), fits))
    fail("its shape is {}, but the model takes {}", config::to_json(extents),
         config::to_json(declared_extents(declared)));
  const int64_t most = std::count(shape.begin(), shape.end(), 0) > 0 ? 1 << 20 : kMostElements;
  if (elements > static_cast<double>(most))
    throw Refusal(413,
                  text("the shape {} is beyond the limit of {} elements", config::to_json(extents), most));
  return shape;
}

Tensor from_numbers(const config::Numbers& numbers, const WireType& type, const Shape& shape) {
  if (numbers.values.size() != element_count(shape))
    fail("its data has {} elements, but its shape {}", numbers.values.size(), element_count(shape));
  if (!is_float(type.dtype)) {
    for (const double value : numbers.values) {
      if (value != std::trunc(value) || value < type.least || value > type.most)
        fail("its data holds {}, which is no {}", value, type.name);
    }
  }
  Tensor tensor(type.dtype, shape);
  if (numbers.values.empty()) return tensor;
  Array::borrow(DType::f64, shape, numbers.values.data(), nullptr).copy_to(type.dtype, tensor.data());
  if (type.dtype == DType::i64) {
    for (const auto& [place, value] : numbers.beyond_doubles)
      static_cast<int64_t*>(tensor.data())[place] = value;
  }
  return tensor;
}

// Takes its bytes, if it has any, from the front of `binary`.
Tensor read_input(const Node& input, const TensorInfo& declared, std::string_view& binary) {
  const WireType& type = wire_type(declared.dtype);
  const std::string& given = member_of(input, "datatype", Node::Kind::text, "a type such as FP32").scalar;
  if (given != type.name) fail("its datatype is {:.16}, but the model takes {}", given, type.name);
  const Shape shape = read_shape(input, declared);
  const Node* stated = parameter(input, "binary_data_size");
  if (!stated)
    return from_numbers(*member_of(input, "data", Node::Kind::numbers, "a list").numbers, type, shape);

  const size_t size = element_count(shape) * size_of(type.dtype);
  if (stated->scalar != std::to_string(size))
    fail("its binary_data_size is {:.24}, but its shape takes {} bytes", stated->scalar, size);
  if (size > binary.size()) fail("the body ends {} bytes before its data does", size - binary.size());
  const std::string_view bytes = binary.substr(0, size);
  binary.remove_prefix(size);
  if (type.dtype == DType::boolean &&
      bytes.find_first_not_of(std::string_view("\0\1", 2)) != std::string::npos)
    fail("a BOOL must be 0 or 1");
  if (reinterpret_cast<uintptr_t>(bytes.data()) % size_of(type.dtype) == 0)
    return {type.dtype, shape, const_cast<char*>(bytes.data())};
  Tensor aligned(type.dtype, shape);
  bytes.copy(static_cast<char*>(aligned.data()), size);
  return aligned;
}

std::vector<Tensor> read_inputs(const Node& root, const ModelInfo& model, std::string_view binary) {
  std::vector<Tensor> inputs(model.inputs.size());
  std::vector<bool> given(inputs.size());
  for (const Node& input : member_of(root, "inputs", Node::Kind::list, "a list of tensors").items) {
    const size_t index = index_of(input, model.inputs, "input");
    try {
      if (given[index]) fail("it is given twice");
      given[index] = true;
      inputs[index] = read_input(input, model.inputs[index], binary);
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      fail("the input '{}': {}", model.inputs[index].name, error.what());
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!given[i]) fail("the input '{}' is missing", model.inputs[i].name);
  }
  if (!binary.empty()) fail("the body has {} bytes after the last tensor", binary.size());
  return inputs;
}

template <class T>
void append_numbers(const Array& array, std::string& out) {
  const Array converted = array.to(dtype_of<T>());
  std::array<char, 32> digits{};
  for (const T value : converted.values<const T>()) {
    if constexpr (std::is_same_v<T, bool>) {
      out += value ? "true" : "false";
    } else if (!std::isfinite(static_cast<double>(value))) {
      out += "null";
    } else {
      out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
    }
    out += ',';
  }
  out.pop_back();
}

// A literal is written as it is, which spares a Node for each element.
Node data_of(const Tensor& tensor) {
  if (tensor.size() > kMostJsonElements)
    throw Refusal(413, text("an output of {} elements is beyond the limit for JSON; ask for binary data",
                            tensor.size()));
  if (tensor.size() == 0) return Node::list();
  const Array array = Array::borrow(tensor.dtype(), tensor.shape(), tensor.data(), nullptr);
  Node data("[");
  data.kind = Node::Kind::literal;
  const auto append = tensor.dtype() == DType::boolean ? append_numbers<bool>
                      : tensor.dtype() == DType::f64   ? append_numbers<double>
                      : is_float(tensor.dtype())       ? append_numbers<float>
                                                       : append_numbers<int64_t>;
  append(array, data.scalar);
  data.scalar += ']';
  return data;
}

}  // namespace

Node server_metadata() {
  return Node::map({{"name", "darter"},
                    {"version", version()},
                    {"extensions", Node::list({"binary_tensor_data", "model_configuration"})}});
}

Node model_metadata(const std::string& name, const ModelInfo& model) {
  return Node::map({{"name", name},
                    {"versions", Node::list({kModelVersion})},
                    {"platform", "onnx_onnxv1"},
                    {"inputs", describe(model.inputs, false)},
                    {"outputs", describe(model.outputs, false)}});
}

// With no max_batch_size, the dims include the batch. Ultralytics reads the metadata as a Python literal,
// which a JSON object of strings also is.
Node model_configuration(const std::string& name, const ModelInfo& model) {
  Node metadata = Node::map();
  for (const auto& [key, value] : model.metadata) metadata.set(key, value);
  return Node::map(
      {{"name", name},
       {"platform", "onnx_onnxv1"},
       {"backend", "darter"},
       {"max_batch_size", 0},
       {"input", describe(model.inputs, true)},
       {"output", describe(model.outputs, true)},
       {"parameters", Node::map({{"metadata", Node::map({{"string_value", config::to_json(metadata)}})}})}});
}

TensorRequest read_tensor_request(const Request& request, const ModelInfo& model) {
  const std::string_view body = request.body;
  size_t json_bytes = body.size();
  Node root;
  try {
    if (const std::string* length = request.header("inference-header-content-length"))
      json_bytes = parse_integer(*length, 1, std::ssize(body));
  } catch (const Error& error) {
    fail("Inference-Header-Content-Length: {}", error.what());
  }
  try {
    root = config::parse_json(body.substr(0, json_bytes), "data");
  } catch (const Error& error) {
    fail("the body: {}", error.what());
  }

  TensorRequest read{.inputs = read_inputs(root, model, body.substr(json_bytes))};
  if (const Node* id = root.find("id"); id && id->is_scalar()) read.id = id->scalar;
  const bool binary = switch_in(root, "binary_data_output", false);
  if (const Node* outputs = root.find("outputs"); outputs && outputs->kind != Node::Kind::null) {
    for (const Node& output : member_of(root, "outputs", Node::Kind::list, "a list").items) {
      if (const Node* count = parameter(output, "classification"); count && count->scalar != "0")
        fail("the classification extension is not supported; /v1/models/NAME/predict gives labels");
      const size_t index = index_of(output, model.outputs, "output");
      for (const TensorRequest::Output& earlier : read.outputs) {
        if (earlier.index == index) fail("the output '{}' is asked for twice", model.outputs[index].name);
      }
      read.outputs.push_back({index, switch_in(output, "binary_data", binary)});
    }
  }
  if (!read.outputs.empty()) return read;
  for (size_t index = 0; index < model.outputs.size(); ++index) read.outputs.push_back({index, binary});
  return read;
}

Response tensor_response(const TensorRequest& request, const std::string& name, const ModelInfo& model,
                         std::vector<Tensor> outputs) {
  Response response{200, "application/json"};
  Node body = Node::map({{"model_name", name}, {"model_version", kModelVersion}});
  if (request.id) body.set("id", *request.id);
  Node& list = body.set("outputs", Node::list());
  for (const auto [index, binary] : request.outputs) {
    const Tensor& tensor = outputs[index];
    Node& item = list.items.emplace_back(Node::map({{"name", model.outputs[index].name},
                                                    {"datatype", wire_type(tensor.dtype()).name},
                                                    {"shape", Node::list_of(tensor.shape())}}));
    if (binary) {
      item.set("parameters", Node::map({{"binary_data_size", tensor.bytes()}}));
      response.attachments.emplace_back(static_cast<const char*>(tensor.data()), tensor.bytes());
    } else {
      item.set("data", data_of(tensor));
    }
  }
  response.body = config::to_json(body);
  if (response.attachments.empty()) return response;
  response.type = "application/octet-stream";
  response.headers = {{"Inference-Header-Content-Length", std::to_string(response.body.size())}};
  response.owner = std::make_shared<std::vector<Tensor>>(std::move(outputs));
  return response;
}

}  // namespace darter::serve
