#pragma once

#include <string>
#include <vector>

#include "base/array.h"
#include "ir/ops.h"

namespace darter::ir {

using ValueId = int;

struct Type {
  DType dtype = DType::f32;
  Shape shape;
  bool operator==(const Type&) const = default;
};

// Float values are f32 until the precision pass narrows them, except for constants and the graph's own inputs
// and outputs. So a primitive takes and gives any mixture of float types.
struct Value {
  Type type;
  std::string name;  // The model's name for it, where it has one.
  Array constant;    // Empty unless the value is known when the plan is made.
};

struct Node {
  Op op;
  std::vector<ValueId> inputs, outputs;
  std::vector<std::string> origins;      // The model's nodes that this one stands for, the main one first.
  Precision precision = Precision::f32;  // Of the products in Conv, MatMul and Attention.

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  bool is_conv_in_8_bits() const { return as<Conv>() != nullptr && as<Conv>()->integer.has_value(); }
};

struct Port {
  std::string name;
  ValueId value = -1;
  // An output whose size depends on the data is planned at its largest. Then the i64 scalar in output
  // `count_output` says how much of `counted_axis` is valid. Such scalars come last and have no name.
  int counted_axis = -1, count_output = -1;
};

// Static shapes, single assignment, and nodes in an order in which they can run.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Port> inputs, outputs;
  std::vector<std::string> near_misses;  // Fusions that almost matched, each with the reason why not.

  const Shape& shape(ValueId id) const { return values[id].type.shape; }
  DType dtype(ValueId id) const { return values[id].type.dtype; }
  const Array& constant(ValueId id) const { return values[id].constant; }

  ValueId add_value(Type type, std::string name = {});
  ValueId add_input(Type type, const std::string& name);
  ValueId add_constant(Array array, std::string name = {});
  // Appends a node and the values that its shape rule gives. The reference lasts until the next node is
  // added.
  Node& add_node(Op op, std::vector<ValueId> inputs, std::vector<std::string> origins = {});
};

// The shape rule: the types of the outputs. Fails, naming the shapes, when the inputs do not suit the op.
std::vector<Type> infer(const Op& op, std::span<const Type> inputs);

// Fails when a value is read before it is written, or has a shape that its node's rule does not give.
void verify(const Graph& graph);

// One line a node, for tests and debugging.
std::string to_string(const Graph& graph);

// A Conv's sizes: [n, h, w, c] to [n, p, q, k]. A pointwise one is a single row of pixels.
struct ConvSizes {
  int64_t n, h, w, c, p, q, k;
};
ConvSizes conv_sizes(const Graph& graph, const Node& node);

}  // namespace darter::ir
