#include "evaluate/average_precision.h"

#include <algorithm>

namespace darter::evaluate {
namespace {

constexpr size_t kMostDetections = 100;  // Of one class in one picture.
constexpr int kRecalls = 101;

bool has_size(double area, int size) {
  constexpr double kLeast[] = {0, 0, 32 * 32, 96 * 96}, kMost[] = {1e10, 32 * 32, 96 * 96, 1e10};
  return area >= kLeast[size] && area <= kMost[size];
}

double box_area(const Detection& found) {
  return (double{found.box[2]} - found.box[0]) * (double{found.box[3]} - found.box[1]);
}

double shared_box_area(const Detection& found, const Object& object) {
  const auto length = [&](int axis) {
    return std::max(0.0, std::min<double>(found.box[axis + 2], object.box[axis] + object.box[axis + 2]) -
                             std::max<double>(found.box[axis], object.box[axis]));
  };
  return length(0) * length(1);
}

// The object that a detection takes: the free one that it overlaps most, and one that counts before any that
// does not. -1 for none.
int best_match(const std::vector<double>& overlaps, double threshold, const std::vector<bool>& taken,
               const std::vector<bool>& ignored) {
  for (const bool among_ignored : {false, true}) {
    int best = -1;
    for (int index = 0; index < overlaps.size(); ++index) {
      if (ignored[index] == among_ignored && !taken[index] &&
          overlaps[index] >= (best < 0 ? threshold : overlaps[best]))
        best = index;
    }
    if (best >= 0) return best;
  }
  return -1;
}

struct Mean {
  double sum = 0;
  int count = 0;

  void add(double value) {
    sum += value;
    ++count;
  }
  std::optional<double> value() const { return count > 0 ? std::optional(sum / count) : std::nullopt; }
};

}  // namespace

void AveragePrecision::add(const std::vector<Object>& objects, const std::vector<Detection>& detections) {
  std::map<int, std::pair<std::vector<const Object*>, std::vector<const Detection*>>> groups;
  for (const Object& object : objects) groups[object.id].first.push_back(&object);
  for (const Detection& found : detections) groups[found.id].second.push_back(&found);
  for (const auto& [id, group] : groups) add_class(group.first, group.second, classes_[id]);
}

void AveragePrecision::add_class(const std::vector<const Object*>& objects,
                                 std::vector<const Detection*> detections, Class& found) const {
  std::stable_sort(detections.begin(), detections.end(),
                   [](const Detection* a, const Detection* b) { return a->score > b->score; });
  detections.resize(std::min(detections.size(), kMostDetections));
  std::vector<double> object_areas;
  for (const Object* object : objects)
    object_areas.push_back(of_masks_ ? static_cast<double>(area_of(object->mask))
                                     : object->box[2] * object->box[3]);

  const size_t first = found.detections.size();
  std::vector<double> areas;
  std::vector<std::vector<double>> overlaps;
  for (const Detection* detection : detections) {
    found.detections.push_back({detection->score});
    const double area =
        areas.emplace_back(of_masks_ ? static_cast<double>(area_of(detection->mask)) : box_area(*detection));
    std::vector<double>& row = overlaps.emplace_back();
    for (const Object* object : objects) {
      const double both = of_masks_ ? static_cast<double>(shared_area(detection->mask, object->mask))
                                    : shared_box_area(*detection, *object);
      // Any part of a crowd may be found.
      row.push_back(both > 0 ? both / (object->crowd ? area : area + object_areas[row.size()] - both) : 0);
    }
  }

  for (int size = 0; size < kSizes; ++size) {
    std::vector<bool> ignored;
    for (const Object* object : objects)
      ignored.push_back(object->crowd ||
                        !has_size(object->area.value_or(object_areas[ignored.size()]), size));
    found.objects[size] += std::count(ignored.begin(), ignored.end(), false);
    for (int threshold = 0; threshold < kThresholds; ++threshold) {
      std::vector<bool> taken(objects.size());
      for (size_t index = 0; index < detections.size(); ++index) {
        const int match = best_match(overlaps[index], 0.5 + threshold * ((0.95 - 0.5) / 9), taken, ignored);
        if (match >= 0) taken[match] = !objects[match]->crowd;
        const bool counts = match >= 0 ? !ignored[match] : has_size(areas[index], size);
        found.detections[first + index].verdicts[size][threshold] = !counts      ? Verdict::ignored
                                                                    : match >= 0 ? Verdict::right
                                                                                 : Verdict::wrong;
      }
    }
  }
}

std::pair<double, double> AveragePrecision::curve_of(const Class& sorted, int size, int threshold) {
  std::vector<double> precisions;  // At each right detection.
  double seen = 0;
  for (const Judged& detection : sorted.detections) {
    const Verdict verdict = detection.verdicts[size][threshold];
    if (verdict != Verdict::ignored) ++seen;
    if (verdict == Verdict::right) precisions.push_back(static_cast<double>(precisions.size() + 1) / seen);
  }
  for (size_t i = precisions.size(); i > 1; --i)
    precisions[i - 2] = std::max(precisions[i - 2], precisions[i - 1]);
  const auto recall = [&](size_t right) {
    return static_cast<double>(right) / static_cast<double>(sorted.objects[size]);
  };
  double sum = 0;
  size_t index = 0;
  for (int step = 0; step < kRecalls; ++step) {
    while (index < precisions.size() && recall(index + 1) < step * 0.01) ++index;
    if (index < precisions.size()) sum += precisions[index];
  }
  return {sum / kRecalls, recall(precisions.size())};
}

Precisions AveragePrecision::result() const {
  std::array<Mean, kSizes> sizes;
  std::array<Mean, kThresholds> thresholds;
  Mean recalls;
  std::map<int, double> by_class;
  for (auto [id, found] : classes_) {
    std::stable_sort(found.detections.begin(), found.detections.end(),
                     [](const Judged& a, const Judged& b) { return a.score > b.score; });
    for (int size = 0; size < kSizes; ++size) {
      for (int threshold = 0; threshold < kThresholds && found.objects[size] > 0; ++threshold) {
        const auto [precision, recall] = curve_of(found, size, threshold);
        sizes[size].add(precision);
        if (size > 0) continue;
        thresholds[threshold].add(precision);
        recalls.add(recall);
        by_class[id] += precision / kThresholds;
      }
    }
  }
  return {sizes[0].value(), thresholds[0].value(), thresholds[5].value(), sizes[1].value(),
          sizes[2].value(), sizes[3].value(),      recalls.value(),       by_class};
}

}  // namespace darter::evaluate
