// Where the lines of text are, from the map of a DB detector (Liao et al., 2020). The model marks the core of
// each line, so the smallest rectangle around each patch of the map is grown back to the line's size. The
// constants are RapidOCR's.
#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "vision/postprocess/postprocessor.h"
#include "vision/region.h"

namespace darter::vision {
namespace {

constexpr float kCoreScore = 0.3F;
constexpr float kGrowth = 1.6F;  // Of a rectangle's area over its perimeter, on every side.
constexpr float kThinnestCore = 3;
constexpr int kDefaultTopK = 1000;

// The pixels left..right of one row.
struct Stretch {
  int row, left, right;
  int parent;  // Another of its patch, or itself.
};

// The ends of the stretches of each patch, row by row. The core is first widened by a pixel to the right and
// downwards, which joins letters that only just touch.
std::vector<std::vector<Spot>> find_patches(std::span<const float> map, Size size) {
  std::vector<Stretch> stretches;
  const auto root = [&](int index) {
    while (stretches[index].parent != index)
      index = stretches[index].parent = stretches[stretches[index].parent].parent;
    return index;
  };
  size_t above = 0;
  for (int y = 0; y < size.height; ++y) {
    const float *row = &map[size_t{1} * y * size.width], *before = y > 0 ? row - size.width : row;
    const auto is_core = [&](int x) { return std::max(row[x], before[x]) > kCoreScore; };
    const size_t first = stretches.size();
    for (int x = 0; x < size.width; ++x) {
      if (!is_core(x)) continue;
      const int left = x, index = static_cast<int>(stretches.size());
      while (x + 1 < size.width && is_core(x)) ++x;
      stretches.push_back({y, left, x, index});
      if (index > first && stretches[index - 1].right + 1 == left) stretches[index].parent = root(index - 1);
      while (above < first && stretches[above].right + 1 < left) ++above;
      for (size_t other = above; other < first && stretches[other].left <= x + 1; ++other) {
        const int joined = root(static_cast<int>(other));
        stretches[root(index)].parent = joined;
      }
    }
    above = first;
  }
  std::vector<std::vector<Spot>> patches(stretches.size());
  for (int index = 0; index < stretches.size(); ++index) {
    for (const int x : {stretches[index].left, stretches[index].right})
      patches[root(index)].push_back({float(x), float(stretches[index].row)});
  }
  std::erase_if(patches, [](const std::vector<Spot>& patch) { return patch.empty(); });
  return patches;
}

// Andrew's monotone chain, over points that are sorted by row and then by column.
std::vector<Spot> hull_of(std::vector<Spot> points) {
  std::vector<Spot> hull;
  for (int half = 0; half < 2; ++half, std::reverse(points.begin(), points.end())) {
    const size_t start = hull.size();
    for (const Spot& next : points) {
      for (; hull.size() >= start + 2; hull.pop_back()) {
        const Spot a = hull[hull.size() - 2], b = hull.back();
        if ((b[0] - a[0]) * (next[1] - a[1]) > (b[1] - a[1]) * (next[0] - a[0])) break;
      }
      hull.push_back(next);
    }
    hull.pop_back();
  }
  return hull;
}

struct Rectangle {
  Spot centre{}, size{};
  float angle = 0;
};

// One of its sides lies along an edge of the hull.
Rectangle smallest_around(const std::vector<Spot>& hull) {
  Rectangle best;
  float least_area = INFINITY;
  for (size_t i = 0; i < hull.size(); ++i) {
    const Spot from = hull[i], to = hull[(i + 1) % hull.size()];
    const float angle = std::atan2(to[1] - from[1], to[0] - from[0]);
    const Region turned{{}, from, {std::cos(angle), std::sin(angle)}, {-std::sin(angle), std::cos(angle)}};
    Spot low{}, high{};
    for (const Spot& point : hull) {
      const auto [x, y] = turned.from_picture(point);
      low = {std::min(low[0], x), std::min(low[1], y)};
      high = {std::max(high[0], x), std::max(high[1], y)};
    }
    const Spot size{high[0] - low[0], high[1] - low[1]};
    if (size[0] * size[1] >= least_area) continue;
    least_area = size[0] * size[1];
    best = {turned.to_picture({(low[0] + high[0]) / 2, (low[1] + high[1]) / 2}), size, angle};
  }
  return best;
}

float mean_within(std::span<const float> map, Size size, const Corners& corners) {
  const auto [top, bottom] = std::minmax({corners[0][1], corners[1][1], corners[2][1], corners[3][1]});
  double sum = 0;
  int64_t count = 0;
  for (int64_t y = std::max(std::lround(top), 0L); y <= std::min(std::lround(bottom), size.height - 1L);
       ++y) {
    const float level = std::clamp(float(y), top, bottom);
    float left = INFINITY, right = -INFINITY;
    for (size_t i = 0; i < corners.size(); ++i) {
      const Spot from = corners[i], to = corners[(i + 1) % corners.size()];
      if (from[1] == to[1] || (level - from[1]) * (level - to[1]) > 0) continue;
      const float x = from[0] + (level - from[1]) / (to[1] - from[1]) * (to[0] - from[0]);
      left = std::min(left, x);
      right = std::max(right, x);
    }
    for (int64_t x = std::max(std::lround(left), 0L); x <= std::min(std::lround(right), size.width - 1L);
         ++x) {
      sum += map[y * size.width + x];
      ++count;
    }
  }
  return count > 0 ? static_cast<float>(sum / static_cast<double>(count)) : 0;
}

// Line by line and from the left, as the page would be if it were not tilted.
void sort_for_reading(std::vector<Detection>& lines) {
  Spot along{1e-3F, 0};
  for (const Detection& line : lines) {
    // The longer a line is, the surer its angle.
    const float dx = line.polygon[1][0] - line.polygon[0][0], dy = line.polygon[1][1] - line.polygon[0][1];
    along = {along[0] + dx * std::hypot(dx, dy), along[1] + dy * std::hypot(dx, dy)};
  }
  const float angle = std::atan2(along[1], along[0]);
  const Region page{.across = {std::cos(angle), std::sin(angle)},
                    .down = {-std::sin(angle), std::cos(angle)}};
  const auto middle = [&](const Detection& line) {
    const Spot a = line.polygon[0], b = line.polygon[2];
    return page.from_picture({(a[0] + b[0]) / 2, (a[1] + b[1]) / 2});
  };
  const auto half_height = [](const Detection& line) {
    return std::hypot(line.polygon[3][0] - line.polygon[0][0], line.polygon[3][1] - line.polygon[0][1]) / 2;
  };
  std::ranges::sort(lines, {}, [&](const Detection& line) { return middle(line)[1]; });
  for (auto first = lines.begin(); first != lines.end();) {
    const auto end = std::find_if(first + 1, lines.end(), [&](const Detection& line) {
      return middle(line)[1] - middle(*first)[1] > std::min(half_height(line), half_height(*first));
    });
    std::ranges::sort(first, end, {}, [&](const Detection& line) { return middle(line)[0]; });
    first = end;
  }
}

class TextFinder : public Postprocessor {
 public:
  explicit TextFinder(const Evidence& evidence) {
    const std::optional<Planes> planes = planes_of(evidence.graph, evidence.input);
    if (!planes || planes->channels != 1) {
      fail("finding text needs one map of scores, but the model gives {}; choose another --task",
           describe_outputs(evidence.graph));
    }
    channels_first_ = planes->channels_first;
    selection_ = {evidence.options.min_score.value_or(0.5F), evidence.options.top_k.value_or(kDefaultTopK)};
  }

