// The grid of each layer's input, and its weights as bytes.
#pragma once

#include "ir/function.h"
#include "quantise/calibration.h"

namespace darter::quantise {

struct RoundedInput {
  ir::Grid grid;
  // By channel, or empty. They even out the channels before the rounding, and the weights undo that.
  std::vector<float> factors;
};

struct RoundedWeights {
  Array steps;  // u8 around kWeightZero, or the bytes of 8-bit floats, in the shape of the original.
  std::vector<float> scales;
  std::vector<float> correction;  // What the bias must gain to keep each filter's mean.
};

// With i8 weights, ONNX Runtime's sums saturate on processors without VNNI. With u8 they do not.
constexpr int kWeightZero = 128;

struct Rounding {
  std::map<std::string, RoundedInput, std::less<>> inputs;
  std::vector<RoundedWeights> weights;  // By layer.
};

Rounding choose_rounding(const Network& network, const Calibration& calibration);

}  // namespace darter::quantise
