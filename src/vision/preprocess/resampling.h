// What the CPU's and the GPU's preprocessing kernels are told about a picture. Both resample each plane as it
// is stored, and only then convert colours: the conversion is linear, so it can wait until few pixels are
// left. Everything here is in the stored picture's orientation. Flips and chroma subsampling are in the
// tables.
#pragma once

#include <cstdint>

namespace darter::vision {

// The filter of one axis with n outputs, as floats from `offset` on: the n first source positions, which
// never change direction, and then the weights [count, n]. Every tap lies inside the picture.
struct Taps {
  int offset = 0, count = 0;
};

struct PlaneTaps {
  const uint8_t* data = nullptr;
  int pitch = 0;     // In bytes.
  int channels = 0;  // Interleaved. The planes' channels in order are the picture's components.
  Taps x, y;
};

// y = matrix x + offset, with the offset in the last column.
struct Affine {
  float rows[3][4];

  constexpr float apply(int row, float a, float b, float c) const {
    return rows[row][0] * a + rows[row][1] * b + rows[row][2] * c + rows[row][3];
  }
};

struct Resampling {
  PlaneTaps planes[3];
  int plane_count = 0;
  bool wide = false;     // A sample takes two bytes.
  Affine to_rgb;         // From the components to 0..255, where the values are clamped.
  int tone_curves = -1;  // Their offset in the tables, if the picture has a high dynamic range.

  int columns = 0, rows = 0;                     // Of the output.
  int column_step = 0, row_step = 0;             // In its pixels. Swapping them transposes.
  int left = 0, top = 0, width = 0, height = 0;  // The part of it that the picture covers.
};

// What the pictures of a batch share. The output is dense NHWC.
struct Normalisation {
  Affine from_rgb;
  float fill[3];  // As written.
  int channels = 3;
};

}  // namespace darter::vision
