#include "quantise/calibration.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/format.h"
#include "runtime/engine.h"

namespace darter::quantise {
namespace {

// A part of a model may need only some of the inputs.
std::vector<Array> run(runtime::Engine& engine, const onnx::Header& whole, const Frame& frame) {
  std::vector<runtime::Operand> inputs;
  for (const onnx::Signature& input : engine.model().header().inputs)
    inputs.push_back({frame[runtime::input_index(whole, input.name)].value});
  return engine.drive(inputs);
}

void add_frame(Statistics& statistics, const Array& tensor, bool channels_last, int64_t samples,
               std::minstd_rand& random) {
  const Shape& shape = tensor.shape();
  if (tensor.size() == 0) return;
  const int64_t channels = channels_last ? shape.back() : shape[1];
  const int64_t inner = channels_last ? 1 : tensor.size() / shape[0] / channels,
                count = tensor.size() / channels;
  const Array floats = tensor.to(DType::f32);
  const float* const values = floats.values<const float>().data();
  Statistics::Extremes extremes{std::vector<float>(channels), std::vector<float>(channels)};
  std::vector<float> sums(channels), squares(channels);
  for (const float* run = values; run != values + tensor.size();) {
    for (int64_t c = 0; c < channels; ++c) {
      float lowest = extremes.lowest[c], highest = extremes.highest[c], sum = 0, square = 0;
      for (const float* const end = run + inner; run != end; ++run) {
        lowest = std::min(lowest, *run);
        highest = std::max(highest, *run);
        sum += *run;
        square += *run * *run;
      }
      extremes.lowest[c] = lowest;
      extremes.highest[c] = highest;
      sums[c] += sum;
      squares[c] += square;
    }
  }
  statistics.is_vector = count == 1;
  statistics.frames.push_back(std::move(extremes));
  statistics.mean.resize(channels);
  statistics.mean_square.resize(channels);
  statistics.samples.resize(channels);
  const auto frames = static_cast<double>(statistics.frames.size());
  for (int64_t c = 0; c < channels; ++c) {
    statistics.mean[c] += (sums[c] / static_cast<double>(count) - statistics.mean[c]) / frames;
    statistics.mean_square[c] +=
        (squares[c] / static_cast<double>(count) - statistics.mean_square[c]) / frames;
    for (int64_t i = 0; i < std::min(samples, count); ++i) {
      const auto place = static_cast<int64_t>(random() % count);
      statistics.samples[c].push_back(values[(place / inner * channels + c) * inner + place % inner]);
    }
  }
}

}  // namespace

std::pair<float, float> Statistics::range(std::span<const float> factors) const {
  constexpr double kCoveredShare = 0.95;
  // A vector's largest values are its evidence for a class, and other frames show other classes.
  constexpr float kVectorRoom = 2;
  const auto extreme = [&](std::vector<float> Extremes::*side) {
    std::vector<float> by_frame{0};
    for (const Extremes& frame : frames) {
      float largest = 0;
      for (size_t c = 0; c < mean.size(); ++c)
        largest = std::max(largest, std::abs((frame.*side)[c]) * (factors.empty() ? 1 : factors[c]));
      by_frame.push_back(largest);
    }
    std::ranges::sort(by_frame);
    if (is_vector) return kVectorRoom * by_frame.back();
    return by_frame[static_cast<size_t>(std::ceil(kCoveredShare * static_cast<double>(frames.size())))];
  };
  return {-extreme(&Extremes::lowest), extreme(&Extremes::highest)};
}

Calibration calibrate(const onnx::Model& model, const Network& network, Options options,
                      std::span<const Frame> frames, const std::function<void()>& done) {
  constexpr int64_t kSamples = 1024;  // Of each channel.
  std::map<std::string, bool> channels_last;
  for (const Layer& layer : network.layers()) channels_last.emplace(layer.input(), !layer.is_conv());
  for (const Layer& layer : network.layers()) {
    for (const onnx::Name source : network.sources_of(layer.input())) channels_last.emplace(source, false);
  }
  std::vector<std::string> names;
  names.reserve(channels_last.size());
  for (const auto& entry : channels_last) names.push_back(entry.first);
  options.precision = Precision::f32;
  runtime::Engine engine(model.ending_at(names), options);
  Calibration calibration;
  std::minstd_rand random(1);
  for (const Frame& frame : frames) {
    const std::vector<Array> tensors = run(engine, model.header(), frame);
    for (size_t i = 0; i < names.size(); ++i)
      add_frame(calibration[names[i]], tensors[i], channels_last[names[i]],
                ceil_div(kSamples, std::ssize(frames)), random);
    done();
  }
  for (const auto& [name, statistics] : calibration) {
    if (!std::ranges::all_of(statistics.mean_square, [](double value) { return std::isfinite(value); }))
      fail(
          "the tensor '{}' is not finite on these frames, so it cannot be quantised; `darter check` finds "
          "the cause",
          name);
  }
  return calibration;
}

std::vector<std::vector<Array>> outputs_for(const onnx::Model& model, const Options& options,
                                            std::span<const Frame> frames) {
  runtime::Engine engine(model, options);
  std::vector<std::vector<Array>> outputs;
  for (const Frame& frame : frames) outputs.push_back(run(engine, model.header(), frame));
  return outputs;
}

double squared_error(const std::vector<std::vector<Array>>& found,
                     const std::vector<std::vector<Array>>& expected) {
  double total = 0, count = 0;
  for (size_t frame = 0; frame < expected.size(); ++frame) {
    for (size_t output = 0; output < expected[frame].size(); ++output, ++count) {
      const std::vector<float> got = found[frame][output].floats(), want = expected[frame][output].floats();
      double error = 0, sum = 0, squares = 0;
      for (size_t i = 0; i < want.size(); ++i) {
        if (!std::isfinite(want[i])) continue;
        const double difference = (i < got.size() ? got[i] : 0) - want[i];
        error += difference * difference;
        sum += want[i];
        squares += double{want[i]} * want[i];
      }
      const double spread =
          want.size() > 1 ? squares - sum * sum / static_cast<double>(want.size()) : squares;
      if (error != 0) total += error < spread ? error / spread : 1;
    }
  }
  return total / std::max(count, 1.0);
}

}  // namespace darter::quantise
