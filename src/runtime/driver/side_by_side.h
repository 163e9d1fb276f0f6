#pragma once

#include "onnx/script/script.h"
#include "plan/device.h"

namespace darter::runtime {

// Runs a stretch of host steps on the threads of a CPU, each as soon as those that it awaits are done. A
// detector has a chain of them for each class or each level of its pyramid. Throws what a step threw.
void run_side_by_side(plan::Device& cpu, std::span<const onnx::Step> stretch,
                      const std::function<void(const onnx::Step&)>& run);

}  // namespace darter::runtime
