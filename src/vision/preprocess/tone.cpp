#include "vision/preprocess/tone.h"

#include <algorithm>

namespace darter::vision {
namespace {

constexpr double kWhiteNits = 203, kHlgPeakNits = 1000, kPqPeakNits = 10000;
constexpr double kHlgSystemGamma = 1.2, kDisplayGamma = 2.4;
constexpr double kKnee = 0.75;  // Light up to here is left as it is.

// Both are from ITU-R BT.2100, and give a share of the peak.
double hlg_scene_light(double signal) {
  constexpr double kA = 0.17883277, kB = 0.28466892, kC = 0.55991073;
  return signal <= 0.5 ? signal * signal / 3 : (std::exp((signal - kC) / kA) + kB) / 12;
}

double pq_light(double signal) {
  constexpr double kM1 = 0.1593017578125, kM2 = 78.84375, kC1 = 0.8359375, kC2 = 18.8515625, kC3 = 18.6875;
  const double root = std::pow(signal, 1 / kM2);
  return std::pow(std::max(root - kC1, 0.0) / (kC2 - kC3 * root), 1 / kM1);
}

double roll_off(double light) {
  return light <= kKnee ? light : 1 - (1 - kKnee) * std::exp((kKnee - light) / (1 - kKnee));
}

}  // namespace

void append_tone_curves(Picture::Transfer transfer, std::vector<float>& tables) {
  const auto append = [&](auto curve) {
    for (int step = 0; step <= kCurveSteps; ++step)
      tables.push_back(static_cast<float>(curve(1.0 * step / kCurveSteps)));
  };
  const bool hlg = transfer == Picture::Transfer::hlg;
  append(hlg ? hlg_scene_light : pq_light);
  append([&](double root) {
    return (hlg ? kHlgPeakNits * std::pow(root, 4 * (kHlgSystemGamma - 1)) : kPqPeakNits) / kWhiteNits;
  });
  append(
      [](double root) { return 255 * std::pow(roll_off(root * root * kBrightestLight), 1 / kDisplayGamma); });
}

}  // namespace darter::vision
