#include "onnx/call.h"

#include <algorithm>

namespace darter::onnx {
namespace {

// Lists of axes, extents and pads are far shorter.
constexpr int64_t kLongestKnown = 1 << 20;

template <class T>
T only(const std::vector<T>& values, Name attribute, const char* kind) {
  if (values.size() != 1) fail("the attribute {} must be {}", attribute, kind);
  return values[0];
}

Array single(Array array, size_t index) {
  if (array.size() != 1) fail("input {} must be one number, not {}", index, to_string(array.shape()));
  return array;
}

}  // namespace

ValueId Call::input(size_t index) const {
  if (!has_input(index)) fail("input {} is missing", index);
  if (inputs[index].items) fail("input {} must be a tensor, not a sequence", index);
  return inputs[index].id;
}

Values Call::all_inputs() const {
  Values values{input(0)};
  for (size_t index = 1; index < inputs.size(); ++index) values.push_back(input(index));
  return values;
}

Shape Call::shape(size_t index, int least, int most) const {
  if (rank(index) < least || rank(index) > most) {
    fail("input {} has the shape {}, but its rank must be {} {}", index, to_string(shape(index)),
         least == most         ? "exactly"
         : rank(index) < least ? "at least"
                               : "at most",
         std::clamp(rank(index), least, most));
  }
  return shape(index);
}

Array Call::known(size_t index) const {
  if (element_count(shape(index)) > kLongestKnown) {
    fail("input {} decides a shape, but has the size {}", index, to_string(shape(index)));
  }
  return decide(input(index));
}

Array Call::elements(size_t index) const {
  if (on_host) return decide(input(index));
  if (!graph.constant(input(index)) || inputs[index].count != kAbsent)
    throw DependsOnData("the data decides the size of its work");
  return graph.constant(input(index));
}

int64_t Call::known_int(size_t index) const { return single(known(index), index).ints()[0]; }

float Call::known_float(size_t index) const { return single(known(index), index).floats()[0]; }

std::optional<Shape> Call::list(Name attribute, size_t index) const {
  if (has_input(index) && has(attribute)) fail("{} is given both as an attribute and as an input", attribute);
  if (has_input(index)) return known(index).ints();
  if (has(attribute)) return integers(attribute);
  return std::nullopt;
}

int64_t Call::integer(Name attribute) const {
  if (!has(attribute)) fail("the attribute {} is missing", attribute);
  return only(node.find(attribute)->ints, attribute, "an integer");
}

float Call::number(Name attribute, float fallback) const {
  return has(attribute) ? only(node.find(attribute)->floats, attribute, "a float") : fallback;
}

Name Call::string(Name attribute, Name fallback) const {
  return has(attribute) ? only(node.find(attribute)->strings, attribute, "a string") : fallback;
}

Shape Call::integers(Name attribute, Shape fallback) const {
  const Attribute* found = node.find(attribute);
  if (found == nullptr) return fallback;
  if (!found->floats.empty() || !found->strings.empty() || found->tensor) {
    fail("the attribute {} must be a list of integers", attribute);
  }
  return found->ints.empty() ? fallback : found->ints;
}

const Graph& Call::subgraph(Name attribute) const {
  const Attribute* found = node.find(attribute);
  if (found == nullptr || !found->graph) fail("the attribute {} must be a graph", attribute);
  return *found->graph;
}

int Call::axis(int64_t fallback) const { return normal_axis(integer("axis", fallback), rank(0)); }

int normal_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} does not exist at rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes normal_axes(const Shape& axes, int rank) {
  Axes result;
  for (const int64_t written : axes) {
    const int axis = normal_axis(written, rank);
    if (std::count(result.begin(), result.end(), axis) > 0) fail("axis {} is named twice", axis);
    result.push_back(axis);
  }
  return result;
}

int64_t bounded(int64_t value, int64_t least, Name what) {
  constexpr int64_t kMost = 1 << 20;
  if (value < least || value > kMost) fail("{} holds {}, but must lie in {}..{}", what, value, least, kMost);
  return value;
}

}  // namespace darter::onnx
