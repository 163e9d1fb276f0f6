// Detectors whose graphs hold their own NMS, and give as many rows as they find.
#pragma once

#include <optional>
#include <span>

#include "darter/result.h"
#include "onnx/model.h"
#include "vision/config/config.h"
#include "vision/selection.h"

namespace darter::vision {

// Each output's index is -1 where there is none.
struct WholeDetector {
  enum class Source : uint8_t { torchvision, tensorflow, paddle };
  Source source = Source::torchvision;
  int boxes = -1, ids = -1, scores = -1, count = -1, masks = -1, keypoints = -1, keypoint_scores = -1;

  TaskKind kind() const {
    return masks >= 0 ? TaskKind::segment : keypoints >= 0 ? TaskKind::pose : TaskKind::detect;
  }
};

// Goes by the declared inputs and outputs.
std::optional<WholeDetector> find_whole_detector(const onnx::Header& header);

std::vector<Detection> read_detections(const WholeDetector& detector, std::span<const Array> outputs,
                                       const Geometry& geometry, const Labels& labels,
                                       const Selection& selection);

}  // namespace darter::vision
