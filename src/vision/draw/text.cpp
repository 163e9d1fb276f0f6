#include "vision/draw/text.h"

#include <algorithm>
#include <cmath>
#include <locale>
#include <string>

#ifndef __clang_analyzer__
#define STB_TRUETYPE_IMPLEMENTATION
#define STBTT_STATIC
#endif
#include <stb_truetype.h>

extern "C" const unsigned char darter_font_file[];

namespace darter::vision {
namespace {

// Up to the first byte that is not UTF-8.
std::u32string code_points(std::string_view text) {
  const auto& utf8 = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::u32string codes(text.size(), U' ');
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* read = nullptr;
  char32_t* written = nullptr;
  std::mbstate_t state{};
  utf8.in(state, begin, begin + text.size(), read, codes.data(), codes.data() + codes.size(), written);
  codes.resize(written - codes.data());
  return codes;
}

}  // namespace

Lettering letter(std::string_view text, int height, int max_width) {
  stbtt_fontinfo font;
  stbtt_InitFont(&font, darter_font_file, 0);
  const float scale = stbtt_ScaleForPixelHeight(&font, static_cast<float>(height));
  const auto pixels = [&](int units) {
    return static_cast<int>(std::lround(scale * static_cast<float>(units)));
  };
  const auto advance = [&](char32_t code) {
    int units = 0;
    stbtt_GetCodepointHMetrics(&font, static_cast<int>(code), &units, nullptr);
    return pixels(units);
  };
  int ascent = 0;
  stbtt_GetFontVMetrics(&font, &ascent, nullptr, nullptr);

  const std::u32string codes = code_points(text.substr(0, 4 * static_cast<size_t>(max_width)));
  const int margin = height / 5;
  Lettering lettering{2 * margin, height};
  for (const char32_t code : codes) lettering.width = std::min(lettering.width + advance(code), max_width);
  lettering.coverage.resize(static_cast<size_t>(lettering.width) * height);

  int pen = margin;
  for (const char32_t code : codes) {
    if (pen >= lettering.width) break;
    int width = 0, rows = 0, left = 0, top = 0;
    uint8_t* glyph =
        stbtt_GetCodepointBitmap(&font, scale, scale, static_cast<int>(code), &width, &rows, &left, &top);
    left += pen;
    top += pixels(ascent);
    for (int y = std::max(top, 0); y < std::min(top + rows, height); ++y) {
      for (int x = std::max(left, 0); x < std::min(left + width, lettering.width); ++x) {
        uint8_t& covered = lettering.coverage[y * lettering.width + x];
        covered = std::max(covered, glyph[(y - top) * width + x - left]);
      }
    }
    stbtt_FreeBitmap(glyph, nullptr);
    pen += advance(code);
  }
  return lettering;
}

}  // namespace darter::vision
