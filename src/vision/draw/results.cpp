#include "vision/draw/results.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "vision/draw/text.h"
#include "vision/preprocess/preprocessor.h"

namespace darter::vision {
namespace {

using Colour = std::array<uint8_t, 3>;

constexpr Colour kBlack{0, 0, 0}, kWhite{255, 255, 255};
constexpr int kOpaque = 255, kMaskOpacity = 110;
constexpr float kVisibleKeypoint = 0.5F;
// The limbs between COCO's 17 keypoints.
constexpr size_t kCocoKeypoints = 17;
constexpr int kLimbs[][2] = {{0, 1},  {0, 2},  {1, 3},  {2, 4},   {5, 6},   {5, 7},   {7, 9},   {6, 8},
                             {8, 10}, {5, 11}, {6, 12}, {11, 12}, {11, 13}, {13, 15}, {12, 14}, {14, 16}};

// Hues a golden angle apart, so that near ids differ most, and all light enough to carry black text.
Colour colour_of(int id) {
  const double turn = 0.4 + 0.381966 * id, hue = 6 * (turn - std::floor(turn));
  const auto channel = [&](double peak) {
    const double distance = std::abs(std::remainder(hue - peak, 6));
    return static_cast<uint8_t>(80 + 175 * std::clamp(2 - distance, 0.0, 1.0));
  };
  return {channel(0), channel(2), channel(4)};
}

// A track keeps one colour, and other detections have their class's.
Colour colour_of(const Detection& found) {
  return colour_of(found.track != 0 ? static_cast<int>(found.track % INT32_MAX) : found.id);
}

class Painter {
 public:
  explicit Painter(Canvas& canvas)
      : canvas_(canvas),
        stroke_(std::max((canvas.width + canvas.height) / 750, 1) + 1),
        text_height_(std::max((canvas.width + canvas.height) / 100, 15)) {}

  void mask(const Mask& counts, Colour colour) {
    int64_t position = 0;
    for (size_t run = 0; run < counts.size(); position += counts[run++]) {
      if (run % 2 == 0) continue;
      auto x = static_cast<int>(position / canvas_.height), y = static_cast<int>(position % canvas_.height);
      for (uint32_t i = 0; i < counts[run]; ++i) {
        blend(x, y, colour, kMaskOpacity);
        if (++y < canvas_.height) continue;
        y = 0;
        ++x;
      }
    }
  }

  void box(const std::array<float, 4>& box, Colour colour) {
    const int left = nearest(box[0]), top = nearest(box[1]), right = nearest(box[2]),
              bottom = nearest(box[3]);
    fill(left, top, right, top + stroke_, colour);
    fill(left, bottom - stroke_, right, bottom, colour);
    fill(left, top, left + stroke_, bottom, colour);
    fill(right - stroke_, top, right, bottom, colour);
  }

  void keypoints(const std::vector<Keypoint>& points, Colour colour) {
    const auto visible = [](const Keypoint& point) { return point.score > kVisibleKeypoint; };
    const auto stroke = static_cast<float>(stroke_);
    for (const auto& [from, to] : kLimbs) {
      if (points.size() == kCocoKeypoints && visible(points[from]) && visible(points[to])) {
        line(points[from], points[to], stroke / 2, colour);
      }
    }
    for (const Keypoint& point : points) {
      if (!visible(point)) continue;
      line(point, point, stroke + 1, colour);
      line(point, point, stroke, kWhite);
    }
  }

  // Above the box where there is room, and otherwise inside it.
  void label_box(const std::array<float, 4>& box, const std::string& words, Colour colour) {
    const int top = nearest(box[1]);
    label(nearest(box[0]), top >= text_height_ ? top - text_height_ : top, words, colour);
  }

  // The next line of a list in the top left corner.
  void caption(const std::string& words, Colour colour) {
    if (captions_ * text_height_ < canvas_.height) label(0, captions_++ * text_height_, words, colour);
  }

 private:
  static int nearest(float value) { return static_cast<int>(std::lround(value)); }

