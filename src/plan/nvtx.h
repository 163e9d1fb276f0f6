#pragma once

#include <string>

#include "plan/schedule.h"

namespace darter::plan {

// Names a span of host time, and the kernels queued in it, in Nsight's tools. NVTX comes with the CUDA
// toolkit, so in a build without that it does nothing.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name);
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange();
};

// A step's first ONNX node and its kernel.
std::string label_of(const Schedule& schedule, int step);

}  // namespace darter::plan
