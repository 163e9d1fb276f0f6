// What a model's metadata and the files beside it say about using it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/tasks.h"
#include "darter/task_options.h"
#include "onnx/model.h"
#include "vision/preprocess/recipe.h"

namespace darter::vision {

// The families of detector outputs, in the order of kLayoutNames.
enum class Layout : uint8_t {
  yolov5,
  yolov8,
  yolov10,
  yolox,
  rtdetr,
  detr,
  detr_sigmoid,
  deim,
  yunet,
  scrfd
};
constexpr const char* kLayoutNames[] = {"yolov5", "yolov8",       "yolov10", "yolox", "rtdetr",
                                        "detr",   "detr-sigmoid", "deim",    "yunet", "scrfd"};

struct Labels {
  std::map<int, std::string> names;
  std::string origin;

  // The id in digits, where it has no name.
  std::string of(int id) const;
  int64_t count() const { return names.empty() ? 0 : int64_t{names.rbegin()->first} + 1; }
};

// A recipe, and how it follows when the input has another size.
struct Preprocessing {
  Recipe recipe;
  double crop_share = 1;  // Of the frame's sides, which the input keeps.
  std::string origin;     // Empty for a guess.
  std::string doubt;      // Why the recipe may differ from the source's own, if it may.

  void set_size(Size size);
};

struct Config {
  std::optional<Preprocessing> preprocessing;
  Labels labels;
  int64_t classes = 0;  // As many as config.json labels, whatever labels take their place.
  std::optional<TaskKind> task;
  std::optional<Layout> layout;
  std::optional<Size> size;   // Of the input, where no more of the preprocessing is stated.
  bool has_alphabet = false;  // The labels are the characters of a model that reads text.
  bool multi_label = false;   // The classes do not exclude each other.
  int keypoints = 0, keypoint_values = 3;
  std::string yolo_origin;   // Set when the metadata is Ultralytics'.
  bool from_yolov5 = false;  // Its repository's exports state less than those of the later package.
};

// `labels_path` may be empty. Fails, naming the file or key, on one that cannot be understood.
Config read_config(const onnx::Header& header, const std::string& model_path, const std::string& labels_path);

// The metadata entries that make a copy of the model behave the same in another folder and without flags.
std::map<std::string, std::string> self_description(const onnx::Header& header, const std::string& model_path,
                                                    const TaskOptions& options);
// Fills what the options leave open from such metadata.
TaskOptions with_stored_options(const onnx::Header& header, TaskOptions options);

// The files that read_config() takes, by the metadata keys that can stand for them.
std::map<std::string, std::string> config_files(const onnx::Header& header, const std::string& model_path,
                                                const std::string& labels_path);

// A config file's text, and its path or metadata key for messages.
struct Document {
  std::string text, origin;
};

// timm's and Hugging Face's config.json, and the latter's preprocessor_config.json.
void read_hub_configs(const std::optional<Document>& model, const std::optional<Document>& processor,
                      Config& config);
void read_ultralytics(const std::map<std::string, std::string>& metadata, Config& config);

constexpr std::array<float, 3> kImageNetMean{0.485F, 0.456F, 0.406F},
    kImageNetDeviation{0.229F, 0.224F, 0.225F};

}  // namespace darter::vision
