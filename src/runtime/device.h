#pragma once

#include <memory>
#include <string>

#include "darter/options.h"
#include "plan/device.h"

namespace darter::runtime {

// The device that the options name, which other models may be using. Only "auto" may settle for the CPU,
// and it warns if the machine seems to have a GPU.
std::shared_ptr<plan::Device> open_device(const Options& options);

// Why the first GPU cannot be used, or nothing if it can.
std::string gpu_problem();

// "cpu" or "cuda:N".
std::string device_id(const plan::Device& device);

}  // namespace darter::runtime
