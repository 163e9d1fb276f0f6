#pragma once

#include <array>
#include <span>

#include "base/array.h"
#include "darter/result.h"
#include "vision/postprocess/mask_runs.h"

namespace darter::vision {

// The outputs that a detector leaves in its graph. The last two are not always there.
enum DetectorOutput : uint8_t { kHealth, kBoxes, kScores, kIds, kExtras, kPrototypes };

// Builds a Mask from the runs that lie inside it, in the order of its columns.
class MaskWriter {
 public:
  explicit MaskWriter(Size picture) : picture_(picture) {}

  // Rows top..bottom-1 of one column.
  void add(int column, int top, int bottom);
  bool empty() const { return counts_.empty(); }
  Mask finish();

 private:
  Size picture_;
  Mask counts_;
  int64_t end_ = 0;
};

// The pixels of the box at which the weighted sum of the f32 prototypes [1, H, W, weights], interpolated
// bilinearly, is positive. The prototypes span the model's input. Empty if there is no such pixel.
Mask instance_mask(const Array& prototypes, std::span<const float> weights, const std::array<float, 4>& box,
                   const Geometry& geometry);
// The same, from the list of runs that a GPU has made.
Mask listed_mask(const Array& list, size_t place, Size picture);

}  // namespace darter::vision
