#include "evaluate/scorer.h"

#include <algorithm>

#include "base/format.h"
#include "base/tasks.h"

namespace darter::evaluate {
namespace {

bool has_outline(const Object& object) { return !object.polygons.empty() || !object.mask.empty(); }

void add_figures(const Precisions& found, const std::string& key, const std::string& heading,
                 std::vector<Figure>& figures) {
  figures.insert(figures.end(), {{key + "map", heading + "mAP50-95", found.map},
                                 {key + "map50", heading + "mAP50", found.map50},
                                 {key + "map75", heading + "mAP75", found.map75},
                                 {key + "map_small", heading + "mAP, small", found.small},
                                 {key + "map_medium", heading + "mAP, medium", found.medium},
                                 {key + "map_large", heading + "mAP, large", found.large},
                                 {key + "recall", heading + "average recall", found.recall}});
}

}  // namespace

Scorer::Scorer(const DataSet& data, TaskKind task, const std::vector<std::string>& labels,
               std::vector<std::string>& warnings)
    : data_(data) {
  const bool finds_objects = task == TaskKind::detect || task == TaskKind::segment || task == TaskKind::pose;
  if (data.has_objects ? !finds_objects : task != TaskKind::classify) {
    fail("the data has {}, but the model's task is {}; see --task",
         data.has_objects ? "boxes, which measure a detector" : "class folders, which measure a classifier",
         kTaskNames[static_cast<int>(task)]);
  }
  classes_ = match_classes(data, labels, warnings);
  if (task != TaskKind::segment) return;
  std::vector<std::string> without;
  for (const Example& example : data.examples) {
    if (!std::all_of(example.objects.begin(), example.objects.end(), has_outline))
      without.push_back(example.path);
  }
  has_masks_ = without.empty();
  if (!has_masks_)
    warnings.push_back(text("only boxes are measured, since objects have no outline in {}", listed(without)));
}

void Scorer::add_classes(const Example& example, const Result& result) {
  // Ids below zero stand for the model's classes that the data lacks.
  const auto id_of = [&](const Classification& found) {
    return classes_.contains(found.id) ? classes_[found.id] : -1 - found.id;
  };
  const auto found = std::find_if(result.classes.begin(), result.classes.end(),
                                  [&](const Classification& each) { return id_of(each) == example.id; });
  const int64_t rank = found == result.classes.end() ? INT64_MAX : found - result.classes.begin();
  first_ += rank == 0 ? 1 : 0;
  among_five_ += rank < 5 ? 1 : 0;
  right_and_all_[example.id].first += rank == 0 ? 1 : 0;
  ++right_and_all_[example.id].second;
  if (!result.classes.empty()) choices_[&example] = id_of(result.classes[0]);
}

void Scorer::add(const Example& example, const Result& result) {
  if (example.width > 0 && (example.width != result.width || example.height != result.height)) {
    fail("its labels are for {}x{} pixels, but it is displayed at {}x{}", example.width, example.height,
         result.width, result.height);
  }
  ++pictures_;
  if (!data_.has_objects) return add_classes(example, result);

  std::vector<Object> objects = example.objects;
  const auto to_pixels = [&](auto& values) {
    for (size_t i = 0; example.width == 0 && i < values.size(); ++i)
      values[i] *= i % 2 == 0 ? result.width : result.height;
  };
  for (Object& object : objects) {
    to_pixels(object.box);
    for (Polygon& polygon : object.polygons) to_pixels(polygon);
    if (has_masks_ && object.mask.empty()) object.mask = filled(object.polygons, result.width, result.height);
  }
  std::vector<Detection> detections;
  for (const Detection& found : result.detections) {
    if (classes_.contains(found.id)) detections.emplace_back(found).id = classes_[found.id];
  }
  boxes_.add(objects, detections);
  if (has_masks_) masks_.add(objects, detections);
}

std::vector<Figure> Scorer::figures() const {
  const auto share = [&](int64_t count) {
    return static_cast<double>(count) / static_cast<double>(pictures_);
  };
  if (!data_.has_objects) return {{"top1", "top-1", share(first_)}, {"top5", "top-5", share(among_five_)}};
  std::vector<Figure> figures;
  add_figures(boxes_.result(), "", "", figures);
  if (has_masks_) add_figures(masks_.result(), "mask_", "mask ", figures);
  return figures;
}

std::map<int, double> Scorer::by_class() const {
  std::map<int, double> shares = boxes_.result().by_class;
  for (const auto& [id, counts] : right_and_all_)
    shares[id] = static_cast<double>(counts.first) / static_cast<double>(counts.second);
  return shares;
}

std::optional<double> Scorer::agreement_with(const Scorer& other) const {
  if (choices_.empty()) return std::nullopt;
  const auto same = std::count_if(choices_.begin(), choices_.end(), [&](const auto& choice) {
    const auto found = other.choices_.find(choice.first);
    return found != other.choices_.end() && found->second == choice.second;
  });
  return static_cast<double>(same) / static_cast<double>(choices_.size());
}

}  // namespace darter::evaluate
