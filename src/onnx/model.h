#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/memo.h"
#include "darter/error.h"
#include "ir/graph.h"

namespace darter::onnx {

// An input or output as the file declares it.
struct Signature {
  std::string name;
  DType dtype = DType::f32;
  bool has_shape = false;
  Shape shape;                       // -1 where the file leaves an extent open.
  std::vector<std::string> symbols;  // The name of each open extent, or "".
};

struct Header {
  std::vector<Signature> inputs, outputs;  // Inputs that have an initializer are constants, and not listed.
  std::map<std::string, std::string> metadata;
  std::string producer, graph_name, domain, description, graph_description;
  int64_t version = 0, opset = 0;
  int64_t parameters = 0;  // Elements of the float initializers.
  // Operators that Darter lacks, each once. lower() fails on them.
  std::vector<std::string> unsupported;
};

// What a plan is made for: an input's shape, and its elements if they are at hand in host memory.
struct Binding {
  Shape shape;
  Array value;
};

struct Lowered {
  ir::Graph graph;  // Its inputs are those of the header, in order, whether or not it reads them.
  // The inputs whose elements decided a shape or an attribute. The graph holds only for those elements.
  std::vector<int> deciding_inputs;
};

// The data decides a size, a branch or a number of iterations, so one plan cannot hold the model.
class DependsOnData : public Error {
 public:
  using Error::Error;
};

struct File;

// A parsed file. Weights stay where they lie in it.
class Model {
 public:
  static Model open(const std::string& path);
  // For a model in memory, which cannot have external data. `owner` keeps the bytes alive.
  static Model parse(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  // The model that gives these tensors, without the nodes and inputs that they do not need.
  Model ending_at(const std::vector<std::string>& outputs) const;

  const Header& header() const;
  const File& file() const;
  // What the file was read from.
  std::string_view bytes() const;
  // How messages name the model.
  const std::string& subject() const;

  // Fails with one message that lists every unsupported operator and attribute, or with DependsOnData.
  Lowered lower(std::span<const Binding> inputs, Memo& memo) const;

 private:
  struct Content;
  std::shared_ptr<const Content> content_;
};

}  // namespace darter::onnx
