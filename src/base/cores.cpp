#include "base/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/shape.h"

namespace darter {
namespace {

// Zero when the file is missing or does not start with a number.
int64_t number_in(const std::string& path) {
  int64_t value = 0;
  std::ifstream(path) >> value;
  return value;
}

}  // namespace

int quota_in_cores(const std::string& root, std::string group) {
  int64_t tightest = 0;
  while (true) {
    // Version 2 has both numbers in one file, and version 1 has a file for each.
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(root + group + "/cpu.max") >> quota >> period)) {
      quota = number_in(root + "/cpu" + group + "/cpu.cfs_quota_us");
      period = number_in(root + "/cpu" + group + "/cpu.cfs_period_us");
    }
    if (quota > 0 && period > 0 && (tightest == 0 || ceil_div(quota, period) < tightest)) {
      tightest = ceil_div(quota, period);
    }
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return static_cast<int>(tightest);
    group.resize(slash);
  }
}

int usable_cores() {
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : static_cast<int>(std::thread::hardware_concurrency());
  // Each line is "number:controllers:group". Version 2 lists no controllers.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t start = line.find(":/");
    if (start == std::string::npos || (!line.starts_with("0::") && line.find("cpu") > start)) continue;
    const int quota = quota_in_cores("/sys/fs/cgroup", line.substr(start + 1));
    if (quota > 0) cores = std::min(cores, quota);
  }
  return std::max(cores, 1);
}

}  // namespace darter
