// A Resize that makes more lines than it reads.
#pragma once

#include <optional>

#include "cpu/operation.h"

namespace darter::cpu {

// Nothing for any other Resize, or for a result whose lines are neither whole pixels nor planes.
std::optional<Operation> prepare_enlarging(const Preparation& preparation, const ir::Node& node);

}  // namespace darter::cpu