  void blend(int x, int y, Colour colour, int opacity) {
    if (x < 0 || y < 0 || x >= canvas_.width || y >= canvas_.height) return;
    uint8_t* pixel = &canvas_.pixels[(static_cast<size_t>(y) * canvas_.width + x) * 3];
    for (int i = 0; i < 3; ++i) pixel[i] = (colour[i] * opacity + pixel[i] * (kOpaque - opacity)) / kOpaque;
  }

  void fill(int left, int top, int right, int bottom, Colour colour) {
    for (int y = top; y < bottom; ++y) {
      for (int x = left; x < right; ++x) blend(x, y, colour, kOpaque);
    }
  }

  // With round ends and soft edges.
  void line(const Keypoint& from, const Keypoint& to, float radius, Colour colour) {
    const float dx = to.x - from.x, dy = to.y - from.y, length_squared = std::max(dx * dx + dy * dy, 1e-6F);
    const int reach = nearest(radius) + 1;
    for (int y = nearest(std::min(from.y, to.y)) - reach; y < nearest(std::max(from.y, to.y)) + reach; ++y) {
      for (int x = nearest(std::min(from.x, to.x)) - reach; x < nearest(std::max(from.x, to.x)) + reach;
           ++x) {
        const float px = static_cast<float>(x) + 0.5F - from.x, py = static_cast<float>(y) + 0.5F - from.y;
        const float along = std::clamp((px * dx + py * dy) / length_squared, 0.0F, 1.0F);
        const float covered = radius + 0.5F - std::hypot(px - along * dx, py - along * dy);
        if (covered > 0) blend(x, y, colour, nearest(kOpaque * std::min(covered, 1.0F)));
      }
    }
  }

  void label(int left, int top, const std::string& words, Colour colour) {
    const Lettering lettering = letter(words, text_height_, canvas_.width);
    left = std::min(left, canvas_.width - lettering.width);
    fill(left, top, left + lettering.width, top + lettering.height, colour);
    for (int y = 0; y < lettering.height; ++y) {
      for (int x = 0; x < lettering.width; ++x) {
        blend(left + x, top + y, kBlack, lettering.coverage[y * lettering.width + x]);
      }
    }
  }

  Canvas& canvas_;
  int stroke_, text_height_;
  int captions_ = 0;
};

}  // namespace

Canvas to_canvas(const Picture& picture) {
  const Size size{picture.display_width, picture.display_height};
  Recipe recipe{.size = size, .frame = size};
  recipe.deviation.fill(1 / 255.0F);
  Canvas canvas{size.width, size.height, std::vector<uint8_t>(size_t{3} * size.width * size.height)};
  preprocess_on_host(picture, recipe, DType::u8, canvas.pixels.data());
  return canvas;
}

void draw(const Result& result, Canvas& canvas) {
  Painter painter(canvas);
  // The first class is the background, unless it has a name that says otherwise.
  std::vector<const Segment*> segments;
  for (const Segment& segment : result.segments) {
    if (segment.label != "0" && !segment.label.ends_with("background")) segments.push_back(&segment);
  }
  for (const Segment* segment : segments) painter.mask(segment->mask, colour_of(segment->id));
  for (const Segment* segment : segments) painter.caption(segment->label, colour_of(segment->id));
  for (const Classification& found : result.classes) {
    painter.caption(text("{:.2f} {}", found.score, found.label), kWhite);
  }

  for (const Detection& found : result.detections) painter.mask(found.mask, colour_of(found));
  for (const Detection& found : result.detections) {
    painter.box(found.box, colour_of(found));
    painter.keypoints(found.keypoints, colour_of(found));
  }
  // The best comes last, so that nothing hides it.
  for (auto found = result.detections.rbegin(); found != result.detections.rend(); ++found) {
    const std::string name = found->track != 0 ? text("{} #{}", found->label, found->track) : found->label;
    painter.label_box(found->box, text("{} {:.2f}", name, found->score), colour_of(*found));
  }
}

}  // namespace darter::vision
