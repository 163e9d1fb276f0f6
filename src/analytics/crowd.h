// Finds the boxes of a frame that are like a given one.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace darter::analytics {

struct Centred {
  float x, y, width, height;
};

inline Centred centred(const std::array<float, 4>& box) {
  const auto [left, top, right, bottom] = box;
  return {(left + right) / 2, (top + bottom) / 2, std::max(right - left, 1.0F), std::max(bottom - top, 1.0F)};
}

// The boxes lie in blocks, side by side, so that the compiler compares a block's in vectors.
class Crowd {
 public:
  bool empty() const { return size_ == 0; }

  void add(int number, const Centred& box) {
    const size_t lane = size_++ % kLanes;
    Block& block = lane == 0 ? blocks_.emplace_back() : blocks_.back();
    block.x[lane] = box.x;
    block.y[lane] = box.y;
    block.width[lane] = box.width;
    block.height[lane] = box.height;
    block.number[lane] = number;
  }

  // Calls take(number, likeness) for each box whose likeness exceeds `least`, which is positive. That is the
  // IoU of the two boxes, each enlarged by `margin` on all sides, times the ratio of their heights.
  template <class Take>
  void for_each_like(Centred box, float margin, float least, Take take) const {
    const float more = 2 * margin, area = (box.width + more) * (box.height + more);
    const auto overlap = [&](float distance, float first, float second) {
      const float shared = smaller((first + second) / 2 - std::abs(distance), smaller(first, second)) + more;
      return (shared + std::abs(shared)) / 2;
    };
    for (const Block& block : blocks_) {
      Lanes above, below;
      int any = 0;
      for (size_t i = 0; i < kLanes; ++i) {
        const float width = block.width[i], height = block.height[i];
        const float shared =
            overlap(box.x - block.x[i], box.width, width) * overlap(box.y - block.y[i], box.height, height);
        const float lower = smaller(box.height, height);
        // An empty lane has no height, and so no likeness.
        above[i] = shared * lower;
        below[i] = (area + (width + more) * (height + more) - shared) * (box.height + height - lower);
        any |= static_cast<int>(above[i] > least * below[i]);
      }
      for (size_t i = 0; any != 0 && i < kLanes; ++i) {
        if (above[i] > least * below[i]) take(block.number[i], above[i] / below[i]);
      }
    }
  }

 private:
  static constexpr size_t kLanes = 8;
  using Lanes = std::array<float, kLanes>;
  struct Block {
    Lanes x{}, y{}, width{}, height{};
    std::array<int, kLanes> number{};
  };

  static float smaller(float a, float b) { return a < b ? a : b; }

  std::vector<Block> blocks_;
  size_t size_ = 0;
};

}  // namespace darter::analytics
