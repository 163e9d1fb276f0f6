// The runs of pixels that lie in an instance's mask, on the CPU or on a GPU.
#pragma once

#include <algorithm>
#include <span>

#include "vision/preprocess/recipe.h"
#include "vision/preprocess/tone.h"

namespace darter::vision {

// A position between two cells of the prototypes.
struct Between {
  int low, high;
  float share;  // Of the high one.

  DARTER_ANYWHERE float mix(float at_low, float at_high) const { return at_low + share * (at_high - at_low); }
};

// The prototypes span the model's input.
struct MaskGrid {
  Geometry geometry;
  Size cells;

  DARTER_ANYWHERE static Between between(float position, int input, int cells) {
    const auto extent = static_cast<float>(cells);
    position = fminf(fmaxf(position * extent / static_cast<float>(input) - 0.5F, 0), extent - 1);
    return {static_cast<int>(position), static_cast<int>(ceilf(position)), position - floorf(position)};
  }
  // Of a pixel of the picture.
  DARTER_ANYWHERE Between column(int x) const {
    return between(geometry.to_input_x(static_cast<float>(x) + 0.5F), geometry.input.width, cells.width);
  }
  DARTER_ANYWHERE Between row(int y) const {
    return between(geometry.to_input_y(static_cast<float>(y) + 0.5F), geometry.input.height, cells.height);
  }
};

// Eight running sums, which the compiler keeps in vectors.
DARTER_ANYWHERE float weighted_sum(const float* cell, const float* weights, int count) {
  constexpr int kSums = 8;
  float sums[kSums] = {}, total = 0;
  int i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (int j = 0; j < kSums; ++j) sums[j] += cell[i + j] * weights[i + j];
  }
  for (; i < count; ++i) total += cell[i] * weights[i];
  for (const float sum : sums) total += sum;
  return total;
}

// Calls emit(top, bottom) for each run of positive pixels among the rows top..bottom-1 of one column. `logit`
// takes a cell's column and row, and `row_of` is MaskGrid::row.
template <class RowOf, class Logit, class Emit>
DARTER_ANYWHERE void find_runs(Between column, int top, int bottom, RowOf row_of, Logit logit, Emit emit) {
  const auto at = [&](int row) { return column.mix(logit(column.low, row), logit(column.high, row)); };
  int low = -1, high = -1, run_top = top;
  float at_low = 0, at_high = 0;
  for (int y = top; y < bottom; ++y) {
    const Between row = row_of(y);
    if (row.low != low) at_low = row.low == high ? at_high : at(row.low);
    if (row.high != high) at_high = at(row.high);
    low = row.low;
    high = row.high;
    if (row.mix(at_low, at_high) > 0) continue;
    if (run_top < y) emit(run_top, y);
    run_top = y + 1;
  }
  if (run_top < bottom) emit(run_top, bottom);
}

// A GPU gives each picture a list of Spans. The first counts the runs in its `begin`, the next say for each
// place where its runs are in the list, and those count pixels as a Mask does. With too many runs, the list
// is void.
struct Span {
  uint32_t begin, end;
};
constexpr uint32_t kMostRuns = 1 << 15;
constexpr size_t spans_in_list(int64_t places) { return 1 + places + kMostRuns; }

// A segmenting detector's outputs for a batch, all f32 and on the device.
struct MaskInputs {
  const float *boxes, *scores, *weights, *prototypes;
  int places, weight_count;
  Size cells;
};

// Queues the places that score at least this much on a CUDA stream. It exists only in builds with CUDA.
void find_runs_on_gpu(const MaskInputs& inputs, std::span<const Geometry> geometries, float min_score,
                      Span* lists, void* stream);

}  // namespace darter::vision
