// Recognises the face detectors, which have separate outputs for each stride.
#include <algorithm>

#include "base/format.h"
#include "vision/postprocess/head.h"

namespace darter::vision {
namespace {

constexpr int64_t kLandmarkValues = 10;  // The eyes, the nose and the corners of the mouth.

bool find_yunet_levels(const ir::Graph& graph, Head& head) {
  for (const int stride : {8, 16, 32}) {
    const auto named = [&](const char* part) { return output_named(graph, text("{}_{}", part, stride)); };
    const Head::Level level{named("cls"), named("obj"), named("bbox"), named("kps")};
    if (std::min({level.scores, level.objectness, level.boxes, level.landmarks}) < 0) return false;
    head.strides.push_back(stride);
    head.levels.push_back(level);
  }
  head.extras = kLandmarkValues;
  return true;
}

// SCRFD's outputs have no steady names. Three strides have two candidates in each cell, or five have one.
bool find_scrfd_levels(const ir::Graph& graph, Size input, Head& head) {
  const size_t outputs = graph.outputs.size(), levels = outputs % 5 == 0 ? 5 : 3;
  if (outputs != 2 * levels && outputs != 3 * levels) return false;
  const int64_t batch = graph.shape(graph.inputs[0].value)[0];
  for (int stride = 8; head.levels.size() < levels; stride *= 2) {
    const int64_t rows =
        batch * (levels == 3 ? 2 : 1) * ceil_div(input.width, stride) * ceil_div(input.height, stride);
    const auto with = [&](int64_t columns) {
      for (int i = 0; i < outputs; ++i) {
        const Shape& shape = graph.shape(graph.outputs[i].value);
        if (shape.size() >= 2 && shape.back() == columns && element_count(shape) == rows * columns) return i;
      }
      return -1;
    };
    const Head::Level level{.scores = with(1), .boxes = with(4), .landmarks = with(kLandmarkValues)};
    if (level.scores < 0 || level.boxes < 0 || (outputs == 3 * levels && level.landmarks < 0)) return false;
    head.strides.push_back(stride);
    head.levels.push_back(level);
  }
  head.extras = outputs == 3 * levels ? kLandmarkValues : 0;
  return true;
}

}  // namespace

std::optional<Head> find_face_head(const Evidence& evidence, std::optional<Layout> asked) {
  for (const Layout layout : {Layout::yunet, Layout::scrfd}) {
    Head head{.layout = layout, .classes = 1, .keypoint_values = 2};
    if (asked.value_or(layout) == layout &&
        (layout == Layout::yunet ? find_yunet_levels(evidence.graph, head)
                                 : find_scrfd_levels(evidence.graph, evidence.input, head))) {
      return head;
    }
  }
  return std::nullopt;
}

}  // namespace darter::vision
