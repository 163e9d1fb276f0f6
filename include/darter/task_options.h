#pragma once

#include <array>
#include <optional>
#include <string>

#include "darter/result.h"

namespace darter {

enum class ResizeMode : std::uint8_t { stretch, crop, letterbox };

/// Overrides of what Darter finds in the model's metadata and in the config files beside it.
struct TaskOptions {
  std::optional<TaskKind> task;
  std::optional<ResizeMode> resize;
  std::optional<std::array<int, 2>> size;         ///< Width and height of the model's input.
  std::optional<std::array<float, 3>> mean, std;  ///< Red, green and blue, on a 0..1 scale.
  std::optional<bool> bgr;
  std::string labels;  ///< A file with one label a line.

  /// How a detector's output is read, where its shape does not say: "yolov5", "yolov8", "yolov10", "yolox",
  /// "rtdetr", "detr", "detr-sigmoid" or "deim".
  std::string layout;
  /// Only results that score higher are kept. By default the model's own ecosystem decides.
  std::optional<float> min_score;
  /// The overlap above which the weaker of two boxes of one class is dropped.
  std::optional<float> iou;
  /// The most results of a frame. By default 5 classes or 300 detections.
  std::optional<int> top_k;
  /// The labels or ids of the only classes that a detector reports. Empty for all.
  std::vector<std::string> classes;
  /// Gives a model with a dynamic shape the smallest letterbox that holds each picture.
  bool auto_size = false;
  /// Width and height of the overlapping tiles in which a detector also looks for small objects.
  std::optional<std::array<int, 2>> tile;
};

}  // namespace darter
