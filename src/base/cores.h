#pragma once

#include <string>

namespace darter {

// The cores in the process's affinity mask, or fewer if its control group grants less time than that.
int usable_cores();

// The tightest CPU quota, in cores and rounded up, of the control group `group` under `root` and of those
// that contain it. Zero if there is none.
int quota_in_cores(const std::string& root, std::string group);

}  // namespace darter
