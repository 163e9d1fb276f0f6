#include "profile/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace darter::profile {
namespace {

using plan::Lane;

constexpr double kLongestWarmUp = 0.3;  // Seconds: enough for clocks to rise and caches to fill.
constexpr int kMostWarmUpRuns = 200;
// Runs are queued in bursts, so that a GPU does not idle while the host launches the next one.
constexpr double kBurstSeconds = 0.02;
constexpr int kLongestBurst = 64;

// Gives the seconds that the last run took.
double warm_up(plan::Lanes& lanes, const Limit& limit, const std::function<void()>& queue) {
  const double end = now() + std::min(kLongestWarmUp, limit.seconds / 4);
  for (int runs = 1;; ++runs) {
    const double start = now();
    queue();
    lanes.wait(Lane::compute);
    if (now() >= end || runs == kMostWarmUpRuns) return now() - start;
  }
}

}  // namespace

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Timing time_runs(plan::Lanes& lanes, const Limit& limit, const std::function<void()>& queue) {
  const double one_run = warm_up(lanes, limit, queue);
  const auto burst = static_cast<size_t>(std::clamp<double>(kBurstSeconds / one_run, 1, kLongestBurst));
  std::vector<std::unique_ptr<plan::Event>> marks(burst + 1);
  for (std::unique_ptr<plan::Event>& mark : marks) mark = lanes.make_event();

  std::vector<double> times;
  const double end = now() + limit.seconds;
  while (times.empty() || (times.size() < limit.repeats && now() < end)) {
    const size_t count = std::min(burst, limit.repeats - times.size());
    marks[0]->record(Lane::compute);
    for (size_t run = 1; run <= count; ++run) {
      queue();
      marks[run]->record(Lane::compute);
    }
    marks[count]->wait();
    for (size_t run = 1; run <= count; ++run)
      times.push_back(marks[run]->milliseconds_since(*marks[run - 1]));
  }

  std::sort(times.begin(), times.end());
  const size_t runs = times.size();
  return {(times[(runs - 1) / 2] + times[runs / 2]) / 2, times[ceil_div(runs * 99, 100) - 1], times[0],
          static_cast<int>(runs)};
}

}  // namespace darter::profile
