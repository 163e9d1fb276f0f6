#include "vision/postprocess/head.h"

#include <algorithm>

#include "base/format.h"

namespace darter::vision {
namespace {

constexpr int64_t kAnchors = 3;              // Of YOLOv5, in each cell.
constexpr int64_t kUsualQueries = 300;       // Of the detectors that need no NMS.
constexpr int64_t kCocoKeypointValues = 51;  // 17 times x, y and score.

std::optional<Layout> layout_named(const std::string& name) {
  if (name.empty()) return std::nullopt;
  std::string names;
  for (size_t i = 0; i < std::size(kLayoutNames); ++i) {
    if (name == kLayoutNames[i]) return static_cast<Layout>(i);
    names += text("{}{}", i > 0 ? ", " : "", kLayoutNames[i]);
  }
  fail("--layout is \"{}\", but must be one of {}", name, names);
}

// The strides of the feature pyramid whose cells number `candidates`, if there is one.
std::vector<int> strides_with(int64_t candidates, Size input, int64_t per_cell = 1) {
  const std::vector<int> pyramids[] = {{8, 16, 32}, {8, 16, 32, 64}, {4, 8, 16, 32}, {16, 32}};
  for (const std::vector<int>& strides : pyramids) {
    int64_t cells = 0;
    for (const int stride : strides)
      cells += int64_t{ceil_div(input.width, stride)} * ceil_div(input.height, stride);
    if (cells * per_cell == candidates) return strides;
  }
  return {};
}

// The first output of the rank whose shape passes the test, or -1.
template <class Test>
int find_output(const ir::Graph& graph, size_t rank, Test test) {
  for (int i = 0; i < graph.outputs.size(); ++i) {
    const ir::Port& port = graph.outputs[i];
    const ir::Type& type = graph.values[port.value].type;
    if (type.shape.size() == rank && port.counted_axis < 0 && element_count(type.shape) > 0 && test(type))
      return i;
  }
  return -1;
}

const Shape& shape_of(const ir::Graph& graph, int output) { return graph.shape(graph.outputs[output].value); }

// DETR and its descendants give their boxes apart.
std::optional<Head> find_split_head(const Evidence& evidence, std::optional<Layout> asked) {
  const ir::Graph& graph = evidence.graph;
  Head head;
  head.boxes = std::max(output_named(graph, "pred_boxes"), output_named(graph, "boxes"));
  const auto is_boxes = [](const ir::Type& type) { return type.shape.size() == 3 && type.shape[2] == 4; };
  if (head.boxes < 0 && asked) head.boxes = find_output(graph, 3, is_boxes);
  if (head.boxes < 0 || !is_boxes(graph.values[graph.outputs[head.boxes].value].type)) return std::nullopt;
  const Shape& boxes = shape_of(graph, head.boxes);
  const Shape rows{boxes[0], boxes[1]};

  if (!asked || asked == Layout::deim) {
    const auto column = [&](const char* name, bool floating) {
      const int named = output_named(graph, name);
      if (named >= 0 && shape_of(graph, named) == rows) return named;
      return find_output(graph, 2, [&](const ir::Type& type) {
        return type.shape == rows && is_float(type.dtype) == floating;
      });
    };
    head.scores = column("scores", true);
    head.ids = column("labels", false);
    head.layout = Layout::deim;
    head.has_ids = head.scores >= 0 && head.ids >= 0;
    if (head.has_ids) return head;
    if (asked) return std::nullopt;
  }

  head.scores = std::max(output_named(graph, "logits"), output_named(graph, "pred_logits"));
  if (head.scores < 0 && asked) {
    head.scores = find_output(graph, 3, [&](const ir::Type& type) { return &type.shape != &boxes; });
  }
  if (head.scores < 0) return std::nullopt;
  const Shape& logits = shape_of(graph, head.scores);
  if (logits.size() != 3 || logits[1] != boxes[1]) return std::nullopt;
  // Only a softmax has a class for "nothing", which a config leaves out. A label file may or may not.
  const int64_t stated = evidence.config.classes;
  head.layout = asked.value_or(stated == logits[2] || logits[2] == 1 ? Layout::detr_sigmoid : Layout::detr);
  head.classes = logits[2] - (head.layout == Layout::detr ? 1 : 0);
  if (!asked && head.layout == Layout::detr && stated != head.classes) {
    head.guess =
        "taking the logits for DETR's, with a softmax and a last class for nothing; "
        "for RT-DETR's or Deformable DETR's, pass --layout detr-sigmoid";
  }
  return head.classes > 0 ? std::optional(head) : std::nullopt;
}

// YOLOX's raw table joins its convolutions' outputs, so products beside other parts mean decoded boxes.
bool decodes_its_boxes(const ir::Graph& graph, int output) {
  const std::vector<const ir::Node*> parts = producers_of(graph, graph.outputs[output].value);
  return parts.size() > 1 && std::any_of(parts.begin(), parts.end(), [](const ir::Node* node) {
           const auto* map = node->as<ir::Map>();
           return map != nullptr && map->links.back().fn == ir::Fn::mul;
         });
}

std::optional<Layout> guess_table_layout(const Evidence& evidence, Head& head, bool wanted) {
  const Shape& shape = shape_of(evidence.graph, head.table);
  const Config& config = evidence.config;
  const auto ask = [&](const char* choices) {
    fail("the output {} can be read in several ways; pass {}, or --task raw", to_string(shape), choices);
  };
  const bool ultralytics = !config.yolo_origin.empty();
  if (!strides_with(shape[2], evidence.input).empty() && shape[1] > 4) return Layout::yolov8;
  if (config.layout) return config.layout;
  if (!strides_with(shape[1], evidence.input, kAnchors).empty()) return Layout::yolov5;
  if (!strides_with(shape[1], evidence.input).empty()) {
    if (ultralytics) return Layout::yolov8;
    if (!decodes_its_boxes(evidence.graph, head.table)) return Layout::yolox;
    ask("--layout yolov5 if its fifth column is the objectness, --layout yolov8 if it is the first class");
  }
  if (!wanted && shape[2] != 6 && shape[1] != kUsualQueries) return std::nullopt;
  if (shape[1] > 4 && shape[2] > std::max(shape[1], kUsualQueries)) return Layout::yolov8;
  if (head.prototypes >= 0 || head.task == TaskKind::pose || head.task == TaskKind::obb)
    return Layout::yolov10;
  if (shape[2] == 6) {
    ask("--layout yolov10 for corners in pixels, --layout rtdetr for centres and sizes from 0 to 1");
  }
  if (shape[1] != kUsualQueries || shape[2] == 7 || shape[2] == 6 + kCocoKeypointValues) {
    ask("--layout yolov5, yolov8, yolov10, yolox or rtdetr");
  }
  if (config.labels.count() != shape[2] - 4)
    head.guess = "taking the output for RT-DETR's; --layout sets another";
  return Layout::rtdetr;
}

// The columns that the graph appends to YOLOv8's boxes and classes, where it joins them in its last step.
int64_t appended_columns(const ir::Graph& graph, const Head& head) {
  if (head.layout != Layout::yolov8 || !head.transposed) return 0;
  for (const ir::Node& node : graph.nodes) {
    const auto* concat = node.as<ir::Concat>();
    if (concat == nullptr || concat->axis != 1 || node.outputs[0] != graph.outputs[head.table].value)
      continue;
    const int64_t first = graph.shape(node.inputs[0])[1];
    if (node.inputs.size() == (first == 4 ? 3 : 2) && first >= 4) return graph.shape(node.inputs.back())[1];
  }
  return 0;
}

// Of a row's columns after the box and the objectness, or after the box, score and id.
int64_t count_keypoint_values(const Evidence& evidence, const Head& head, int64_t columns) {
  const Config& config = evidence.config;
  if (config.keypoints > 0) return int64_t{config.keypoints} * config.keypoint_values;
  const int64_t appended = appended_columns(evidence.graph, head);
  if (appended > 0 && appended % 3 == 0) return appended;
  if (appended > 0 && evidence.options.layout.empty()) {
    fail(
        "the output {} has {} columns after its classes, which are neither keypoints nor mask weights; pass "
        "--task obb for an angle, --task raw, or --layout yolov8 if they are classes too",
        to_string(shape_of(evidence.graph, head.table)), appended);
  }
  const int64_t rest = columns - (head.has_ids ? 0 : std::max<int64_t>(config.labels.count(), 1));
  if (head.task == TaskKind::pose || config.task == TaskKind::pose) {
    if (rest > 0 && rest % 3 == 0) return rest;
    fail(
        "a pose needs three values for each keypoint, but the output {} leaves {} for them; give the classes "
        "with --labels, or choose another --task",
        to_string(shape_of(evidence.graph, head.table)), rest);
  }
  if (rest == kCocoKeypointValues && !evidence.options.task && !config.task) {
    fail("the output {} may hold 17 keypoints or more classes; pass --task pose or --task detect",
         to_string(shape_of(evidence.graph, head.table)));
  }
  return 0;
}

std::optional<Head> find_table_head(const Evidence& evidence, std::optional<Layout> layout,
                                    std::optional<TaskKind> task) {
  const ir::Graph& graph = evidence.graph;
  Head head{.task = task.value_or(TaskKind::detect), .keypoint_values = evidence.config.keypoint_values};
  head.table =
      find_output(graph, 3, [](const ir::Type& type) { return is_float(type.dtype) && type.shape[2] > 4; });
  if (head.table < 0) return std::nullopt;
  const Shape& shape = shape_of(graph, head.table);
  // A segmenter has two outputs. The older exports that also give each level's map have more.
  if (graph.outputs.size() == 2) {
    head.prototypes = find_output(graph, 4, [](const ir::Type& type) { return is_float(type.dtype); });
  }
  if (head.task == TaskKind::segment && head.prototypes < 0) return std::nullopt;
  if (!layout) layout = guess_table_layout(evidence, head, task.has_value());
  if (!layout) return std::nullopt;
  head.layout = *layout;

  const bool dense = layout == Layout::yolov5 || layout == Layout::yolov8 || layout == Layout::yolox;
  head.strides = strides_with(shape[1], evidence.input);
  const bool rows_are_cells =
      !head.strides.empty() || !strides_with(shape[1], evidence.input, kAnchors).empty();
  head.transposed =
      dense && (!strides_with(shape[2], evidence.input).empty() || (!rows_are_cells && shape[1] < shape[2]));
  if (head.transposed) head.strides = strides_with(shape[2], evidence.input);
  int64_t columns = shape[head.transposed ? 1 : 2] - 4;
  head.has_ids = layout == Layout::yolov10 || (layout == Layout::rtdetr && columns == 2);
  if (layout == Layout::yolov5 || layout == Layout::yolox) columns -= 1;
  if (head.has_ids) columns -= 2;

  if (head.task == TaskKind::obb || evidence.config.task == TaskKind::obb) {
    head.extras = 1;
    head.task = TaskKind::obb;
  } else if (head.prototypes >= 0) {
    head.extras = shape_of(graph, head.prototypes)[1];
    if (!task) head.task = TaskKind::segment;
  } else {
    head.extras = count_keypoint_values(evidence, head, columns);
    if (!task && head.extras > 0) head.task = TaskKind::pose;
  }
  head.classes = head.has_ids ? 0 : columns - head.extras;
  const bool fits = head.has_ids ? columns >= head.extras : head.classes > 0;
  if (!fits || (layout == Layout::yolox && head.strides.empty())) {
    fail("the model gives {}, which does not fit the {} layout at {}x{}; pass another --layout",
         describe_outputs(graph), kLayoutNames[static_cast<int>(*layout)], evidence.input.width,
         evidence.input.height);
  }
  return head;
}

}  // namespace

std::optional<Head> find_head(const Evidence& evidence) {
  const std::optional<Layout> layout = layout_named(evidence.options.layout);
  const std::optional<TaskKind> task = evidence.options.task ? evidence.options.task : evidence.config.task;
  const bool split = layout == Layout::detr || layout == Layout::detr_sigmoid || layout == Layout::deim;
  const bool faces = layout == Layout::yunet || layout == Layout::scrfd;
  std::optional<Head> head;
  if ((!layout || faces) && task != TaskKind::segment && task != TaskKind::obb)
    head = find_face_head(evidence, layout);
  if (!head && (!layout || split) && task.value_or(TaskKind::detect) == TaskKind::detect) {
    head = find_split_head(evidence, layout);
  }
  if (!head && !split && !faces) head = find_table_head(evidence, layout, task);
  if (!head && layout) {
    fail("the model gives {}, which does not fit the {} layout; pass another --layout or --task",
         describe_outputs(evidence.graph), evidence.options.layout);
  }
  return head;
}

}  // namespace darter::vision
