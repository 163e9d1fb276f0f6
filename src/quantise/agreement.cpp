#include "quantise/agreement.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace darter::quantise {
namespace {

constexpr float kLeastOverlap = 0.7F, kLargestScoreChange = 0.15F;

bool is_same(const Detection& a, const Detection& b) {
  const auto common = [&](int axis) {
    return std::max(std::min(a.box[axis + 2], b.box[axis + 2]) - std::max(a.box[axis], b.box[axis]), 0.0F);
  };
  const auto area = [](const Detection& one) {
    return (one.box[2] - one.box[0]) * (one.box[3] - one.box[1]);
  };
  const float both = common(0) * common(1);
  return a.id == b.id && both >= kLeastOverlap * (area(a) + area(b) - both) &&
         std::abs(a.score - b.score) <= kLargestScoreChange;
}

// One less the error, as a share of the original's size.
template <class Values>
double closeness(const Values& original, const Values& other) {
  if (original.size() != other.size()) return 0;
  double error = 0, size = 0;
  for (size_t i = 0; i < original.size(); ++i) {
    if (!std::isfinite(static_cast<double>(original[i]))) continue;
    error += std::pow(static_cast<double>(original[i]) - other[i], 2);
    size += std::pow(original[i], 2);
  }
  return error == 0 ? 1 : error < size ? 1 - std::sqrt(error / size) : 0;
}

template <class T>
std::span<const T> elements_of(const Tensor& tensor) {
  return {static_cast<const T*>(tensor.data()), static_cast<size_t>(tensor.size())};
}

std::vector<int> class_map(const Result& result) {
  std::vector<int> classes(static_cast<size_t>(result.width) * result.height, -1);
  for (const Segment& segment : result.segments) {
    auto pixel = classes.begin();
    for (size_t run = 0; run < segment.mask.size(); pixel += segment.mask[run++]) {
      if (run % 2 == 1) std::fill_n(pixel, segment.mask[run], segment.id);
    }
  }
  return classes;
}

}  // namespace

std::string_view Agreement::meaning(TaskKind task) {
  switch (task) {
    case TaskKind::classify: return "the same top class";
    case TaskKind::segment: return "the same objects, or pixels of the same class";
    case TaskKind::detect:
    case TaskKind::pose:
    case TaskKind::obb:
    case TaskKind::text: return "boxes that both models find";
    case TaskKind::embed: return "the cosine of the embeddings";
    case TaskKind::read: return "the same text";
    case TaskKind::raw:
    case TaskKind::depth:
    case TaskKind::image: break;
  }
  return "one less the relative error";
}

void Agreement::add(const Result& original, const Result& other) {
  if (!original.classes.empty())
    add(!other.classes.empty() && other.classes[0].id == original.classes[0].id ? 1 : 0);
  if (original.task == TaskKind::read) add(original.text == other.text ? 1 : 0);
  for (const auto& [these, those] : {std::pair(&original, &other), std::pair(&other, &original)}) {
    for (const Detection& box : these->detections) {
      const auto matches = [&](const Detection& match) { return is_same(box, match); };
      if (box.score >= kCountedScore)
        add(std::ranges::any_of(those->detections, matches) ? box.score : 0, box.score);
    }
  }
  if (!original.segments.empty()) {
    const std::vector<int> a = class_map(original), b = class_map(other);
    size_t same = 0;
    for (size_t i = 0; i < a.size(); ++i) same += a[i] == b[i] ? 1 : 0;
    add(static_cast<double>(same) / static_cast<double>(a.size()));
  }
  // Embeddings have unit length, so their distance gives the cosine.
  if (!original.embedding.empty())
    add(1 - std::pow(1 - closeness(original.embedding, other.embedding), 2) / 2);
  for (size_t i = 0; i < original.outputs.size(); ++i)
    add(closeness(original.outputs[i].data, other.outputs[i].data));
  if (original.task == TaskKind::depth)
    add(closeness(elements_of<float>(original.map), elements_of<float>(other.map)));
  if (original.task == TaskKind::image)
    add(closeness(elements_of<uint8_t>(original.map), elements_of<uint8_t>(other.map)));
}

}  // namespace darter::quantise
