#pragma once

#include <functional>

#include "base/format.h"
#include "onnx/file/file.h"
#include "ref/builder.h"

namespace darter::onnx {

using ir::Fn;
using ir::ValueId;
using ref::Builder;
using Values = std::vector<ValueId>;
using Axes = std::vector<int>;

constexpr ValueId kAbsent = -1;

// What a name of the model stands for while it is lowered.
struct Tensor {
  ValueId id = kAbsent;
  // Of a constant that the file holds, since 4-bit and 16-bit integers have no DType to tell them by.
  Element element = Element::undefined;
  // Where the data decides an extent, the value has its planned maximum, and `count` is the i64 scalar that
  // says how much of `counted_axis` is valid.
  ValueId count = kAbsent;
  int counted_axis = -1;
  // A constant that was computed from such a tensor's shape has a count but no axis. It holds its value for a
  // count of `most`. Its values for a few other counts show how it depends on the count.
  int64_t most = 0;
  Values trials;
  ValueId actual = kAbsent;  // Its value as the run computes it.
  // The tensors of a sequence. Its `id` is then only a placeholder.
  std::shared_ptr<const std::vector<Tensor>> items;
};

using Tensors = std::vector<Tensor>;

// One node as its lowering sees it: the inputs, and the attributes with their defaults.
struct Call {
  const Node& node;
  int64_t opset;
  std::vector<Tensor> inputs;
  const ir::Graph& graph;
  // The elements of a value that has to be known while planning.
  const std::function<Array(ValueId)>& decide;
  // The node runs now, on the host, so `decide` gives any input, and the data may decide the result's size.
  bool on_host = false;

  bool has_input(size_t index) const { return index < inputs.size() && inputs[index].id != kAbsent; }
  ValueId input(size_t index) const;
  Values all_inputs() const;
  Shape shape(size_t index) const { return graph.shape(input(index)); }
  int rank(size_t index) const { return static_cast<int>(graph.shape(input(index)).size()); }
  DType dtype(size_t index) const { return graph.dtype(input(index)); }
  // Fails unless the input's rank lies in least..most.
  Shape shape(size_t index, int least, int most = kMaxRank) const;
  bool wants_output(size_t index) const {
    return index < node.outputs.size() && !node.outputs[index].empty();
  }

  // Inputs that decide a shape or act as an attribute.
  Array known(size_t index) const;
  // For an operator that only the host can run. Throws DependsOnData while a plan is being made.
  Array elements(size_t index) const;
  int64_t known_int(size_t index) const;
  float known_float(size_t index) const;
  // A list that old opsets give as an attribute and newer ones as an input.
  std::optional<Shape> list(Name attribute, size_t index) const;

  bool has(Name attribute) const { return node.find(attribute) != nullptr; }
  int64_t integer(Name attribute) const;
  int64_t integer(Name attribute, int64_t fallback) const {
    return has(attribute) ? integer(attribute) : fallback;
  }
  bool flag(Name attribute, bool fallback = false) const { return integer(attribute, fallback ? 1 : 0) != 0; }
  float number(Name attribute, float fallback) const;
  Name string(Name attribute, Name fallback) const;
  Shape integers(Name attribute, Shape fallback = {}) const;
  const Graph& subgraph(Name attribute) const;
  // The attribute "axis", counted from the front of the first input.
  int axis(int64_t fallback) const;
};

// Negative axes count from the back. These fail on an axis that is out of range or named twice.
int normal_axis(int64_t axis, int rank);
Axes normal_axes(const Shape& axes, int rank);

// For an attribute that enters the arithmetic of extents, which must not overflow.
int64_t bounded(int64_t value, int64_t least, Name what);

}  // namespace darter::onnx
