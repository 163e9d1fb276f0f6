// Rounds a layer's weights, once its input has a grid.
#pragma once

#include "quantise/rounding.h"

namespace darter::quantise {

// The least step, which keeps a tensor of zeros from dividing by zero.
constexpr float kTiny = 1e-12F;

// Calls visit(filter, channel of the input, taps) for each run of by_filter().
template <class Visit>
void each_run(const Layer& layer, std::span<float> weights, Visit visit) {
  const int64_t channels = layer.group_channels(), taps = layer.taps(), filters = layer.filters();
  for (int64_t filter = 0; filter < filters; ++filter) {
    const int64_t first = filter / (filters / layer.groups) * channels;
    for (int64_t c = 0; c < channels; ++c)
      visit(filter, first + c, weights.subspan((filter * channels + c) * taps, taps));
  }
}

RoundedWeights round_to_i8(const Layer& layer, const Statistics& statistics, const RoundedInput& input);
RoundedWeights round_to_f8(const Layer& layer, const Statistics& statistics);

}  // namespace darter::quantise
