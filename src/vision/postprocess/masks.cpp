#include "vision/postprocess/masks.h"

#include <algorithm>
#include <cmath>

namespace darter::vision {
namespace {

// A position between two cells of the prototypes.
struct Between {
  int low, high;
  float share;  // Of the high one.

  float mix(float at_low, float at_high) const { return at_low + share * (at_high - at_low); }
};

Between between(float input_position, int input_extent, int64_t cells) {
  const auto extent = static_cast<float>(cells);
  const float position =
      std::clamp(input_position * extent / static_cast<float>(input_extent) - 0.5F, 0.0F, extent - 1);
  return {static_cast<int>(position), static_cast<int>(std::ceil(position)), position - std::floor(position)};
}

// Eight running sums, which the compiler keeps in vectors.
float dot(const float* a, std::span<const float> b) {
  constexpr size_t kSums = 8;
  float sums[kSums] = {}, total = 0;
  size_t i = 0;
  for (; i + kSums <= b.size(); i += kSums) {
    for (size_t j = 0; j < kSums; ++j) sums[j] += a[i + j] * b[i + j];
  }
  for (; i < b.size(); ++i) total += a[i] * b[i];
  for (const float sum : sums) total += sum;
  return total;
}

}  // namespace

void MaskWriter::add(int column, int top, int bottom) {
  if (top == bottom) return;
  const int64_t begin = int64_t{column} * picture_.height + top;
  if (begin != end_ || counts_.empty())
    counts_.insert(counts_.end(), {static_cast<uint32_t>(begin - end_), 0});
  counts_.back() += bottom - top;
  end_ = begin + bottom - top;
}

Mask MaskWriter::finish() {
  const int64_t rest = int64_t{picture_.width} * picture_.height - end_;
  if (rest > 0) counts_.push_back(rest);
  return std::move(counts_);
}

Mask instance_mask(const Array& prototypes, std::span<const float> weights, const std::array<float, 4>& box,
                   const Geometry& geometry) {
  const auto edge = [&](int index) { return static_cast<int>(std::ceil(box[index])); };
  const int left = edge(0), top = edge(1), right = edge(2), bottom = edge(3);
  if (left >= right || top >= bottom) return {};
  const int64_t height = prototypes.shape()[1], width = prototypes.shape()[2];
  std::vector<Between> columns, rows;
  for (int x = left; x < right; ++x) {
    columns.push_back(
        between(geometry.to_input_x(static_cast<float>(x) + 0.5F), geometry.input.width, width));
  }
  for (int y = top; y < bottom; ++y) {
    rows.push_back(between(geometry.to_input_y(static_cast<float>(y) + 0.5F), geometry.input.height, height));
  }

  // Only the cells under the box are summed, column by column.
  const int first_x = columns.front().low, first_y = rows.front().low;
  const ptrdiff_t cells_down = rows.back().high - first_y + 1;
  const float* cells = prototypes.values<const float>().data();
  std::vector<float> logits((columns.back().high - first_x + 1) * cells_down);
  for (int y = first_y; y <= rows.back().high; ++y) {
    for (int x = first_x; x <= columns.back().high; ++x) {
      logits[(x - first_x) * cells_down + y - first_y] =
          dot(cells + (y * width + x) * weights.size(), weights);
    }
  }

  MaskWriter writer(geometry.picture);
  std::vector<float> line(cells_down);
  for (int x = left; x < right; ++x) {
    const Between& column = columns[x - left];
    for (ptrdiff_t y = 0; y < cells_down; ++y) {
      line[y] = column.mix(logits[(column.low - first_x) * cells_down + y],
                           logits[(column.high - first_x) * cells_down + y]);
    }
    int run_top = top;
    for (int y = top; y < bottom; ++y) {
      const Between& row = rows[y - top];
      if (row.mix(line[row.low - first_y], line[row.high - first_y]) > 0) continue;
      writer.add(x, run_top, y);
      run_top = y + 1;
    }
    writer.add(x, run_top, bottom);
  }
  return writer.empty() ? Mask{} : writer.finish();
}

}  // namespace darter::vision
