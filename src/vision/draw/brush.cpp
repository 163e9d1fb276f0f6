#include "vision/draw/brush.h"

#include <algorithm>
#include <cmath>

namespace darter::vision {
namespace {

// Users may bring their own boxes, with any numbers in them.
int nearest(float value) { return static_cast<int>(std::lround(std::fmin(std::fmax(value, -1e6F), 1e6F))); }

// In limited range.
Colour to_yuv(Colour rgb, Picture::Matrix matrix) {
  const bool is_hd = matrix == Picture::Matrix::bt709;
  const float red_share = is_hd ? 0.2126F : 0.299F, blue_share = is_hd ? 0.0722F : 0.114F;
  const float red = float(rgb[0]) / 255, green = float(rgb[1]) / 255, blue = float(rgb[2]) / 255;
  const float luma = green + red_share * (red - green) + blue_share * (blue - green);
  const auto level = [](float value) { return static_cast<uint8_t>(std::lrint(value)); };
  return {level(16 + 219 * luma), level(128 + 112 * (blue - luma) / (1 - blue_share)),
          level(128 + 112 * (red - luma) / (1 - red_share))};
}

}  // namespace

Brush::Brush(const Picture& canvas)
    : canvas_(canvas),
      width_(canvas.width),
      height_(canvas.height),
      stroke_(std::max((width_ + height_) / 750, 1) + 1),
      text_height_(std::max((width_ + height_) / 100, 15)) {}

void Brush::blend(int x, int y, Colour colour, int opacity) {
  if (x < 0 || y < 0 || x >= width_ || y >= height_) return;
  const auto mix = [&](int plane, int column, ptrdiff_t row, int value) {
    auto& sample = const_cast<uint8_t&>(canvas_.planes[plane][row * canvas_.pitches[plane] + column]);
    sample = (value * opacity + sample * (kOpaque - opacity)) / kOpaque;
  };
  if (canvas_.format == Picture::Format::rgb) {
    for (int i = 0; i < 3; ++i) mix(0, 3 * x + i, y, colour[i]);
    return;
  }
  if (colour != rgb_) yuv_ = to_yuv(rgb_ = colour, canvas_.matrix);
  mix(0, x, y, yuv_[0]);
  for (int plane = 1; plane < 3 && (x | y) % 2 == 0; ++plane) mix(plane, x / 2, y / 2, yuv_[plane]);
}

void Brush::fill(int left, int top, int right, int bottom, Colour colour, int opacity) {
  for (int y = std::max(top, 0); y < std::min(bottom, height_); ++y) {
    for (int x = std::max(left, 0); x < std::min(right, width_); ++x) blend(x, y, colour, opacity);
  }
}

void Brush::mask(const Mask& counts, Colour colour, int opacity) {
  int64_t position = 0;
  for (size_t run = 0; run < counts.size(); position += counts[run++]) {
    if (run % 2 == 0) continue;
    auto x = static_cast<int>(position / height_), y = static_cast<int>(position % height_);
    for (uint32_t i = 0; i < counts[run] && x < width_; ++i) {
      blend(x, y, colour, opacity);
      if (++y < height_) continue;
      y = 0;
      ++x;
    }
  }
}

void Brush::box(const Edges& box, Colour colour) {
  const int left = nearest(box[0]), top = nearest(box[1]), right = nearest(box[2]), bottom = nearest(box[3]);
  fill(left, top, right, top + stroke_, colour);
  fill(left, bottom - stroke_, right, bottom, colour);
  fill(left, top, left + stroke_, bottom, colour);
  fill(right - stroke_, top, right, bottom, colour);
}

void Brush::line(Spot from, Spot to, float radius, Colour colour, int opacity) {
  const float dx = to[0] - from[0], dy = to[1] - from[1], length_squared = std::max(dx * dx + dy * dy, 1e-6F);
  const float reach = radius + 1.5F;
  const int bottom = std::min(nearest(std::max(from[1], to[1]) + reach), height_);
  for (int y = std::max(nearest(std::min(from[1], to[1]) - reach), 0); y < bottom; ++y) {
    const float py = static_cast<float>(y) + 0.5F - from[1];
    // The part of the line that comes near this row.
    const auto x_at = [&](float rise, float otherwise) {
      return from[0] + dx * (std::abs(dy) > 1 ? std::clamp(rise / dy, 0.0F, 1.0F) : otherwise);
    };
    const auto [low, high] = std::minmax({x_at(py - reach, 0), x_at(py + reach, 1)});
    for (int x = std::max(nearest(low - reach), 0); x < std::min(nearest(high + reach), width_); ++x) {
      const float px = static_cast<float>(x) + 0.5F - from[0];
      const float along = std::clamp((px * dx + py * dy) / length_squared, 0.0F, 1.0F);
      const float off_x = px - along * dx, off_y = py - along * dy;
      const float covered = radius + 0.5F - std::sqrt(off_x * off_x + off_y * off_y);
      if (covered > 0) blend(x, y, colour, nearest(static_cast<float>(opacity) * std::min(covered, 1.0F)));
    }
  }
}

void Brush::outline(std::span<const Spot> corners, Colour colour) {
  for (size_t i = 0; i < corners.size(); ++i)
    line(corners[i], corners[(i + 1) % corners.size()], stroke() / 2, colour);
}

void Brush::tint(std::span<const Spot> corners, Colour colour, int opacity) {
  std::vector<int> crossings;
  for (int y = 0; y < height_; ++y) {
    const float level = static_cast<float>(y) + 0.5F;
    crossings.clear();
    for (size_t i = 0; i < corners.size(); ++i) {
      const Spot a = corners[i], b = corners[(i + 1) % corners.size()];
      if ((a[1] > level) != (b[1] > level))
        crossings.push_back(nearest(a[0] + (level - a[1]) / (b[1] - a[1]) * (b[0] - a[0])));
    }
    std::sort(crossings.begin(), crossings.end());
    for (size_t i = 0; i + 1 < crossings.size(); i += 2)
      fill(crossings[i], y, crossings[i + 1], y + 1, colour, opacity);
  }
}

bool Brush::place_label(const Edges& box, const std::string& words, Colour colour) {
  Label label{0, 0, letter(words, text_height_, width_), colour};
  const int wide = label.lettering.width, tall = text_height_, top = nearest(box[1]),
            bottom = nearest(box[3]);
  const auto is_in_the_way = [&](const Label& other) {
    return std::abs(other.top - label.top) < tall && other.left < label.left + wide &&
           label.left < other.left + other.lettering.width;
  };
  for (const int y : {top - tall, std::max(top, 0), bottom, bottom - tall, top - 2 * tall}) {
    for (const int x : {nearest(box[0]), nearest(box[2]) - wide}) {
      label.left = std::clamp(x, 0, width_ - wide);
      label.top = y;
      if (y < 0 || y > std::max(height_ - tall, 0) || std::ranges::any_of(labels_, is_in_the_way)) continue;
      labels_.push_back(std::move(label));
      return true;
    }
  }
  return false;
}

void Brush::place_caption(const std::string& words, Colour colour) {
  if (captions_ * text_height_ < height_)
    labels_.push_back({0, captions_++ * text_height_, letter(words, text_height_, width_), colour});
}

void Brush::paint_labels() {
  for (const auto& [left, top, lettering, colour] : labels_) {
    fill(left, top, left + lettering.width, top + lettering.height, colour);
    for (int y = 0; y < lettering.height; ++y) {
      for (int x = 0; x < lettering.width; ++x)
        blend(left + x, top + y, {0, 0, 0}, lettering.coverage[y * lettering.width + x]);
    }
  }
}

}  // namespace darter::vision
