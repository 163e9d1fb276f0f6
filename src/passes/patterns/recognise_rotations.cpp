// Rotary position embedding is x cos + turned(x) sin, where turning swaps the members of each pair of
// channels and negates one. Spelled out, that copies x in parts. Here it reads x a second time, with the
// pairs reversed, and the sign goes into the sines.
#include "passes/list.h"
#include "passes/maps.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

using ir::Fn;

// The tensor of which the value is half the channels, from `start` in steps of `step`, or -1.
ValueId whole_of(Rewriter& graph, ValueId id, int64_t start, int64_t step) {
  const Node* node = graph.made_by<ir::Slice>(View(graph, id).base());
  if (node == nullptr || View(graph, id).loops().size() > 1) return -1;
  const ir::Slice& slice = *node->as<ir::Slice>();
  Shape shape = graph.shape(node->inputs[0]);
  if (shape.back() % 2 != 0) return -1;
  shape.back() /= 2;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool last = axis + 1 == shape.size();
    if (slice.starts[axis] != (last ? start : 0) || slice.steps[axis] != (last ? step : 1)) return -1;
  }
  return slice.shape == shape ? node->inputs[0] : -1;
}

// The shape that gives the pairs an axis, if `turned` is x turned. They are neighbours, or half a row apart.
std::optional<Shape> pairs_of(Rewriter& graph, ValueId turned, ValueId x) {
  const View view(graph, turned);
  const Node* concat = view.loops().size() == 1 ? graph.made_by<ir::Concat>(view.base()) : nullptr;
  if (concat == nullptr || concat->inputs.size() != 2) return std::nullopt;
  const View first(graph, concat->inputs[0]);
  const Node* negation = first.loops().size() == 1 ? graph.producer(first.base()) : nullptr;
  const int axis = concat->as<ir::Concat>()->axis;
  const AxisSplit split = split_at(graph.shape(concat->inputs[0]), axis, axis);
  Shape shape = graph.shape(x);
  const int64_t half = shape.back() / 2, run = split.extent * split.inner;
  if (!computes(negation, Fn::neg) || (run != 1 && run != half)) return std::nullopt;
  const int64_t step = run == 1 ? 2 : 1;
  if (whole_of(graph, negation->inputs[0], run, step) != x ||
      whole_of(graph, concat->inputs[1], 0, step) != x)
    return std::nullopt;
  shape.back() = half / run;
  shape.insert(shape.end(), {2, run});
  return shape;
}

Replacement recognise(Rewriter& graph, ValueId straight, ValueId crossed) {
  const Node* by_cosines = graph.made_only_for_reader<ir::Map>(straight);
  const Node* by_sines = graph.made_only_for_reader<ir::Map>(crossed);
  if (!computes(by_cosines, Fn::mul) || !computes(by_sines, Fn::mul)) return std::nullopt;
  const ValueId x = by_cosines->inputs[0];
  const Shape shape = graph.shape(x);
  if (shape.empty() || graph.shape(straight) != shape || graph.shape(crossed) != shape ||
      graph.shape(by_sines->inputs[0]) != shape) {
    return std::nullopt;
  }
  const std::optional<Shape> pairs = pairs_of(graph, by_sines->inputs[0], x);
  if (!pairs) return std::nullopt;
  const ValueId cosines = by_cosines->inputs[1], sines = by_sines->inputs[1];
  const std::optional<Shape> of_cosines = operand_shape(graph.shape(cosines), shape, *pairs);
  const std::optional<Shape> of_sines = operand_shape(graph.shape(sines), shape, *pairs);
  if (!of_cosines || !of_sines) return std::nullopt;

  const ValueId signs = graph.constant(Array::of<float>({2, 1}, {-1, 1}));
  const ValueId paired = graph.reshape(x, *pairs);
  const ValueId reversed = graph.slice(paired, static_cast<int>(shape.size()), 1, 2, -1);
  const ValueId first = graph.map(Fn::mul, {paired, graph.reshape(cosines, *of_cosines)});
  const ValueId second =
      graph.map(Fn::mul, {reversed, graph.map(Fn::mul, {graph.reshape(sines, *of_sines), signs})});
  return graph.reshape(graph.map(Fn::add, {first, second}), shape);
}

}  // namespace

void recognise_rotations(Rewriter& graph) {
  graph.apply([](Rewriter& rewriter, const Node& node) -> Replacement {
    if (!computes(&node, Fn::add)) return std::nullopt;
    const Replacement found = recognise(rewriter, node.inputs[0], node.inputs[1]);
    return found ? found : recognise(rewriter, node.inputs[1], node.inputs[0]);
  });
}

}  // namespace darter::passes
