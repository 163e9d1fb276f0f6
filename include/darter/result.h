#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "darter/error.h"
#include "darter/tensor.h"

namespace darter {

enum class TaskKind : std::uint8_t {
  classify,
  detect,
  segment,
  pose,
  embed,
  raw,
  obb,   ///< Oriented boxes.
  text,  ///< Where the lines of text are.
  read,  ///< What one line of text says.
  depth,
  image,  ///< A picture or a matte.
};

struct Result;

struct Classification {
  int id = 0;
  std::string label;
  float score = 0;
};

struct Keypoint {
  float x = 0, y = 0, score = 0;
};

/// COCO's uncompressed run-length code over the whole picture: column by column, the lengths of the runs that
/// lie outside and inside in turn.
using Mask = std::vector<std::uint32_t>;

struct Detection {
  int id = 0;
  std::string label;
  float score = 0;
  std::array<float, 4> box{};  ///< x1, y1, x2, y2 in the pixels of the picture as displayed.
  Mask mask;
  std::vector<Keypoint> keypoints;
  std::int64_t track = 0;  ///< From 1, and never reused within a source. Zero if it is in no confirmed track.
  /// The corners of an oriented box or a line of text, clockwise. `box` is the upright one around them.
  std::vector<std::array<float, 2>> polygon;
  /// What second models found in its region, each under its `name`, in the whole picture's coordinates.
  std::vector<Result> then;
};

/// A track crosses a line, or enters or leaves a zone.
struct Event {
  enum class Type : std::uint8_t { cross, enter, exit };
  /// The side on which the object ends, for someone who walks from the line's first point to its second.
  enum class Direction : std::uint8_t { left, right };

  Type type = Type::cross;
  std::string name;  ///< Of the line or zone.
  std::int64_t track = 0;
  std::string label;
  Direction direction = Direction::left;  ///< Of a crossing.
  double seconds = 0;                     ///< Of an exit: the time spent in the zone.
};

/// The crossings of a line so far, or the objects that are in a zone now.
struct Count {
  std::string name;
  bool is_zone = false;
  std::int64_t left = 0, right = 0, inside = 0;
};

/// One class's pixels in a semantic segmentation.
struct Segment {
  int id = 0;
  std::string label;
  Mask mask;
};

struct RawOutput {
  std::string name;
  std::vector<std::int64_t> shape;
  std::vector<double> data;
  /// For an output of 64-bit integers, which `data` holds exactly only up to 2^53. Otherwise empty.
  std::vector<std::int64_t> integers;
};

/// Where a picture lay in the model's input: its pixel (x, y) went to (x * scale[0] + offset[0], ...).
struct Fit {
  std::array<int, 2> size{};  ///< Width and height of the input.
  std::array<float, 2> scale{}, offset{};
};

/// What was found in one frame. `task` says which of the lists are filled.
struct Result {
  std::string source;
  std::int64_t frame = 0;
  double time = 0;  ///< Seconds, from the stream's own timestamps.
  int width = 0, height = 0;

  TaskKind task = TaskKind::raw;
  std::vector<Classification> classes;
  std::vector<Detection> detections;
  std::vector<Segment> segments;
  std::vector<float> embedding;
  std::vector<RawOutput> outputs;

  std::vector<Event> events;
  std::vector<Count> counts;  ///< Of each line, and then of each zone.

  std::string name;                 ///< RunOptions::name, or that of a second model.
  std::optional<double> wall_time;  ///< When a live source's frame arrived, in Unix seconds.

  std::string text;  ///< Of the task `read`, with its `score`.
  float score = 0;
  /// Of the task `depth`: f32 [height, width]. Of the task `image`: u8 [rows, columns, 1 or 3].
  Tensor map;
  std::string file;        ///< Where `map` was written, with RunOptions::output_dir.
  std::optional<Fit> fit;  ///< Of raw outputs.

  Tensor image;  ///< With RunOptions::keep_images, the frame as displayed: RGB, u8 [height, width, 3].
};

/// The line that `darter run` prints, without its newline.
DARTER_API std::string to_json(const Result& result);

}  // namespace darter