  TaskKind kind() const override { return TaskKind::text; }
  bool gives_boxes() const override { return true; }
  std::string describe() const override { return text("text (DB, score over {})", selection_.min_score); }

  void append(ref::Builder& builder, Size /*input*/, const Selection& /*selection*/) const override {
    const ir::ValueId map = builder.cast(first_output_as_planes(builder, channels_first_), DType::f32);
    set_outputs(builder, {map, builder.add(ir::Reduce{ir::Reduce::Kind::mean, 1, 3}, {map})});
  }

  void read(std::span<const Array> outputs, const Geometry& geometry, const Selection& selection,
            Result& result) const override {
    require_finite(outputs[1].values<const float>());
    const auto map = outputs[0].values<const float>();
    const Size size{static_cast<int>(outputs[0].shape()[2]), static_cast<int>(outputs[0].shape()[1])};
    std::vector<Detection>& lines = result.detections;
    for (std::vector<Spot>& patch : find_patches(map, size)) {
      const auto [centre, sides, angle] = smallest_around(hull_of(std::move(patch)));
      if (std::min(sides[0], sides[1]) < kThinnestCore - 0.01F) continue;
      const float score = mean_within(map, size, corners_of(centre, sides, angle));
      if (!selection.takes(0, score)) continue;
      const float growth = kGrowth * sides[0] * sides[1] / (sides[0] + sides[1]);
      Corners corners = corners_of(centre, {sides[0] + growth, sides[1] + growth}, angle);
      for (auto& [x, y] : corners) {
        x = std::round(geometry.to_picture_x(x * float(geometry.input.width) / float(size.width)));
        y = std::round(geometry.to_picture_y(y * float(geometry.input.height) / float(size.height)));
      }
      set_polygon(lines.emplace_back(Detection{0, "text", score}), corners, geometry.picture);
    }
    std::ranges::stable_sort(lines, std::greater(), &Detection::score);
    lines.resize(std::min<size_t>(lines.size(), selection.top_k));
    sort_for_reading(lines);
  }

 private:
  bool channels_first_ = false;
};

}  // namespace

bool looks_like_text_map(const ir::Graph& graph, Size input) {
  const std::optional<Planes> planes = planes_of(graph, input);
  return planes && planes->size == input && planes->channels == 1 &&
         is_probability(graph, graph.outputs[0].value);
}

std::unique_ptr<Postprocessor> make_text_finder(const Evidence& evidence) {
  return std::make_unique<TextFinder>(evidence);
}

}  // namespace darter::vision
