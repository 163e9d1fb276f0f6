// From high dynamic range to what an ordinary camera would have recorded, which is what models were trained
// on. The signal becomes light, with the reference white of ITU-R BT.2408 at 1, moves to the primaries of
// BT.709, has its highlights rolled off, and is encoded for a display of BT.1886.
#pragma once

#include <cmath>
#include <vector>

#include "base/picture.h"

#ifdef __CUDACC__
#define DARTER_ANYWHERE __host__ __device__ inline
#else
#define DARTER_ANYWHERE inline
#endif

namespace darter::vision {

constexpr int kCurveSteps = 256;
constexpr int kCurveFloats = kCurveSteps + 1;
constexpr float kBrightestLight = 4;  // Everything above it is white.

// Three curves over 0..1: light by signal; HLG's gain by the fourth root of the luminance; and the output, up
// to 255, by the square root of the light's share of kBrightestLight. The roots keep the curves gentle.
void append_tone_curves(Picture::Transfer transfer, std::vector<float>& tables);

DARTER_ANYWHERE float look_up(const float* curve, float x) {
  const float place = fminf(x, 1) * kCurveSteps;
  const int step = static_cast<int>(fminf(place, kCurveSteps - 1));
  return curve[step] + (place - static_cast<float>(step)) * (curve[step + 1] - curve[step]);
}

// From 0..255 to 0..255.
DARTER_ANYWHERE void map_tones(const float* curves, float& red, float& green, float& blue) {
  const float r = look_up(curves, red / 255), g = look_up(curves, green / 255),
              b = look_up(curves, blue / 255);
  const float gain = look_up(curves + kCurveFloats, sqrtf(sqrtf(0.2627F * r + 0.678F * g + 0.0593F * b)));
  const auto encode = [&](float light) {
    return look_up(curves + 2 * kCurveFloats, sqrtf(fmaxf(light * gain / kBrightestLight, 0)));
  };
  // The matrix of ITU-R BT.2407.
  red = encode(1.6605F * r - 0.5876F * g - 0.0728F * b);
  green = encode(-0.1246F * r + 1.1329F * g - 0.0083F * b);
  blue = encode(-0.0182F * r - 0.1006F * g + 1.1187F * b);
}

}  // namespace darter::vision
