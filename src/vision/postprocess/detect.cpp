// Detection, with or without masks, keypoints and angles.
#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "vision/postprocess/candidates.h"
#include "vision/postprocess/masks.h"
#include "vision/region.h"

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
constexpr Thresholds kThresholds[] = {{0.25F, 0.45F}, {0.25F, 0.7F}, {0.25F, 0}, {0.3F, 0.45F}, {0.25F, 0},
                                      {0.5F, 0},      {0.5F, 0},     {0.4F, 0},  {0.6F, 0.3F},  {0.5F, 0.4F}};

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

// An oriented box as the normal distribution that has its centre and its second moments.
struct Blob {
  double x, y, xx, yy, xy;

  Blob(std::span<const float> box, double angle) : x(box[0]), y(box[1]) {
    const double along = box[2] * box[2] / 12.0, across = box[3] * box[3] / 12.0;
    const double cosine = std::cos(angle), sine = std::sin(angle);
    xx = along * cosine * cosine + across * sine * sine;
    yy = along * sine * sine + across * cosine * cosine;
    xy = (along - across) * cosine * sine;
  }
  double spread() const { return std::max(xx * yy - xy * xy, 1e-12); }
};

// One less the Hellinger distance: ProbIoU (Llerena et al., 2021), which Ultralytics' rotated NMS goes by.
double overlap_of(const Blob& a, const Blob& b) {
  const double xx = a.xx + b.xx, yy = a.yy + b.yy, xy = a.xy + b.xy, dx = a.x - b.x, dy = a.y - b.y;
  const double spread = std::max(xx * yy - xy * xy, 1e-12);
  const double apart = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (4 * spread);
  constexpr double kFarApart = 12;
  if (apart > kFarApart) return 0;
  const double shared = std::exp(-apart) * std::sqrt(4 * std::sqrt(a.spread() * b.spread()) / spread);
  return 1 - std::sqrt(std::max(1 - shared, 0.0));
}

class Detector : public Postprocessor {
 public:
  Detector(Head head, const Evidence& evidence) : head_(std::move(head)), labels_(evidence.config.labels) {
    const Thresholds usual = kThresholds[static_cast<int>(head_.layout)];
    selection_ = {evidence.options.min_score.value_or(usual.score),
                  evidence.options.top_k.value_or(kDefaultTopK),
                  class_ids(evidence.options.classes, labels_, head_.classes)};
    if (usual.iou > 0 || evidence.options.iou) iou_ = evidence.options.iou.value_or(usual.iou);
  }

  TaskKind kind() const override { return head_.task; }
  bool gives_boxes() const override { return true; }
  bool selects_on_device() const override { return iou_ && head_.task != TaskKind::obb; }
  std::string describe() const override {
    return text("{} ({} layout, {}score over {}{})", kTaskNames[static_cast<int>(head_.task)],
                kLayoutNames[static_cast<int>(head_.layout)],
                head_.classes > 0 ? text("{} classes, ", head_.classes) : "", selection_.min_score,
                iou_ ? text(", NMS at IoU {}", *iou_) : "");
  }
  int64_t classes() const override { return head_.classes; }

  void append(ref::Builder& builder, Size input, const Selection& selection) const override {
    Candidates found = candidates_of(builder, head_, input);
    found.boxes = builder.cast(found.boxes, DType::f32);
    found.scores = builder.cast(found.scores, DType::f32);
    found.ids = builder.cast(found.ids, DType::i32);
    // A NaN passes no threshold, so it would look like an empty scene.
    const ValueId health = builder.add(ir::Reduce{ir::Reduce::Kind::sum, 1, 2}, {found.scores});
    if (selects_on_device()) {
      if (!selection.classes.empty()) keep_classes(builder, selection.classes, found);
      suppress(builder, {selection.top_k, *iou_, selection.min_score}, found);
    }

    std::vector<ValueId> outputs{health, found.boxes, found.scores, found.ids};
    if (found.extras >= 0) outputs.push_back(builder.cast(found.extras, DType::f32));
    // Masks are summed outside the graph, and only within the boxes that were found.
    if (head_.task == TaskKind::segment) {
      const ValueId prototypes = builder.graph().outputs[head_.prototypes].value;
      outputs.push_back(builder.cast(builder.transpose(prototypes, {0, 2, 3, 1}), DType::f32));
    }
    set_outputs(builder, outputs);
  }

