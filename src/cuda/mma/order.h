#pragma once

#include "darter/types.h"

namespace darter::cuda {

constexpr int kOrderedFilters = 32;

// The run of neighbouring filters that a lane holds, in a warp that has this many. A run of u8 fills 16 bytes
// if it can.
constexpr int run_of(DType type, int filters) { return type == DType::u8 && filters % 64 == 0 ? 16 : 8; }

// The filter that a column of the tensor cores' right operand holds. A lane gets columns 2q and 2q + 1 of
// every eight, and this makes those of 4 kRun columns a run of kRun neighbouring filters. It only moves bits,
// so it can be applied to the parts of a sum that share none.
template <int kRun = kOrderedFilters / 4>
constexpr int filter_at(int column) {
  return (column & ~(4 * kRun - 2)) | (column >> 1 & 3) * kRun | (column >> 3 & (kRun / 2 - 1)) << 1;
}

}  // namespace darter::cuda
