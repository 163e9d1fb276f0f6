#pragma once

#include <memory>

#include "plan/device.h"

namespace darter::cuda {

// Zero when there is no GPU, no driver, or a driver that is too old.
int device_count();

// Whether the machine has a driver that does not say that there is no GPU. If so and the count is zero, the
// user probably meant to use one.
bool seems_to_have_gpu();

// All callers share one for each GPU. Fails with the cause when that GPU cannot be used.
std::shared_ptr<plan::Device> open_device(int ordinal);

}  // namespace darter::cuda
