// Quantisers spell their weights in many ways: as integers with scales, as floats that are quantised on the
// spot, transposed or joined. Once folded they all are floats on a grid, which this finds again.
#pragma once

#include "base/array.h"

namespace darter::passes {

struct ByteFilters {
  Array weights, steps;  // Empty unless every filter is a step times bytes.
};

// The bytes are i8, or with `f8` 8-bit floats in an array of i8.
ByteFilters find_bytes(const Array& weights, bool f8);

}  // namespace darter::passes
