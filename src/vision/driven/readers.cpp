#include "vision/driven/readers.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "vision/postprocess/masks.h"
#include "vision/postprocess/postprocessor.h"

namespace darter::vision {
namespace {

using Source = WholeDetector::Source;
using Ports = std::vector<onnx::Signature>;

// tf2onnx adds ":0" to the names of a frozen graph.
int named(const Ports& ports, const std::string& name) {
  for (int index = 0; index < ports.size(); ++index) {
    if (ports[index].name == name || ports[index].name == name + ":0") return index;
  }
  return -1;
}

// The outputs have numbers for names unless the user gave others, so their forms tell them apart.
std::optional<WholeDetector> of_torchvision(const Ports& outputs) {
  WholeDetector found;
  for (int index = 0; index < outputs.size(); ++index) {
    const Shape& shape = outputs[index].shape;
    const bool floats = is_float(outputs[index].dtype);
    int* const places[] = {nullptr, floats ? &found.scores : &found.ids,
                           found.boxes < 0 ? &found.boxes : &found.keypoint_scores, &found.keypoints,
                           &found.masks};
    int* place = shape.size() < std::size(places) ? places[shape.size()] : nullptr;
    if (place == nullptr || *place >= 0 || (!floats && place != &found.ids)) return std::nullopt;
    if (place == &found.boxes && shape[1] >= 0 && shape[1] != 4) return std::nullopt;
    *place = index;
  }
  return std::min({found.boxes, found.ids, found.scores}) >= 0 ? std::optional(found) : std::nullopt;
}

// The pixels of the picture at which the probabilities [H, W] over the input, interpolated, exceed a half.
Mask mask_of(const Array& plane, const std::array<float, 4>& box, const Geometry& geometry) {
  const Array dense = plane.to(DType::f32);
  const float* values = dense.values<const float>().data();
  const Size size = geometry.input;
  struct Tap {
    int first, second;
    float weight;
  };
  const auto tap_at = [](float position, int extent) {
    const float centre = std::clamp(position - 0.5F, 0.0F, static_cast<float>(extent - 1));
    const int first = static_cast<int>(centre);
    return Tap{first, std::min(first + 1, extent - 1), centre - static_cast<float>(first)};
  };
  // torchvision pastes a mask into a box that is a little larger than the one it reports.
  const auto range = [&](int axis, int extent, int input_extent) {
    const float margin = (box[axis + 2] - box[axis]) / 8 + 2 + 2 * float(extent) / float(input_extent);
    return std::pair(std::max(static_cast<int>(box[axis] - margin), 0),
                     std::min(static_cast<int>(box[axis + 2] + margin), extent));
  };
  const auto [left, right] = range(0, geometry.picture.width, geometry.scaled.width);
  const auto [top, bottom] = range(1, geometry.picture.height, geometry.scaled.height);
  std::vector<Tap> rows;
  for (int y = top; y < bottom; ++y)
    rows.push_back(tap_at(geometry.to_input_y(float(y) + 0.5F), size.height));

  MaskWriter writer(geometry.picture);
  for (int x = left; x < right; ++x) {
    const Tap column = tap_at(geometry.to_input_x(float(x) + 0.5F), size.width);
    const auto across = [&](int64_t row) {
      const float* line = values + row * size.width;
      return line[column.first] + column.weight * (line[column.second] - line[column.first]);
    };
    int start = top;
    for (int y = top; y < bottom; ++y) {
      const Tap& row = rows[y - top];
      const float upper = across(row.first);
      if (upper + row.weight * (across(row.second) - upper) > 0.5F) continue;
      writer.add(x, start, y);
      start = y + 1;
    }
    writer.add(x, start, std::max(start, bottom));
  }
  return writer.finish();
}

struct Rows {
  std::vector<float> boxes, scores;  // The boxes are corners in the input's pixels, with x first.
  std::vector<int64_t> ids;
};

Rows rows_of(const WholeDetector& detector, std::span<const Array> outputs, Size input) {
  Array boxes = outputs[detector.boxes];
  if (detector.source == Source::paddle) {
    // With nothing found, it gives a single number or a row of the class -1.
    const int64_t count = boxes.size() / 6;
    if (count > 0 && boxes.shape().back() != 6)
      fail("the model gives {}, not rows of 6", to_string(boxes.shape()));
    boxes = boxes.dense();
    return {boxes.view({count, 4}, {6, 1}, 2).floats(), boxes.view({count}, {6}, 1).floats(),
            boxes.view({count}, {6}).ints()};
  }
  Rows rows{boxes.floats(), outputs[detector.scores].floats(), outputs[detector.ids].ints()};
  if (rows.boxes.size() != 4 * rows.scores.size() || rows.ids.size() != rows.scores.size()) {
    fail("the model gives the boxes {} with {} scores and {} classes; pass --task raw",
         to_string(boxes.shape()), rows.scores.size(), rows.ids.size());
  }
  for (size_t i = 0; detector.source == Source::tensorflow && i < rows.boxes.size(); i += 2) {
    const float y = rows.boxes[i] * float(input.height);
    rows.boxes[i] = rows.boxes[i + 1] * float(input.width);
    rows.boxes[i + 1] = y;
  }
  if (detector.count >= 0 && outputs[detector.count].size() == 1)
    rows.scores.resize(std::clamp<int64_t>(outputs[detector.count].ints()[0], 0, std::ssize(rows.scores)));
  return rows;
}

}  // namespace

std::optional<WholeDetector> find_whole_detector(const onnx::Header& header) {
  const Ports& outputs = header.outputs;
  const WholeDetector tensorflow{Source::tensorflow, named(outputs, "detection_boxes"),
                                 named(outputs, "detection_classes"), named(outputs, "detection_scores"),
                                 named(outputs, "num_detections")};
  if (std::min({tensorflow.boxes, tensorflow.ids, tensorflow.scores}) >= 0) return tensorflow;
  if (named(header.inputs, "scale_factor") >= 0 && outputs[0].shape.size() == 2)
    return WholeDetector{Source::paddle, 0};
  return of_torchvision(outputs);
}

std::vector<Detection> read_detections(const WholeDetector& detector, std::span<const Array> outputs,
                                       const Geometry& geometry, const Labels& labels,
                                       const Selection& selection) {
  const Rows rows = rows_of(detector, outputs, geometry.input);
  require_finite(rows.scores);
  std::vector<int64_t> order;
  for (int64_t row = 0; row < rows.scores.size(); ++row) {
    if (rows.ids[row] >= 0 && selection.takes(static_cast<int>(rows.ids[row]), rows.scores[row]))
      order.push_back(row);
  }
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return rows.scores[a] > rows.scores[b]; });
  order.resize(std::min<size_t>(order.size(), selection.top_k));

  const auto part = [&](int output, int64_t row, const Shape& shape) {
    const Array& all = outputs[output];
    if (all.shape().empty() || all.shape()[0] != rows.scores.size() ||
        all.rows(0, 1).size() != element_count(shape))
      fail("the model gives {}, but each detection needs {}; pass --task raw", to_string(all.shape()),
           to_string(shape));
    return all.rows(row, row + 1);
  };
  const auto in_picture = [&](float x, float y) {
    return std::array{std::clamp(geometry.to_picture_x(x), 0.0F, float(geometry.picture.width)),
                      std::clamp(geometry.to_picture_y(y), 0.0F, float(geometry.picture.height))};
  };
  std::vector<Detection> detections;
  for (const int64_t row : order) {
    const std::span<const float> box(&rows.boxes[4 * row], 4);
    require_finite(box);
    const auto [left, top] = in_picture(box[0], box[1]);
    const auto [right, bottom] = in_picture(box[2], box[3]);
    const auto id = static_cast<int>(rows.ids[row]);
    Detection& found =
        detections.emplace_back(Detection{id, labels.of(id), rows.scores[row], {left, top, right, bottom}});
    if (detector.masks >= 0) {
      found.mask = mask_of(part(detector.masks, row, {geometry.input.height, geometry.input.width}),
                           found.box, geometry);
    }
    if (detector.keypoints < 0) continue;
    const int64_t count = outputs[detector.keypoints].size() / std::ssize(rows.scores) / 3;
    const std::vector<float> points = part(detector.keypoints, row, {count, 3}).floats();
    const std::vector<float> logits = detector.keypoint_scores >= 0
                                          ? part(detector.keypoint_scores, row, {count}).floats()
                                          : std::vector<float>();
    require_finite(points);
    for (int64_t i = 0; i < count; ++i) {
      const auto [x, y] = in_picture(points[3 * i], points[3 * i + 1]);
      found.keypoints.push_back({x, y, logits.empty() ? points[3 * i + 2] : 1 / (1 + std::exp(-logits[i]))});
    }
  }
  return detections;
}

}  // namespace darter::vision
