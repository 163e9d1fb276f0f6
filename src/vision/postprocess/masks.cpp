#include "vision/postprocess/masks.h"

#include <algorithm>
#include <cmath>

namespace darter::vision {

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
  const Shape& shape = prototypes.shape();
  const MaskGrid grid{geometry, {static_cast<int>(shape[2]), static_cast<int>(shape[1])}};
  std::vector<Between> rows;
  for (int y = top; y < bottom; ++y) rows.push_back(grid.row(y));

  // Only the cells under the box are summed, column by column.
  const int first_x = grid.column(left).low, last_x = grid.column(right - 1).high, first_y = rows.front().low;
  const ptrdiff_t cells_down = rows.back().high - first_y + 1;
  const float* cells = prototypes.values<const float>().data();
  std::vector<float> logits((last_x - first_x + 1) * cells_down);
  const auto logit = [&](int x, int y) -> float& { return logits[(x - first_x) * cells_down + y - first_y]; };
  for (int y = first_y; y <= rows.back().high; ++y) {
    for (int x = first_x; x <= last_x; ++x)
      logit(x, y) =
          weighted_sum(cells + (y * shape[2] + x) * shape[3], weights.data(), static_cast<int>(shape[3]));
  }

  MaskWriter writer(geometry.picture);
  for (int x = left; x < right; ++x) {
    find_runs(
        grid.column(x), top, bottom, [&](int y) { return rows[y - top]; }, logit,
        [&](int begin, int end) { writer.add(x, begin, end); });
  }
  return writer.empty() ? Mask{} : writer.finish();
}

Mask listed_mask(const Array& list, size_t place, Size picture) {
  const auto* spans = reinterpret_cast<const Span*>(list.values<const uint8_t>().data());
  MaskWriter writer(picture);
  // A run that goes past the first column's end continues in the next ones.
  for (uint32_t i = spans[1 + place].begin; i < spans[1 + place].end; ++i)
    writer.add(0, static_cast<int>(spans[i].begin), static_cast<int>(spans[i].end));
  return writer.empty() ? Mask{} : writer.finish();
}

}  // namespace darter::vision
