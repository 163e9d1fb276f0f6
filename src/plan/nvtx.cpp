#include "plan/nvtx.h"

#ifdef DARTER_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

#include "base/format.h"

namespace darter::plan {

#ifdef DARTER_NVTX
NvtxRange::NvtxRange(const char* name) { nvtxRangePushA(name); }
NvtxRange::~NvtxRange() { nvtxRangePop(); }
#else
NvtxRange::NvtxRange(const char* /*name*/) {}
NvtxRange::~NvtxRange() = default;
#endif

std::string label_of(const Schedule& schedule, int step) {
  const Step& unit = schedule.steps[step];
  const std::vector<std::string>& origins = schedule.layout.graph.nodes[unit.nodes.front()].origins;
  return origins.empty() ? unit.kernel : text("{} ({})", origins.front(), unit.kernel);
}

}  // namespace darter::plan
