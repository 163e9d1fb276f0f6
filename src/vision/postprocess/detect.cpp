// Detection, with or without masks and keypoints. Every layout is first brought into one form.
#include <algorithm>

#include "base/format.h"
#include "vision/postprocess/head.h"
#include "vision/postprocess/masks.h"

namespace darter::vision {
namespace {

using ir::Fn;
using ir::ValueId;

constexpr int kDefaultTopK = 300;
constexpr float kHighestScore = 1.02F;  // One, but for the rounding of 16-bit or quantised values.

// What each layout's own project uses, by Layout. An IoU of zero stands for no NMS.
struct Thresholds {
  float score, iou;
};
constexpr Thresholds kThresholds[] = {{0.25F, 0.45F}, {0.25F, 0.7F}, {0.25F, 0}, {0.3F, 0.45F},
                                      {0.25F, 0},     {0.5F, 0},     {0.5F, 0},  {0.4F, 0}};

// Each is [batch, candidates, columns]. Boxes are corners in the input's pixels.
struct Candidates {
  ValueId boxes = -1, scores = -1, ids = -1, extras = -1;
};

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

// [batch, n] as [batch, n, 1].
ValueId as_column(ref::Builder& builder, ValueId x) {
  const Shape shape = builder.shape(x);
  return builder.reshape(x, {shape[0], element_count(shape) / shape[0], 1});
}

// [batch, n, 1] as [batch, n].
ValueId as_row(ref::Builder& builder, ValueId x) {
  const Shape shape = builder.shape(x);
  return builder.reshape(x, {shape[0], element_count(shape) / shape[0]});
}

// The classes lie along `axis`, where they are reduced without being moved first.
void take_best_class(ref::Builder& builder, ValueId scores, int axis, Candidates& found) {
  found.scores = as_column(builder, builder.add(ir::Reduce{ir::Reduce::Kind::max, axis, axis}, {scores}));
  found.ids = as_column(builder, builder.add(ir::Reduce{ir::Reduce::Kind::arg_max, axis, axis}, {scores}));
}

Candidates table_candidates(ref::Builder& builder, const Head& head, Size input) {
  const ValueId table = builder.graph().outputs[head.table].value;
  const int axis = head.transposed ? 1 : 2;
  const auto columns = [&](int64_t first, int64_t count) {
    const ValueId part = builder.slice(table, axis, first, count);
    return head.transposed ? builder.transpose(part, {0, 2, 1}) : part;
  };
  Candidates found;
  switch (head.layout) {
    case Layout::yolov10: found.boxes = columns(0, 4); break;
    case Layout::yolox: found.boxes = corners_of_cells(builder, columns(0, 4), input, head.strides); break;
    case Layout::rtdetr: found.boxes = corners_of_shares(builder, columns(0, 4), input); break;
    default: found.boxes = corners(builder, columns(0, 2), columns(2, 2));
  }
  if (head.has_ids) {
    found.scores = columns(4, 1);
    found.ids = columns(5, 1);
  } else {
    const bool objectness = head.layout == Layout::yolov5 || head.layout == Layout::yolox;
    take_best_class(builder, builder.slice(table, axis, objectness ? 5 : 4, head.classes), axis, found);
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

// Leaves the survivors. The places that stay empty get a negative score.
void suppress(ref::Builder& builder, ir::Nms nms, Candidates& found) {
  const Shape shape = builder.shape(found.scores);
  nms.limit = std::min(nms.limit, shape[1]);
  const ValueId scores = builder.reshape(found.scores, {shape[0], 1, shape[1]});
  const ValueId kept = as_row(builder, builder.add(nms, {found.boxes, scores, as_row(builder, found.ids)}));
  for (ValueId* part : {&found.boxes, &found.scores, &found.ids, &found.extras}) {
    if (*part >= 0) *part = builder.add(ir::Gather{}, {*part, kept});
  }
  const ValueId empty = builder.map(Fn::less, {as_column(builder, kept), builder.scalar(0, DType::i32)});
  found.scores = builder.map(Fn::select, {empty, builder.scalar(-1), found.scores});
}

std::array<float, 2> in_picture(const Geometry& geometry, float x, float y) {
  return {std::clamp(geometry.to_picture_x(x), 0.0F, static_cast<float>(geometry.picture.width)),
          std::clamp(geometry.to_picture_y(y), 0.0F, static_cast<float>(geometry.picture.height))};
}

class Detector : public Postprocessor {
 public:
  Detector(Head head, const Evidence& evidence)
      : head_(std::move(head)),
        labels_(evidence.config.labels),
        top_k_(evidence.options.top_k.value_or(kDefaultTopK)) {
    const Thresholds usual = kThresholds[static_cast<int>(head_.layout)];
    min_score_ = evidence.options.min_score.value_or(usual.score);
    for (const std::string& name : evidence.options.classes) keep_class(name);
    if (usual.iou > 0 || evidence.options.iou) iou_ = evidence.options.iou.value_or(usual.iou);
  }

  std::string describe() const override {
    const char* task = head_.task == TaskKind::segment ? "segment" : "pose";
    return text("{} ({} layout, {}score over {}{})", head_.task == TaskKind::detect ? "detect" : task,
                kLayoutNames[static_cast<int>(head_.layout)],
                head_.classes > 0 ? text("{} classes, ", head_.classes) : "", min_score_,
                iou_ ? text(", NMS at IoU {}", *iou_) : "");
  }
  int64_t classes() const override { return head_.classes; }

  void append(ref::Builder& builder, Size input) const override {
    Candidates found =
        head_.table >= 0 ? table_candidates(builder, head_, input) : split_candidates(builder, head_, input);
    found.boxes = builder.cast(found.boxes, DType::f32);
    found.scores = builder.cast(found.scores, DType::f32);
    found.ids = builder.cast(found.ids, DType::i32);
    // A NaN passes no threshold, so it would look like an empty scene.
    const ValueId health = builder.add(ir::Reduce{ir::Reduce::Kind::sum, 1, 2}, {found.scores});
    if (!kept_.empty()) {
      ValueId is_kept = builder.scalar(0, DType::boolean);
      for (const int id : kept_)
        is_kept = builder.map(Fn::logical_or,
                              {builder.map(Fn::equal, {found.ids, builder.scalar(id, DType::i32)}), is_kept});
      found.scores = builder.map(Fn::select, {is_kept, found.scores, builder.scalar(-1)});
    }
    if (iou_) suppress(builder, {top_k_, *iou_, min_score_}, found);

    std::vector<ValueId> outputs{health, found.boxes, found.scores, found.ids};
    if (found.extras >= 0) outputs.push_back(builder.cast(found.extras, DType::f32));
    // The prototypes are smaller than the masks of all the planned places would be, so masks are summed on
    // the host, and only within the boxes that were found.
    if (head_.task == TaskKind::segment) {
      const ValueId prototypes = builder.graph().outputs[head_.prototypes].value;
      outputs.push_back(builder.cast(builder.transpose(prototypes, {0, 2, 3, 1}), DType::f32));
    }
    set_outputs(builder, outputs);
  }

  void read(std::span<const Array> outputs, const Geometry& geometry, Result& result) const override {
    require_finite(outputs[kHealth].values<const float>());
    const auto scores = outputs[kScores].values<const float>();
    std::vector<size_t> order;
    for (size_t i = 0; i < scores.size(); ++i) {
      if (scores[i] > min_score_) order.push_back(i);
    }
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return scores[a] > scores[b]; });
    order.resize(std::min<size_t>(order.size(), top_k_));

    if (!order.empty() && scores[order[0]] > kHighestScore) {
      fail("a detection scores {}, so the output is not in the {} layout; see --layout and --task",
           scores[order[0]], kLayoutNames[static_cast<int>(head_.layout)]);
    }

    result.task = head_.task;
    result.detections.reserve(order.size());
    const auto boxes = outputs[kBoxes].values<const float>();
    const auto ids = outputs[kIds].values<const int32_t>();
    for (const size_t i : order) {
      const auto box = boxes.subspan(4 * i, 4);
      require_finite(box);
      const auto [left, top] = in_picture(geometry, box[0], box[1]);
      const auto [right, bottom] = in_picture(geometry, box[2], box[3]);
      Detection found{ids[i], labels_.of(ids[i]), scores[i], {left, top, right, bottom}};
      if (head_.task != TaskKind::detect) read_extras(outputs, i, geometry, found);
      if (head_.task == TaskKind::segment && found.mask.empty()) continue;
      result.detections.push_back(std::move(found));
    }
  }

 private:
  enum Output { kHealth, kBoxes, kScores, kIds, kExtras, kPrototypes };

  // Several classes may share a label.
  void keep_class(const std::string& name) {
    constexpr int64_t kUnknownClasses = 1 << 16;
    const size_t before = kept_.size();
    for (int id = 0; id < (head_.classes > 0 ? head_.classes : kUnknownClasses); ++id) {
      if (name == labels_.of(id) || name == std::to_string(id)) kept_.push_back(id);
    }
    if (kept_.size() == before)
      fail("--classes: the model has no class '{}'; give its labels or ids, or see --labels", name);
  }

  void read_extras(std::span<const Array> outputs, size_t index, const Geometry& geometry,
                   Detection& found) const {
    const auto extras = outputs[kExtras].values<const float>().subspan(index * head_.extras, head_.extras);
    require_finite(extras);
    if (head_.task == TaskKind::segment) {
      found.mask = instance_mask(outputs[kPrototypes], extras, found.box, geometry);
      return;
    }
    for (size_t i = 0; i < extras.size(); i += head_.keypoint_values) {
      const auto [x, y] = in_picture(geometry, extras[i], extras[i + 1]);
      found.keypoints.push_back({x, y, head_.keypoint_values == 3 ? extras[i + 2] : 1});
    }
  }

  Head head_;
  Labels labels_;
  int top_k_;
  std::vector<int> kept_;  // Empty for all classes.
  float min_score_ = 0;
  std::optional<float> iou_;
};

}  // namespace

std::unique_ptr<Postprocessor> make_detector(const Head& head, const Evidence& evidence) {
  return std::make_unique<Detector>(head, evidence);
}

}  // namespace darter::vision
