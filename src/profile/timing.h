#pragma once

#include <functional>
#include <vector>

#include "plan/device.h"

namespace darter::profile {

// A measurement ends at whichever comes first, after at least one run.
struct Limit {
  double seconds = 2;
  int repeats = 1'000'000;
};

// Milliseconds, by the device's clock.
struct Timing {
  double median = 0, p99 = 0, least = 0;
  int runs = 0;
};

// Warms up, and then times `queue`, which puts one run's work on the compute lane.
Timing time_runs(plan::Lanes& lanes, const Limit& limit, const std::function<void()>& queue);

// Seconds on a steady clock.
double now();

}  // namespace darter::profile
