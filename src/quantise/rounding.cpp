#include "quantise/rounding.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/f8.h"
#include "quantise/weights.h"

namespace darter::quantise {
namespace {

using Range = std::pair<float, float>;

ir::Grid grid_for(const Range& range) {
  const auto [low, high] = range;
  const float step = std::max((high - low) / UINT8_MAX, kTiny);
  return {step, static_cast<int>(std::lround(-low / step))};
}

// The variance that rounding the input and the weights adds to the layers' results, in all.
double noise_of(const std::vector<const Layer*>& layers, const Statistics& statistics,
                const std::vector<float>& factors) {
  const double step = grid_for(statistics.range(factors)).step;
  double noise = 0;
  for (const Layer* layer : layers) {
    std::vector<float> weights = layer->by_filter();
    std::vector<double> largest(layer->filters()), power(layer->filters());
    each_run(*layer, weights, [&](int64_t filter, int64_t c, std::span<float> taps) {
      for (const float weight : taps) {
        const double moved = weight / factors[c];
        noise += moved * moved * step * step;
        largest[filter] = std::max(largest[filter], std::abs(moved) / INT8_MAX);
        power[filter] += statistics.mean_square[c] * factors[c] * factors[c];
      }
    });
    for (size_t filter = 0; filter < power.size(); ++filter)
      noise += largest[filter] * largest[filter] * power[filter];
  }
  return noise;
}

// SmoothQuant (Xiao et al., 2023): a channel with outliers is scaled down, and its weights up.
std::vector<float> evening_factors(const Network& network, const std::string& input,
                                   const Statistics& statistics) {
  std::vector<const Layer*> layers;
  for (const Layer& layer : network.layers()) {
    if (layer.input() == input) layers.push_back(&layer);
  }
  const size_t channels = statistics.mean.size();
  const auto fits = [&](const Layer* layer) { return layer->groups * layer->group_channels() == channels; };
  if (layers.empty() || !std::ranges::all_of(layers, fits)) return {};
  // A vector shows one value of a channel in each frame, so on other frames an evened channel is clipped now
  // and then. The last layer bears that, but in a squeeze-and-excite it shifts the gates of a whole image.
  if (statistics.is_vector && layers.back() != &network.layers().back()) return {};
  std::vector<float> reach(channels), weight(channels);
  for (const Statistics::Extremes& frame : statistics.frames) {
    for (size_t c = 0; c < channels; ++c) reach[c] = std::max({reach[c], frame.highest[c], -frame.lowest[c]});
  }
  for (const Layer* layer : layers) {
    std::vector<float> weights = layer->by_filter();
    each_run(*layer, weights, [&](int64_t /*filter*/, int64_t c, std::span<float> taps) {
      for (const float value : taps) weight[c] = std::max(weight[c], std::abs(value));
    });
  }
  // A channel that was quiet on these frames need not be on others, so none is raised by much.
  constexpr float kWidest = 64;
  const float least_reach = std::max(std::ranges::max(reach) / kWidest, kTiny);
  const float least_weight = std::max(std::ranges::max(weight) / kWidest, kTiny);
  // The factors cost a pass over the tensor where a layer in 8 bits could have written it, or where it is
  // shared, unless they fold into that layer.
  const bool fused = network.layer_that_writes(input) >= 0 || network.producer(input) == nullptr ||
                     network.producer(input)->type == "Concat" || !network.sources_of(input).empty();
  const bool costs =
      (fused && !network.absorbs_factors(input)) || network.readers(input).size() > layers.size();
  double least = noise_of(layers, statistics, std::vector<float>(channels, 1)) / (costs ? 6 : 1.5);
  std::vector<float> best;
  for (const float share : {0.5F, 0.75F}) {
    std::vector<float> factors(channels);
    for (size_t c = 0; c < channels; ++c) {
      factors[c] = std::pow(std::max(weight[c] / least_weight, 1.0F), 1 - share) /
                   std::pow(std::max(reach[c] / least_reach, 1.0F), share);
    }
    const double noise = noise_of(layers, statistics, factors);
    if (noise >= least) continue;
    least = noise;
    best = std::move(factors);
  }
  return best;
}

// 8-bit floats have the same relative error at any size. So nothing is evened out, and room to spare is free.
ir::Grid f8_grid_for(const Range& range) {
  constexpr float kRoom = 4;
  return {std::max(kRoom * std::max(-range.first, range.second) / kLargestF8, kTiny), ir::Grid::kF8};
}

// Puts each layer's input on one grid with its sources, unless that leaves a layer too few steps.
void share_grids(const Network& network, const Calibration& calibration, Rounding& rounding) {
  constexpr float kCoarsest = 4;  // Over the step that a layer's input would have by itself.
  struct Group {
    std::vector<onnx::Name> tensors;
    Range range;
    float finest = std::numeric_limits<float>::infinity();
  };
  std::map<onnx::Name, Group> groups;
  for (const auto& [name, statistics] : calibration) groups[name] = {{name}, statistics.range({})};
  for (const Layer& layer : network.layers()) {
    Group& own = groups.at(layer.node->inputs[0]);
    own.finest = grid_for(own.range).step;
  }
  for (const Layer& layer : network.layers()) {
    const onnx::Name input = layer.node->inputs[0];
    for (const onnx::Name source : network.sources_of(input)) {
      const auto is_evened = [&](onnx::Name name) {
        return !rounding.inputs.find(name)->second.factors.empty();
      };
      Group both = groups.at(input);
      if (is_evened(input) || is_evened(source) || std::ranges::count(both.tensors, source) > 0) continue;
      const Group& other = groups.at(source);
      both.tensors.insert(both.tensors.end(), other.tensors.begin(), other.tensors.end());
      both.range = {std::min(both.range.first, other.range.first),
                    std::max(both.range.second, other.range.second)};
      both.finest = std::min(both.finest, other.finest);
      if (grid_for(both.range).step > kCoarsest * both.finest) continue;
      for (const onnx::Name name : both.tensors) {
        groups.at(name) = both;
        rounding.inputs.find(name)->second.grid = grid_for(both.range);
      }
    }
  }
}

}  // namespace

Rounding choose_rounding(const Network& network, const Calibration& calibration) {
  Rounding rounding;
  if (network.format() == Format::f8) {
    for (const auto& [name, statistics] : calibration)
      rounding.inputs[name].grid = f8_grid_for(statistics.range({}));
    for (const Layer& layer : network.layers())
      rounding.weights.push_back(round_to_f8(layer, calibration.at(layer.input())));
    return rounding;
  }
  for (const auto& [name, statistics] : calibration) {
    RoundedInput& input = rounding.inputs[name];
    input.factors = evening_factors(network, name, statistics);
    input.grid = grid_for(statistics.range(input.factors));
  }
  share_grids(network, calibration, rounding);
  for (const Layer& layer : network.layers())
    rounding.weights.push_back(
        round_to_i8(layer, calibration.at(layer.input()), rounding.inputs.at(layer.input())));
  return rounding;
}

}  // namespace darter::quantise
