#pragma once

#include <algorithm>
#include <vector>

namespace darter::vision {

// Which of a model's findings are reported. Runs that share a batch may each have their own.
struct Selection {
  float min_score = -1;
  int top_k = 0;
  std::vector<int> classes;  // Sorted ids. Empty for all.

  bool takes(int id, float score) const {
    return score > min_score && (classes.empty() || std::binary_search(classes.begin(), classes.end(), id));
  }
  bool operator==(const Selection&) const = default;
};

}  // namespace darter::vision
