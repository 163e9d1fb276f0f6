#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "darter/result.h"

namespace darter::analytics {

// A line that a detector's run has printed. Only what tracking needs is read, and the rest is passed on as
// the text that it is, since making a tree of each line would take far longer than tracking it.
class SavedLine {
 public:
  // Fails unless the text is such a line. It must last until the next call.
  void read(std::string_view line);
  // Leaves out the detections for which `is_kept` is false.
  template <class Test>
  void keep(Test is_kept) {
    size_t kept = 0;
    for (size_t i = 0; i < spans_.size(); ++i) {
      if (!is_kept(result.detections[i])) continue;
      spans_[kept] = spans_[i];
      if (kept != i) result.detections[kept] = std::move(result.detections[i]);
      ++kept;
    }
    spans_.resize(kept);
    result.detections.resize(kept);
  }
  // Appends the line with the result's tracks in place of its own. It loses its events and counts, and its
  // closing brace is left to the caller.
  void write(std::string& to) const;

  Result result;

 private:
  class Reader;

  std::vector<std::string_view> members_;  // An empty one stands for the detections.
  std::vector<std::string_view> detection_members_;
  std::vector<std::pair<size_t, size_t>> spans_;  // Of each detection among those.
};

}  // namespace darter::analytics
