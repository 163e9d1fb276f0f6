#pragma once

#include "vision/setup.h"
#include "vision/task.h"

namespace darter::vision {

// A task that gives `task` the pieces of one picture at a time, and joins their boxes or their pictures.
std::unique_ptr<Task> in_tiles(std::unique_ptr<Task> task, plan::Context& context, Tiling tiling,
                               const Recipe& recipe);

}  // namespace darter::vision
