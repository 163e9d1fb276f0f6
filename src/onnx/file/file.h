// An ONNX file as plain data. Names and weights point into the file's bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "onnx/model.h"

namespace darter::onnx {

// The limits that docs/operators.md states. They bound the time and memory that a broken file can cost.
constexpr size_t kMaxFileBytes = size_t{1} << 31;  // Without external data.
constexpr int kMaxNodes = 200'000;                 // In the file, and again after functions are inlined.
constexpr int kMaxEntries = 2'000'000;             // Names, attributes and tensors.
constexpr int kMaxNesting = 32;                    // Of subgraphs and function calls.
constexpr int kMaxRank = 12;

using Name = std::string_view;

// TensorProto.DataType. Only the types that Darter reads are named.
enum class Element : int32_t {
  undefined = 0,
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  bf16 = 16,
  f8 = 17,  // With four bits of exponent and no infinity.
  u4 = 21,
  i4 = 22,
};

// Empty for the types that DType lacks.
std::optional<DType> dtype_for(Element element);
// As the specification spells it.
std::string name_of(Element element);

struct Constant {
  Name name;
  Element element = Element::undefined;
  // The 4-bit and 16-bit integers of quantised files are widened to i32, and their 8-bit floats to f32. Empty
  // for a type that Darter lacks.
  Array array;
};

struct Graph;

// A single number or string is a list of one.
struct Attribute {
  Name name;
  Name reference;  // Inside a function: the caller's attribute that gives the value.
  std::vector<int64_t> ints;
  std::vector<float> floats;
  std::vector<Name> strings;
  std::shared_ptr<const Constant> tensor;
  std::shared_ptr<Graph> graph;
};

struct Node {
  Name name, type, overload;
  Name domain;                        // Empty for ONNX's own operators.
  std::vector<Name> inputs, outputs;  // Empty names stand for omitted inputs and unused outputs.
  std::vector<Attribute> attributes;
  std::string label;  // The name, or else the type and the first output.
  int64_t opset = 0;  // Of a node that was taken out of its function.

  const Attribute* find(Name attribute) const;
};

struct Declaration {
  Name name;
  Element element = Element::undefined;
  bool is_tensor = true;  // Rather than a sequence, a map or an optional.
  Signature signature;
};

struct Graph {
  Name name, description;
  std::vector<Node> nodes;
  std::vector<Constant> initializers;
  std::vector<Declaration> inputs, outputs;
  std::vector<Declaration> inner;  // Those of its other tensors that the file describes.
};

struct Function {
  Graph body;
  std::vector<Attribute> defaults;
  int64_t opset = 0;
};

std::string function_key(Name domain, Name name, Name overload);

struct File {
  Header header;  // read_file() fills in what needs no look at the graph.
  Graph graph;
  std::map<std::string, Function> functions;

  const Function* function_for(const Node& node) const;
};

struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

// Not a mapping, since weights are read again for new shapes, and the file may have been replaced by then.
Bytes copy_of_file(const std::string& path);

// External data is looked for beside the model at `path`, which is empty for a model in memory.
File read_file(const Bytes& bytes, const std::string& path);

// Puts the nodes into an order in which they can run, and drops whatever the outputs do not need.
// Fails on a cycle, and on a name that is defined twice or never.
void arrange(Graph& graph);
// Arranges a subgraph, and gives the names that it takes from the graphs around it.
std::vector<Name> captured_names(Graph& graph);

// The node with its references to the attributes of a function's caller filled in.
Node resolved(Node node, const Node& caller, const Function& function);

}  // namespace darter::onnx
