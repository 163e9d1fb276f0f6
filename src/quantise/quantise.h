// From a model in floats to a standard ONNX file with as many layers in 8 bits as its results bear.
#pragma once

#include "quantise/calibration.h"

namespace darter::quantise {

struct Request {
  std::string path;
  Options options;
  std::vector<Frame> frames;  // To calibrate on.
  std::map<std::string, std::string> metadata;
  double least_agreement = 0;
  // From 0 to 1: how well the file with these bytes agrees with the original. It may stop early once that is
  // sure to be too little.
  std::function<double(const std::string& bytes)> agreement;
  std::function<void(std::string_view stage, size_t done, size_t total)> progress;
  Format format = Format::int8;
};

struct Outcome {
  std::string bytes;  // Empty if no layer could go into 8 bits.
  double agreement = 0;
  size_t candidates = 0;              // The layers that 8 bits would speed up.
  std::vector<std::string> in_float;  // Those of them that cost too much accuracy.
};

Outcome quantise(const Request& request);

}  // namespace darter::quantise
