#include "vision/draw/results.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "vision/draw/brush.h"
#include "vision/preprocess/preprocessor.h"

namespace darter::vision {
namespace {

constexpr Colour kWhite{255, 255, 255};  // No track and no class has it.
constexpr int kMaskOpacity = 110, kZoneOpacity = 50;
constexpr double kTrailSeconds = 3;
constexpr size_t kLongestTrail = 256;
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

// Empty for one that has no words.
std::string in_words(const Result& answer) {
  if (!answer.classes.empty()) return answer.classes[0].label;
  std::string words = answer.text;
  for (const Detection& found : answer.detections) {
    for (const Result& inner : found.then) {
      if (const std::string more = in_words(inner); !more.empty()) words += (words.empty() ? "" : " ") + more;
    }
  }
  return words;
}

void draw_keypoints(Brush& brush, const std::vector<Keypoint>& points, Colour colour) {
  const auto visible = [](const Keypoint& point) { return point.score > kVisibleKeypoint; };
  for (const auto& [from, to] : kLimbs) {
    if (points.size() == kCocoKeypoints && visible(points[from]) && visible(points[to]))
      brush.line({points[from].x, points[from].y}, {points[to].x, points[to].y}, brush.stroke() / 2, colour);
  }
  for (const Keypoint& point : points) {
    if (!visible(point)) continue;
    brush.line({point.x, point.y}, {point.x, point.y}, brush.stroke() + 1, colour);
    brush.line({point.x, point.y}, {point.x, point.y}, brush.stroke(), kWhite);
  }
}

// The first class is the background, unless it has a name that says otherwise.
bool is_background(const Segment& segment) {
  return segment.label == "0" || segment.label.ends_with("background");
}

// What a second model found has the colour of the object that it belongs to.
void draw_shapes(Brush& brush, const Result& result, std::optional<Colour> owner = std::nullopt) {
  for (const Segment& segment : result.segments) {
    if (!is_background(segment)) brush.mask(segment.mask, colour_of(segment.id), kMaskOpacity);
  }
  for (const Detection& found : result.detections)
    brush.mask(found.mask, owner.value_or(colour_of(found)), kMaskOpacity);
  for (const Detection& found : result.detections) {
    const Colour colour = owner.value_or(colour_of(found));
    found.polygon.empty() ? brush.box(found.box, colour) : brush.outline(found.polygon, colour);
    draw_keypoints(brush, found.keypoints, colour);
    for (const Result& answer : found.then) draw_shapes(brush, answer, colour);
  }
}

// Depth goes from dark violet for the lowest value to yellow for the highest. A matte fades the rest of the
// picture out, and a new picture takes the old one's place.
void draw_map(Brush& brush, const Result& result) {
  constexpr float kRamp[][3] = {{20, 10, 60}, {110, 30, 130}, {210, 70, 90}, {250, 150, 40}, {250, 250, 170}};
  const Tensor& map = result.map;
  const bool is_depth = result.task == TaskKind::depth;
  if (map.dtype() != (is_depth ? DType::f32 : DType::u8) || map.shape().size() != (is_depth ? 2 : 3) ||
      map.shape().back() == 2) {
    fail("the result's map is neither depth nor a picture");
  }
  if (is_depth) {
    const std::span depths(static_cast<const float*>(map.data()), map.size());
    const auto [low, high] = std::ranges::minmax(depths);
    for (size_t i = 0; i < depths.size(); ++i) {
      const float place = 3.999F * std::fmin(std::fmax((depths[i] - low) / (high - low), 0.0F), 1.0F);
      const auto step = static_cast<int>(place);
      Colour colour;
      for (int c = 0; c < 3; ++c)
        colour[c] = static_cast<uint8_t>(std::lerp(kRamp[step][c], kRamp[step + 1][c], place - float(step)));
      brush.blend(static_cast<int>(i % map.shape()[1]), static_cast<int>(i / map.shape()[1]), colour,
                  Brush::kOpaque);
    }
    return;
  }
  const int64_t rows = map.shape()[0], columns = map.shape()[1], channels = map.shape()[2];
  for (int y = 0; y < result.height; ++y) {
    for (int x = 0; x < result.width; ++x) {
      const int64_t row = (2 * y + 1) * rows / (2L * result.height),
                    column = (2 * x + 1) * columns / (2L * result.width);
      const uint8_t* pixel = static_cast<const uint8_t*>(map.data()) + (row * columns + column) * channels;
      channels == 1 ? brush.blend(x, y, {0, 177, 64}, Brush::kOpaque - *pixel)
                    : brush.blend(x, y, {pixel[0], pixel[1], pixel[2]}, Brush::kOpaque);
    }
  }
}

// A line has an arrow to its right side.
void draw_outline(Brush& brush, const Outline& outline, const Result& result) {
  std::vector<Spot> corners;
  for (const auto [x, y] : outline.points) corners.push_back({float(x), float(y)});
  const auto count = std::ranges::find(result.counts, outline.name, &Count::name);
  std::string words = outline.name;
  if (corners.size() > 2) {
    brush.tint(corners, kWhite, kZoneOpacity);
    if (count != result.counts.end()) words += text(": {} inside", count->inside);
  } else {
    const float dx = corners[1][0] - corners[0][0], dy = corners[1][1] - corners[0][1];
    const float unit = 3 * brush.stroke() / std::hypot(dx, dy);
    const Region arrow{{},
                       {corners[0][0] + dx / 2, corners[0][1] + dy / 2},
                       {dx * unit, dy * unit},
                       {-dy * unit, dx * unit}};
    for (const Spot from : {Spot{0, 0}, Spot{-1, 2}, Spot{1, 2}})
      brush.line(arrow.to_picture(from), arrow.to_picture({0, 3}), brush.stroke() / 2, kWhite);
    if (count != result.counts.end()) words += text(": {} left, {} right", count->left, count->right);
  }
  brush.outline(corners, kWhite);
  const auto [x, y] =
      std::ranges::min(corners, {}, [](Spot corner) { return std::pair(corner[1], corner[0]); });
  brush.place_label({x, y, x, y}, words, kWhite);
}

}  // namespace

Tensor to_canvas(const Picture& picture) {
  const Size size{picture.display_width, picture.display_height};
  Recipe recipe{.size = size, .frame = size};
  recipe.deviation.fill(1 / 255.0F);
  const Tensor canvas(DType::u8, {size.height, size.width, 3});
  preprocess_on_host(picture, recipe, DType::u8, canvas.data());
  return canvas;
}

void Overlay::remember(const Result& result) {
  for (const Detection& found : result.detections) {
    if (found.track == 0) continue;
    History& history = tracks_[found.track];
    history.trail.emplace_back(result.time, Spot{(found.box[0] + found.box[2]) / 2, found.box[3]});
    for (const Result& answer : found.then) history.answers[answer.name] = in_words(answer);
  }
  for (auto& [track, history] : tracks_) {
    auto& trail = history.trail;
    while (trail.size() > kLongestTrail ||
           (!trail.empty() && std::abs(result.time - trail.front().first) > kTrailSeconds))
      trail.pop_front();
  }
  std::erase_if(tracks_, [](const auto& track) { return track.second.trail.empty(); });
}

std::string Overlay::answers_for(const Detection& found) const {
  const auto track = tracks_.find(found.track);
  std::map<std::string, std::string> answers;
  if (track != tracks_.end()) answers = track->second.answers;
  for (const Result& answer : found.then) answers[answer.name] = in_words(answer);
  std::string words;
  for (const auto& [model, answer] : answers) words += (words.empty() || answer.empty() ? "" : ", ") + answer;
  return words;
}

void Overlay::draw(const Result& result, const Tensor& canvas) const {
  const auto width = static_cast<int>(canvas.shape()[1]), height = static_cast<int>(canvas.shape()[0]);
  draw(result, Picture{.width = width,
                       .height = height,
                       .planes = {static_cast<const uint8_t*>(canvas.data())},
                       .pitches = {3 * width}});
}

void Overlay::draw(const Result& result, const Picture& canvas) const {
  Brush brush(canvas);
  if (result.map.size() > 0) draw_map(brush, result);
  for (const Segment& segment : result.segments) {
    if (!is_background(segment)) brush.place_caption(segment.label, colour_of(segment.id));
  }
  for (const Classification& found : result.classes)
    brush.place_caption(text("{:.2f} {}", found.score, found.label), kWhite);
  if (!result.text.empty()) brush.place_caption(result.text, kWhite);
  for (const std::vector<Outline>* outlines : {&outlines_.zones, &outlines_.lines}) {
    for (const Outline& outline : *outlines) draw_outline(brush, outline, result);
  }

  for (const Detection& found : result.detections) {
    const auto track = tracks_.find(found.track);
    if (track == tracks_.end()) continue;
    const auto& trail = track->second.trail;
    for (size_t i = 1; i < trail.size(); ++i) {
      const double fresh = 1 - std::min(std::abs(result.time - trail[i].first) / kTrailSeconds, 1.0);
      brush.line(trail[i - 1].second, trail[i].second, brush.stroke() / 2, colour_of(found),
                 static_cast<int>(75 + 180 * fresh));
    }
  }
  draw_shapes(brush, result);

  // The best choose their places first. In a crowd a label gets shorter, and at worst it is left out.
  for (const Detection& found : result.detections) {
    const std::string answers = answers_for(found), id = found.track != 0 ? text("#{}", found.track) : "";
    std::string words =
        found.track != 0 ? found.label + " " + id : text("{} {:.2f}", found.label, found.score);
    if (!answers.empty()) words += ": " + answers;
    if (result.task == TaskKind::text) words = answers;
    Edges anchor = found.box;
    if (found.polygon.size() == 4)
      anchor = {found.polygon[0][0], found.polygon[0][1], found.polygon[0][0], found.polygon[3][1]};
    if (result.task == TaskKind::obb && !found.polygon.empty()) {
      const auto [x, y] = std::ranges::min(found.polygon, {}, [](Spot corner) { return corner[1]; });
      anchor = {x, y, x, found.box[3]};
    }
    for (const std::string& shown : {words, id.empty() ? answers : id}) {
      if (shown.empty() || brush.place_label(anchor, shown, colour_of(found))) break;
    }
  }
  brush.paint_labels();
}

}  // namespace darter::vision
