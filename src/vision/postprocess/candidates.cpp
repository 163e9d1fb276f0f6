#include "vision/postprocess/candidates.h"

#include <algorithm>

namespace darter::vision {
namespace {

using ir::Fn;
using ir::ValueId;

ValueId corners(ref::Builder& builder, ValueId centres, ValueId sizes) {
  const ValueId half = builder.map(Fn::mul, {sizes, builder.scalar(0.5)});
  return builder.concat({builder.map(Fn::sub, {centres, half}), builder.map(Fn::add, {centres, half})}, 2);
}

// From a centre and a size, each from 0 to 1.
ValueId corners_of_shares(ref::Builder& builder, ValueId boxes, Size input) {
  const ValueId extents =
      builder.constant(Array::of({2}, std::vector{input.width, input.height}).to(DType::f32));
  return corners(builder, builder.map(Fn::mul, {builder.slice(boxes, 2, 0, 2), extents}),
                 builder.map(Fn::mul, {builder.slice(boxes, 2, 2, 2), extents}));
}

// From an offset within a cell and the logarithm of a size, both in strides.
ValueId corners_of_cells(ref::Builder& builder, ValueId boxes, Size input, const std::vector<int>& strides) {
  std::vector<int32_t> origins, steps;
  for (const int stride : strides) {
    for (int y = 0; y < input.height; y += stride) {
      for (int x = 0; x < input.width; x += stride) {
        origins.insert(origins.end(), {x, y});
        steps.push_back(stride);
      }
    }
  }
  const auto cells = static_cast<int64_t>(steps.size());
  const ValueId origin = builder.constant(Array::of({cells, 2}, origins).to(DType::f32));
  const ValueId step = builder.constant(Array::of({cells, 1}, steps).to(DType::f32));
  const ValueId offsets = builder.map(Fn::mul, {builder.slice(boxes, 2, 0, 2), step});
  const ValueId sizes = builder.map(Fn::mul, {builder.map(Fn::exp, {builder.slice(boxes, 2, 2, 2)}), step});
  return corners(builder, builder.map(Fn::add, {offsets, origin}), sizes);
}

// A copy, since adding a node moves the others. It has no operands if no node makes the value.
ir::Node maker_of(const ref::Builder& builder, ValueId id) {
  const std::vector<ir::Node>& nodes = builder.graph().nodes;
  const auto found = std::ranges::find_if(nodes, [&](const ir::Node& node) { return node.outputs[0] == id; });
  return found != nodes.end() ? *found : ir::Node{};
}

// A slice of the table. Where the model joins its table from parts, it comes from one of those, so that the
// table need never be written.
ValueId cut(ref::Builder& builder, ValueId table, int axis, int64_t first, int64_t count) {
  const ir::Node maker = maker_of(builder, table);
  if (const auto* concat = maker.as<ir::Concat>(); concat != nullptr && concat->axis == axis) {
    int64_t start = first;
    for (const ValueId part : maker.inputs) {
      const int64_t extent = builder.shape(part)[axis];
      if (start >= 0 && start + count <= extent) return builder.slice(part, axis, start, count);
      start -= extent;
    }
  }
  return builder.slice(table, axis, first, count);
}

// The classes lie along `axis`, where they are reduced without being moved first. A sigmoid keeps their
// order, so only the best needs one.
void take_best_class(ref::Builder& builder, ValueId scores, int axis, Candidates& found) {
  const ir::Node maker = maker_of(builder, scores);
  const auto* map = maker.as<ir::Map>();
  const bool squashes = map != nullptr && map->links.size() == 1 && map->links[0].fn == Fn::sigmoid;
  if (squashes) scores = maker.inputs[0];
  found.scores = as_column(builder, builder.add(ir::Reduce{ir::Reduce::Kind::max, axis, axis}, {scores}));
  if (squashes) found.scores = builder.add(maker.op, {found.scores});
  found.ids = as_column(builder, builder.add(ir::Reduce{ir::Reduce::Kind::arg_max, axis, axis}, {scores}));
}

Candidates table_candidates(ref::Builder& builder, const Head& head, Size input) {
  const ValueId table = builder.graph().outputs[head.table].value;
  const int axis = head.transposed ? 1 : 2;
  const auto columns = [&](int64_t first, int64_t count) {
    const ValueId part = cut(builder, table, axis, first, count);
    return head.transposed ? builder.transpose(part, {0, 2, 1}) : part;
  };
  Candidates found;
  switch (head.layout) {
    case Layout::yolov10: found.boxes = columns(0, 4); break;
    case Layout::yolox: found.boxes = corners_of_cells(builder, columns(0, 4), input, head.strides); break;
    case Layout::rtdetr: found.boxes = corners_of_shares(builder, columns(0, 4), input); break;
    default: found.boxes = corners(builder, columns(0, 2), columns(2, 2));
  }
  if (head.task == TaskKind::obb) found.boxes = columns(0, 4);
  if (head.has_ids) {
    found.scores = columns(4, 1);
    found.ids = columns(5, 1);
  } else {
    const bool objectness = head.layout == Layout::yolov5 || head.layout == Layout::yolox;
    take_best_class(builder, cut(builder, table, axis, objectness ? 5 : 4, head.classes), axis, found);
    if (objectness) found.scores = builder.map(Fn::mul, {found.scores, columns(4, 1)});
  }
  if (head.task != TaskKind::detect)
    found.extras = columns(builder.shape(table)[axis] - head.extras, head.extras);
  return found;
}

Candidates split_candidates(ref::Builder& builder, const Head& head, Size input) {
  const ValueId boxes = builder.graph().outputs[head.boxes].value;
  const ValueId scores = builder.graph().outputs[head.scores].value;
  if (head.layout == Layout::deim) {
    return {boxes, as_column(builder, scores), as_column(builder, builder.graph().outputs[head.ids].value)};
  }
  Candidates found{.boxes = corners_of_shares(builder, boxes, input)};
  if (head.layout == Layout::detr) {
    take_best_class(builder, builder.slice(builder.add(ir::Softmax{.axis = 2}, {scores}), 2, 0, head.classes),
                    2, found);
    return found;
  }
  // The best pairs of a query and a class, so a query may be found twice.
  const std::vector<ValueId> best =
      builder.add_all(ir::TopK{.k = builder.shape(scores)[1]}, {as_row(builder, scores)});
  const ValueId classes = builder.scalar(static_cast<double>(head.classes), DType::i64);
  found.boxes = builder.add(ir::Gather{}, {found.boxes, builder.map(Fn::div, {best[1], classes})});
  found.scores = as_column(builder, builder.map(Fn::sigmoid, {best[0]}));
  found.ids = as_column(builder, builder.map(Fn::mod, {best[1], classes}));
  return found;
}

// The face detectors have separate outputs for each stride, with one or two candidates in each cell.
Candidates face_candidates(ref::Builder& builder, const Head& head, Size input) {
  const int64_t batch = builder.shape(builder.graph().inputs[0].value)[0];
  std::vector<ValueId> boxes, scores, points;
  for (size_t level = 0; level < head.strides.size(); ++level) {
    const auto output = [&](int index, int64_t columns) {
      const ValueId value = builder.graph().outputs[index].value;
      return builder.reshape(value, {batch, element_count(builder.shape(value)) / batch / columns, columns});
    };
    const Head::Level& outputs = head.levels[level];
    const ValueId score = output(outputs.scores, 1), box = output(outputs.boxes, 4);
    const int stride = head.strides[level], columns = ceil_div(input.width, stride);
    const int64_t count = builder.shape(score)[1];
    const int64_t per_cell = std::max<int64_t>(count / columns / ceil_div(input.height, stride), 1);
    // From pairs of an x and a y in strides, counted from the cell's corner.
    const auto in_pixels = [&](ValueId offsets) {
      const int64_t pairs = builder.shape(offsets)[2] / 2;
      std::vector<int64_t> origins;
      for (int64_t i = 0; i < count * pairs; ++i)
        origins.insert(origins.end(), {i / pairs / per_cell % columns, i / pairs / per_cell / columns});
      const ValueId origin = builder.constant(Array::of({count, 2 * pairs}, origins).to(DType::f32));
      return builder.map(Fn::mul, {builder.map(Fn::add, {offsets, origin}), builder.scalar(stride)});
    };
    if (head.layout == Layout::yunet) {
      boxes.push_back(corners_of_cells(builder, box, input, {stride}));
      scores.push_back(builder.map(Fn::sqrt, {builder.map(Fn::mul, {score, output(outputs.objectness, 1)})}));
    } else {
      // The distances to the four edges.
      const ValueId signs = builder.constant(Array::of({4}, std::vector{-1.0F, -1.0F, 1.0F, 1.0F}));
      boxes.push_back(in_pixels(builder.map(Fn::mul, {box, signs})));
      scores.push_back(builder.cast(score, DType::f32));
    }
    if (head.extras > 0) points.push_back(in_pixels(output(outputs.landmarks, head.extras)));
  }
  Candidates found{builder.concat(boxes, 1), builder.concat(scores, 1)};
  found.ids = builder.constant(Array::full(DType::i32, builder.shape(found.scores), 0));
  if (head.extras > 0) found.extras = builder.concat(points, 1);
  return found;
}

}  // namespace

Candidates candidates_of(ref::Builder& builder, const Head& head, Size input) {
  if (!head.levels.empty()) return face_candidates(builder, head, input);
  return head.table >= 0 ? table_candidates(builder, head, input) : split_candidates(builder, head, input);
}

ValueId as_column(ref::Builder& builder, ValueId x) {
  const Shape shape = builder.shape(x);
  return builder.reshape(x, {shape[0], element_count(shape) / shape[0], 1});
}

ValueId as_row(ref::Builder& builder, ValueId x) {
  const Shape shape = builder.shape(x);
  return builder.reshape(x, {shape[0], element_count(shape) / shape[0]});
}

}  // namespace darter::vision
