#pragma once

namespace darter::cuda {

constexpr int kOrderedFilters = 32;

// The filter that a column of the tensor cores' right operand holds. A lane gets columns 2q and 2q + 1 of
// every eight, and this makes those of 32 columns filters 8q to 8q + 7. It only moves bits, so it can be
// applied to the parts of a sum that share none.
constexpr int filter_at(int column) {
  return (column & ~(kOrderedFilters - 2)) | (column >> 1 & 3) << 3 | (column >> 3 & 3) << 1;
}

}  // namespace darter::cuda
