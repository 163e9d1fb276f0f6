#pragma once

#include "evaluate/average_precision.h"

namespace darter::evaluate {

struct Figure {
  std::string key, heading;  // For JSON, and for people.
  std::optional<double> value;
};

// Judges one model's results on a data set.
class Scorer {
 public:
  // Fails unless the task suits the data. `warnings` gets what the reader should know.
  Scorer(const DataSet& data, TaskKind task, const std::vector<std::string>& labels,
         std::vector<std::string>& warnings);

  // Fails, and leaves the picture out, if its labels are for another size.
  void add(const Example& example, const Result& result);

  int64_t pictures() const { return pictures_; }
  std::vector<Figure> figures() const;
  // Top-1 accuracy or the boxes' mAP, by the data's class id.
  std::map<int, double> by_class() const;
  // The share of the pictures on which two classifiers choose the same class.
  std::optional<double> agreement_with(const Scorer& other) const;

 private:
  void add_classes(const Example& example, const Result& result);

  const DataSet& data_;
  std::map<int, int> classes_;  // From the model's ids to the data's.
  bool has_masks_ = false;
  int64_t pictures_ = 0, first_ = 0, among_five_ = 0;
  std::map<int, std::pair<int64_t, int64_t>> right_and_all_;
  std::map<const Example*, int> choices_;
  AveragePrecision boxes_{false}, masks_{true};
};

}  // namespace darter::evaluate
