// What the inputs of the layers look like on the user's frames.
#pragma once

#include <functional>
#include <span>

#include "darter/options.h"
#include "quantise/layers.h"

namespace darter::quantise {

// The model's inputs for one picture, in the order of its header.
using Frame = std::vector<onnx::Binding>;

struct Statistics {
  struct Extremes {
    std::vector<float> lowest, highest;
  };

  // Each is by channel.
  std::vector<Extremes> frames;
  std::vector<double> mean, mean_square;
  std::vector<std::vector<float>> samples;  // Some of its values, from every frame.
  bool is_vector = false;                   // A frame gives one value, as at a classifier's head.

  // What few frames exceed, with each channel times its factor. A rare outlier is not worth coarser steps.
  std::pair<float, float> range(std::span<const float> factors) const;
};

// By tensor: the input of each layer, and its sources. `done` is told of each frame.
using Calibration = std::map<std::string, Statistics, std::less<>>;
Calibration calibrate(const onnx::Model& model, const Network& network, Options options,
                      std::span<const Frame> frames, const std::function<void()>& done);

// The outputs for each frame, one after another.
std::vector<std::vector<Array>> outputs_for(const onnx::Model& model, const Options& options,
                                            std::span<const Frame> frames);
// The mean over the outputs of their squared error, as a share of their variance.
double squared_error(const std::vector<std::vector<Array>>& found,
                     const std::vector<std::vector<Array>>& expected);

}  // namespace darter::quantise
