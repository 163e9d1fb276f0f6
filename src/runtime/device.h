#pragma once

#include <memory>
#include <string>

#include "darter/options.h"
#include "plan/device.h"

namespace darter::runtime {

// The device that the options name, which other models may be using. Only "auto" may settle for the CPU.
std::shared_ptr<plan::Device> open_device(const Options& options);

// "cpu" or "cuda:N".
std::string device_id(const plan::Device& device);

}  // namespace darter::runtime