  void read(std::span<const Array> outputs, const Geometry& geometry, const Selection& selection,
            Result& result) const override {
    require_finite(outputs[kHealth].values<const float>());
    const auto scores = outputs[kScores].values<const float>();
    const auto ids = outputs[kIds].values<const int32_t>();
    std::vector<size_t> order;
    for (size_t i = 0; i < scores.size(); ++i) {
      if (selection.takes(ids[i], scores[i])) order.push_back(i);
    }
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return scores[a] > scores[b]; });
    if (head_.task == TaskKind::obb && iou_) order = suppress_oriented(outputs, order, selection.top_k);
    order.resize(std::min<size_t>(order.size(), selection.top_k));

    if (!order.empty() && scores[order[0]] > kHighestScore) {
      fail("a detection scores {}, so the output is not in the {} layout; see --layout and --task",
           scores[order[0]], kLayoutNames[static_cast<int>(head_.layout)]);
    }

    result.detections.reserve(order.size());
    for (const size_t i : order) {
      const auto box = box_at(outputs, i);
      require_finite(box);
      const auto [left, top] = in_picture(geometry, box[0], box[1]);
      const auto [right, bottom] = in_picture(geometry, box[2], box[3]);
      Detection found{ids[i], labels_.of(ids[i]), scores[i], {left, top, right, bottom}};
      if (outputs.size() > kExtras) read_extras(outputs, i, geometry, found);
      if (head_.task == TaskKind::segment && found.mask.empty()) continue;
      result.detections.push_back(std::move(found));
    }
  }

 private:
  static std::span<const float> box_at(std::span<const Array> outputs, size_t index) {
    return outputs[kBoxes].values<const float>().subspan(4 * index, 4);
  }

  static void keep_classes(ref::Builder& builder, const std::vector<int>& classes, Candidates& found) {
    ValueId is_kept = builder.scalar(0, DType::boolean);
    for (const int id : classes)
      is_kept = builder.map(Fn::logical_or,
                            {builder.map(Fn::equal, {found.ids, builder.scalar(id, DType::i32)}), is_kept});
    found.scores = builder.map(Fn::select, {is_kept, found.scores, builder.scalar(-1)});
  }

  // As in Ultralytics, a box that is dropped still drops the weaker ones that it overlaps.
  std::vector<size_t> suppress_oriented(std::span<const Array> outputs, const std::vector<size_t>& order,
                                        size_t limit) const {
    std::map<int, std::vector<Blob>> stronger;  // By class.
    std::vector<size_t> kept;
    for (const size_t i : order) {
      const Blob blob(box_at(outputs, i), outputs[kExtras].values<const float>()[i]);
      std::vector<Blob>& rivals = stronger[outputs[kIds].values<const int32_t>()[i]];
      if (std::ranges::none_of(rivals, [&](const Blob& rival) { return overlap_of(blob, rival) >= *iou_; }))
        kept.push_back(i);
      if (kept.size() == limit) break;
      rivals.push_back(blob);
    }
    return kept;
  }

  void read_extras(std::span<const Array> outputs, size_t index, const Geometry& geometry,
                   Detection& found) const {
    const auto extras = outputs[kExtras].values<const float>().subspan(index * head_.extras, head_.extras);
    require_finite(extras);
    if (head_.task == TaskKind::obb) {
      const auto box = box_at(outputs, index);
      Corners corners = corners_of({box[0], box[1]}, {box[2], box[3]}, extras[0]);
      for (auto& [x, y] : corners)
        std::tie(x, y) = std::pair(geometry.to_picture_x(x), geometry.to_picture_y(y));
      return set_polygon(found, corners, geometry.picture);
    }
    if (head_.task == TaskKind::segment) {
      const Array& prototypes = outputs[kPrototypes];
      found.mask = prototypes.dtype() == DType::f32 ? instance_mask(prototypes, extras, found.box, geometry)
                                                    : listed_mask(prototypes, index, geometry.picture);
      return;
    }
    for (size_t i = 0; i < extras.size(); i += head_.keypoint_values) {
      const auto [x, y] = in_picture(geometry, extras[i], extras[i + 1]);
      found.keypoints.push_back({x, y, head_.keypoint_values == 3 ? extras[i + 2] : 1});
    }
  }

  Head head_;
  Labels labels_;
  std::optional<float> iou_;
};

}  // namespace

std::unique_ptr<Postprocessor> make_detector(const Head& head, const Evidence& evidence) {
  return std::make_unique<Detector>(head, evidence);
}

}  // namespace darter::vision
