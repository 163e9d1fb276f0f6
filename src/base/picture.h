#pragma once

#include <cstdint>

namespace darter {

// A decoded frame or image as it lies in host or device memory. It owns nothing.
struct Picture {
  enum class Format : uint8_t {
    grey,            // One plane.
    rgb,             // One plane, three interleaved samples a pixel.
    yuv_planar,      // Three planes.
    yuv_semiplanar,  // Luma, then U and V interleaved, as NVDEC writes them.
  };
  enum class Matrix : uint8_t { bt601, bt709, bt2020 };
  // The two kinds of high dynamic range have the primaries of BT.2020, and are tone-mapped.
  enum class Transfer : uint8_t { standard, hlg, pq };

  // Counted after the flips, and before the transposition.
  struct Window {
    int left = 0, top = 0, width = 0, height = 0;
  };

  Format format = Format::rgb;
  int width = 0, height = 0;  // As stored.
  const uint8_t* planes[3] = {};
  int pitches[3] = {};  // In bytes.

  int bits = 8;                                // Above 8, a sample takes two bytes.
  int bit_shift = 0;                           // Unused low bits of such a sample: 6 for P010.
  int chroma_shift_x = 0, chroma_shift_y = 0;  // 1 and 1 for 4:2:0.
  Matrix matrix = Matrix::bt601;
  bool full_range = true;
  Transfer transfer = Transfer::standard;
  // The sample values that stand for black and white. If they are equal, the format's own do.
  float black = 0, white = 0;

  // To display the picture: mirror the stored one as the flips say, and then transpose it.
  bool flip_x = false, flip_y = false, transpose = false;
  Window window;  // The part that counts as the picture. All of it, if this is empty.
  // After that, and after stretching non-square pixels. Results are given in these pixels.
  int display_width = 0, display_height = 0;

  Window shown() const { return window.width > 0 ? window : Window{0, 0, width, height}; }
};

// A part of a picture, from (left, top) up to (right, bottom) in its displayed pixels. It shares the
// planes. The part is cut to the picture's edges, and keeps at least one pixel.
Picture region_of(Picture picture, int left, int top, int right, int bottom);

}  // namespace darter
