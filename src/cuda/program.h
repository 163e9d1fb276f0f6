#pragma once

#include <memory>

#include "cuda/choice/choose.h"
#include "cuda/workspace.h"

namespace darter::cuda {

// Binds the steps, which uploads the constants that the workspace lacks. The GPU must be current.
std::unique_ptr<plan::Program> make_program(Workspace& workspace, ChosenPlan chosen);

}  // namespace darter::cuda
