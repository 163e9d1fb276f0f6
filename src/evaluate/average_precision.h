// COCO's average precision, as pycocotools computes it.
#pragma once

#include "evaluate/data_set.h"

namespace darter::evaluate {

// Each is absent if the data has no object for it.
struct Precisions {
  std::optional<double> map, map50, map75, small, medium, large, recall;
  std::map<int, double> by_class;
};

class AveragePrecision {
 public:
  explicit AveragePrecision(bool of_masks) : of_masks_(of_masks) {}

  // One picture. The objects are in its pixels, and the detections have the data's class ids.
  void add(const std::vector<Object>& objects, const std::vector<Detection>& detections);
  Precisions result() const;

  static constexpr int kThresholds = 10;  // IoU 0.5 to 0.95.
  static constexpr int kSizes = 4;        // All, small, medium and large.

 private:
  enum class Verdict : uint8_t { wrong, right, ignored };
  struct Judged {
    float score;
    std::array<std::array<Verdict, kThresholds>, kSizes> verdicts;
  };
  struct Class {
    std::vector<Judged> detections;
    std::array<int64_t, kSizes> objects{};
  };

  void add_class(const std::vector<const Object*>& objects, std::vector<const Detection*> detections,
                 Class& found) const;
  // The mean precision over 101 recalls, and the highest recall.
  static std::pair<double, double> curve_of(const Class& sorted, int size, int threshold);

  bool of_masks_;
  std::map<int, Class> classes_;
};

}  // namespace darter::evaluate
