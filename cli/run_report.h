#pragma once

#include <chrono>

#include "run_group.h"

namespace darter::cli {

// What `run` says on standard error: notices as they come, a progress bar on a terminal, and the summary.
class Report {
 public:
  static constexpr Seconds kInterval{0.1};

  explicit Report(RunGroup& run);

  // Cheap between intervals.
  void update();
  // Call before a result is printed, which may go to the same terminal.
  void make_way_for_output();
  void print_notices();
  void print_summary();

 private:
  void erase_bar();

  RunGroup& run_;
  const bool has_terminal_, shares_terminal_;
  bool bar_shown_ = false;
  std::chrono::steady_clock::time_point updated_;
};

}  // namespace darter::cli
