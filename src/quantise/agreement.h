#pragma once

#include <string_view>

#include "darter/result.h"

namespace darter::quantise {

// How far two models' results for the same frames are the same, in the terms of their task.
class Agreement {
 public:
  // Boxes count from this score on. Weaker ones should be there too, to be matched with.
  static constexpr float kCountedScore = 0.3F;

  static std::string_view meaning(TaskKind task);

  void add(const Result& original, const Result& other);
  // From 0 to 1, and 1 if there was nothing to compare.
  double share() const { return total_ > 0 ? same_ / total_ : 1; }
  double compared() const { return total_; }

 private:
  void add(double same, double total = 1) {
    same_ += same;
    total_ += total;
  }

  double same_ = 0, total_ = 0;
};

}  // namespace darter::quantise
