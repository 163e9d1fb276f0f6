#include "quantise/weights.h"

#include <algorithm>
#include <cmath>

#include "base/f8.h"
#include "ir/integer.h"

namespace darter::quantise {
namespace {

// How far rounding moves each channel's mean. Values near zero, of which a Relu leaves many, all go one way.
std::vector<double> shifts_of(const Statistics& statistics, const RoundedInput& input) {
  std::vector<double> shifts(statistics.mean.size());
  const auto zero = static_cast<float>(input.grid.zero);
  for (size_t c = 0; c < shifts.size(); ++c) {
    const float factor = (input.factors.empty() ? 1 : input.factors[c]) / input.grid.step;
    for (const float value : statistics.samples[c]) {
      // What is clipped is too rare for so few samples to tell.
      const float steps = std::clamp(value * factor, -zero, UINT8_MAX - zero);
      shifts[c] += std::nearbyint(steps) - steps;
    }
    shifts[c] *= input.grid.step / static_cast<double>(statistics.samples[c].size());
  }
  return shifts;
}

// Widens the steps until the fast products of plain AVX2 are exact, which costs a fraction of a bit.
void bound_pairs(const Layer& layer, std::span<const float> weights, std::span<float> steps) {
  const int64_t channels = layer.group_channels(), taps = layer.taps();
  for (int64_t filter = 0; filter < layer.filters(); ++filter) {
    for (int64_t c = 0; c + 1 < channels; c += 2) {
      const float* even = &weights[(filter * channels + c) * taps];
      for (int64_t tap = 0; tap < taps; ++tap)
        steps[filter] = std::max(steps[filter], std::abs(even[tap] + even[taps + tap]) / ir::kMostPairSum);
    }
  }
}

// From weights [channel][tap] to their steps. Neighbouring pixels are alike, and so are a picture's colours,
// so a weight's error is handed on to its neighbours along each axis, whose errors then cancel much of it.
void round_filter(const Layer& layer, std::span<float> weights, float step) {
  const int64_t taps = layer.taps(), width = layer.is_conv() ? layer.weights.shape().back() : 1;
  const bool is_first = layer.group_channels() <= ir::kFewChannels;
  const float likeness = is_first ? 0.9F : 0.5F;
  std::vector<float> errors(weights.size());
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    const int64_t channel = i / taps, tap = i % taps;
    // How far back the neighbour on each axis lies, or zero.
    const int64_t back[] = {tap % width > 0 ? 1 : 0, tap >= width ? width : 0,
                            is_first && channel > 0 ? taps : 0};
    float wanted = weights[i] / step;
    for (unsigned axes = 1; axes < 8 && taps > 1; ++axes) {
      float share = -1;
      int64_t from = i;
      for (int axis = 0; axis < 3; ++axis) {
        if ((axes >> axis & 1U) == 0) continue;
        share *= back[axis] > 0 ? -likeness : 0;
        from -= back[axis];
      }
      wanted += share * errors[from];
    }
    const float partner = channel % 2 == 1 ? weights[i - taps] : 0;
    weights[i] = std::clamp(std::nearbyint(wanted), std::max<float>(-INT8_MAX, -ir::kMostPairSum - partner),
                            std::min<float>(INT8_MAX, ir::kMostPairSum - partner));
    errors[i] = wanted - weights[i];
  }
}

// From the order of by_filter().
Array as_in_file(const Layer& layer, std::span<float> bytes) {
  const Shape& shape = layer.weights.shape();
  const Array steps = Array::borrow(DType::f32, shape, bytes.data(), nullptr);
  return (layer.filter_axis == 0 ? steps : steps.view(shape, {1, shape[0]})).to(DType::u8);
}

}  // namespace

RoundedWeights round_to_i8(const Layer& layer, const Statistics& statistics, const RoundedInput& input) {
  std::vector<float> weights = layer.by_filter();
  const auto factor = [&](int64_t c) { return input.factors.empty() ? 1 : input.factors[c]; };
  RoundedWeights rounded{{}, std::vector<float>(layer.filters(), kTiny), std::vector<float>(layer.filters())};
  each_run(layer, weights, [&](int64_t filter, int64_t c, std::span<float> taps) {
    for (float& weight : taps) {
      weight /= factor(c);
      rounded.scales[filter] = std::max(rounded.scales[filter], std::abs(weight) / INT8_MAX);
    }
  });
  bound_pairs(layer, weights, rounded.scales);
  const std::vector<double> shifts = shifts_of(statistics, input);
  const bool has_means = shifts.size() == layer.groups * layer.group_channels();
  const std::vector<float> exact = weights;
  const size_t depth = weights.size() / layer.filters();
  for (int64_t filter = 0; filter < layer.filters(); ++filter)
    round_filter(layer, std::span(weights).subspan(filter * depth, depth), rounded.scales[filter]);
  each_run(layer, weights, [&](int64_t filter, int64_t c, std::span<float> taps) {
    for (float& steps : taps) {
      const float was = exact[&steps - weights.data()], now = steps * rounded.scales[filter];
      if (has_means)
        rounded.correction[filter] +=
            static_cast<float>((was - now) * statistics.mean[c] * factor(c) - now * shifts[c]);
      steps += kWeightZero;
    }
  });
  rounded.steps = as_in_file(layer, weights);
  return rounded;
}

RoundedWeights round_to_f8(const Layer& layer, const Statistics& statistics) {
  std::vector<float> weights = layer.by_filter();
  RoundedWeights rounded{{}, std::vector<float>(layer.filters(), kTiny), std::vector<float>(layer.filters())};
  each_run(layer, weights, [&](int64_t filter, int64_t /*c*/, std::span<float> taps) {
    for (const float weight : taps)
      rounded.scales[filter] = std::max(rounded.scales[filter], std::abs(weight) / kLargestF8);
  });
  const bool has_means = statistics.mean.size() == layer.group_channels();
  each_run(layer, weights, [&](int64_t filter, int64_t c, std::span<float> taps) {
    for (float& weight : taps) {
      const uint8_t byte = to_f8(weight / rounded.scales[filter]);
      if (has_means)
        rounded.correction[filter] +=
            static_cast<float>((weight - from_f8(byte) * rounded.scales[filter]) * statistics.mean[c]);
      weight = byte;
    }
  });
  rounded.steps = as_in_file(layer, weights);
  return rounded;
}

}  // namespace darter::quantise
