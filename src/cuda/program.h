#pragma once

#include <memory>

#include "cuda/selection.h"
#include "cuda/workspace.h"

namespace darter::cuda {

// Binds the steps, which uploads the constants that the workspace lacks. The GPU must be current.
std::unique_ptr<plan::Program> make_program(Workspace& workspace, Selection selection);

}  // namespace darter::cuda
