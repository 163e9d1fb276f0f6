// A MatMul that reads and writes its matrices where they lie, in either orientation.
#pragma once

#include "cuda/choice/family.h"

namespace darter::cuda {

// It splits a long depth only where the result is rows.
Candidate strided_matmul(const Card& card, const Site& site);

}  // namespace darter::cuda
