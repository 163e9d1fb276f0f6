// What the user says about turning samples into colours.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "media/buffer_pool.h"

namespace darter::media {

struct Rendering {
  std::optional<std::array<double, 2>> range;        // The sample values for black and white.
  bool auto_range = false;                           // Each picture's own lowest and highest.
  std::optional<std::array<uint8_t, 3>> background;  // Without one, alpha is ignored.
  // Given a picture's displayed width and height, how many times smaller the model sees it. A decoder may
  // then leave out detail. Empty if all of it is needed.
  std::function<double(int width, int height)> shrinkage;
};

// Sets the picture's black and white, unless they are set. For `auto_range` it must be in host memory.
void apply_range(Picture& picture, const Rendering& rendering);

// A warning if a picture of more than 8 bits uses so little of its range that it looks flat, or else nothing.
std::string flatness_of(const Picture& picture);

// From the code points of ITU-T H.273.
Picture::Transfer transfer_for(int characteristics);

// A picture as a decoder left it: dense rows of grey or RGB, with or without alpha.
struct Raster {
  static constexpr int kFloat = 32;

  // Fails beyond kMaxPixels. The samples start as zero.
  Raster(int64_t width, int64_t height, int channels, int bits);

  int sample_bytes() const { return bits == kFloat ? 4 : bits > 8 ? 2 : 1; }
  size_t pitch() const { return size_t{1} * width * channels * sample_bytes(); }
  uint8_t* row(size_t y) { return data.data() + y * pitch(); }

  int width, height, channels;
  int bits;  // From 8 to 16, or kFloat.
  bool premultiplied = false;
  std::vector<uint8_t> data;
};

// Floats have no range of their own. Unless the user gives one, it is the first of 0..1, 0..255 and 0..65535
// that about holds them.
Frame render(const Raster& raster, const Rendering& rendering, const BufferPool& pool);

}  // namespace darter::media
