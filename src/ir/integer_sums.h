#pragma once

#include "base/array.h"

namespace darter::ir {

// For a kernel that multiplies i8 weights by x as it is stored: the i32 that each filter's sum must start
// from to take x's zero point off.
Array starting_sums(const Array& weights, int x_zero);

}  // namespace darter::ir
