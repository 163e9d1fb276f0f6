#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace darter::vision {

// How much of each pixel the glyphs cover, row by row.
struct Lettering {
  int width = 0, height = 0;
  std::vector<uint8_t> coverage;
};

// One line of UTF-8 with a margin on both sides. It is cut short at `max_width`.
Lettering letter(std::string_view text, int height, int max_width);

}  // namespace darter::vision
