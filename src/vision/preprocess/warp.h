// One pixel of a slanted region, on the CPU or on a GPU. It is interpolated from the 4 x 4 nearest pixels
// with Keys' cubic. A region keeps the picture's own scale, so it needs no antialiasing.
#pragma once

#include "vision/preprocess/resampling.h"
#include "vision/preprocess/tone.h"

namespace darter::vision {

struct Warp {
  struct Plane {
    const uint8_t* data = nullptr;
    int pitch = 0, channels = 0;  // As in PlaneTaps.
    int shift_x = 0, shift_y = 0;
  };

  Plane planes[3];
  int plane_count = 0;
  bool wide = false;
  Affine to_rgb;
  int stored_width = 0, stored_height = 0;
  // The stored position of the output's first pixel, and the steps to the next column and row. Whole numbers
  // are the centres of pixels.
  float first[2], across[2], down[2];
  int width = 0, height = 0;
  uint8_t* output = nullptr;  // Dense RGB.
};

DARTER_ANYWHERE void cubic_taps(float position, int extent, int (&pixels)[4], float (&weights)[4]) {
  position = position > -2 ? position : -2;
  position = position < static_cast<float>(extent + 1) ? position : static_cast<float>(extent + 1);
  const int below = static_cast<int>(position + 2) - 2;
  const float t = position - static_cast<float>(below), u = 1 - t;
  weights[0] = -0.5F * t * u * u;
  weights[1] = (1.5F * t - 2.5F) * t * t + 1;
  weights[2] = (1.5F * u - 2.5F) * u * u + 1;
  weights[3] = -0.5F * u * t * t;
  for (int i = 0; i < 4; ++i) {
    const int pixel = below - 1 + i;
    pixels[i] = pixel < 0 ? 0 : pixel < extent ? pixel : extent - 1;
  }
}

template <class Sample>
DARTER_ANYWHERE void warp_pixel(const Warp& warp, int column, int row) {
  const auto x = static_cast<float>(column), y = static_cast<float>(row);
  int columns[4], rows[4];
  float column_weights[4], row_weights[4];
  cubic_taps(warp.first[0] + x * warp.across[0] + y * warp.down[0], warp.stored_width, columns,
             column_weights);
  cubic_taps(warp.first[1] + x * warp.across[1] + y * warp.down[1], warp.stored_height, rows, row_weights);

  float components[3] = {};
  for (int index = 0, component = 0; index < warp.plane_count; ++index) {
    const Warp::Plane& plane = warp.planes[index];
    for (int channel = 0; channel < plane.channels; ++channel, ++component) {
      for (int i = 0; i < 4; ++i) {
        const uint8_t* line = plane.data + static_cast<int64_t>(rows[i] >> plane.shift_y) * plane.pitch;
        const Sample* samples = reinterpret_cast<const Sample*>(line) + channel;
        float sum = 0;
        for (int j = 0; j < 4; ++j)
          sum +=
              column_weights[j] * static_cast<float>(samples[(columns[j] >> plane.shift_x) * plane.channels]);
        components[component] += row_weights[i] * sum;
      }
    }
  }
  uint8_t* pixel = warp.output + (static_cast<int64_t>(row) * warp.width + column) * 3;
  for (int i = 0; i < 3; ++i) {
    const float value = warp.to_rgb.apply(i, components[0], components[1], components[2]) + 0.5F;
    pixel[i] = static_cast<uint8_t>(value < 0 ? 0 : value < 255 ? value : 255);
  }
}

// Queues the whole region on a CUDA stream. It exists only in builds with CUDA.
void warp_on_gpu(const Warp& warp, void* stream);

}  // namespace darter::vision
