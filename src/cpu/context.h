// One model on a CPU: its packed weights, its arena and its programs.
#pragma once

#include <memory>

#include "cpu/machine.h"
#include "cpu/teams.h"
#include "plan/device.h"

namespace darter::cpu {

// A device, and the parts of it that its contexts work with.
struct DeviceParts {
  std::shared_ptr<plan::Device> device;
  plan::Lanes& lanes;
  const Machine& machine;
  Teams& teams;
};

std::unique_ptr<plan::Context> make_context(DeviceParts parts);

}  // namespace darter::cpu
