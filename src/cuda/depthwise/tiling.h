#pragma once

#include "cuda/choice/card.h"
#include "cuda/depthwise/depthwise.h"

namespace darter::cuda {

// Every tiling that fits in shared memory. There are none where the expansion's input is too wide.
std::vector<DepthwiseTiling> depthwise_tilings(const Card& card, const DepthwiseSizes& sizes, int size,
                                               int stride, bool expands);

double microseconds_of(const Card& card, const DepthwiseSizes& sizes, const DepthwiseTiling& tiling);

// As in "depthwise_14x2x1", for 14 rows, 2 strips and 1 chunk.
std::string name_of(const DepthwiseTiling& tiling);

}  // namespace darter::cuda
