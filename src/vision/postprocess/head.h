// Where a detector's outputs keep what.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "vision/postprocess/postprocessor.h"

namespace darter::vision {

struct Head {
  Layout layout = Layout::yolov8;
  TaskKind task = TaskKind::detect;
  // Outputs, or -1. The YOLO and RT-DETR layouts have one table, with a row for each candidate.
  int table = -1, prototypes = -1, boxes = -1, scores = -1, ids = -1;

  bool transposed = false;  // The table is [batch, columns, candidates].
  bool has_ids = false;     // One score and a class's id stand in place of a score for each class.
  int64_t classes = 0;      // Zero with ids.
  int64_t extras = 0;       // The last columns: mask weights, keypoints or an angle.
  int keypoint_values = 3;
  std::vector<int> strides;  // Of the grids, if the candidates are their cells.

  // The outputs of a face detector for each of those strides, or -1.
  struct Level {
    int scores = -1, objectness = -1, boxes = -1, landmarks = -1;
  };
  std::vector<Level> levels;

  std::string guess;  // A warning, where another layout is also possible.
};

// Nothing if the outputs are not a detector's. Fails, naming the flag that settles it, where they can be read
// in two ways.
std::optional<Head> find_head(const Evidence& evidence);

// YuNet's and SCRFD's.
std::optional<Head> find_face_head(const Evidence& evidence, std::optional<Layout> asked);

std::unique_ptr<Postprocessor> make_detector(const Head& head, const Evidence& evidence);

}  // namespace darter::vision
