// Operators that select some of their input, which only the host can do at the result's true size.
#include "onnx/ops/selection.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/compose.h"
#include "onnx/operators.h"

namespace darter::onnx {
namespace {

std::vector<int64_t> true_positions(const Array& x) {
  const Array mask = x.to(DType::boolean);
  const std::byte* bytes = mask.data();
  const int64_t size = mask.size();
  std::vector<int64_t> positions;
  for (int64_t start = 0; start < size; start += sizeof(uint64_t)) {
    // A detector's mask is nearly all zeros.
    uint64_t word = 1;
    if (start + sizeof word <= size) std::memcpy(&word, bytes + start, sizeof word);
    for (int64_t i = start; word != 0 && i < std::min<int64_t>(start + sizeof word, size); ++i) {
      if (bytes[i] != std::byte{0}) positions.push_back(i);
    }
  }
  return positions;
}

struct Box {
  float left, top, right, bottom, area;
};

// The boxes that have been kept, laid out so that many are compared with a candidate at once.
class Kept {
 public:
  bool suppresses(const Box& box, float threshold) const {
    for (const Group& group : groups_) {
      int found = 0;
      for (int i = 0; i < kGroup; ++i) {
        const float width = smaller(box.right, group.right[i]) - larger(box.left, group.left[i]);
        const float height = smaller(box.bottom, group.bottom[i]) - larger(box.top, group.top[i]);
        const float both = width * height;
        const bool overlaps = both / (box.area + group.area[i] - both) > threshold;
        found |= static_cast<int>(width > 0) & static_cast<int>(height > 0) & static_cast<int>(overlaps);
      }
      if (found != 0) return true;
    }
    return false;
  }

  void add(const Box& box) {
    const size_t i = count_++ % kGroup;
    Group& group = i == 0 ? groups_.emplace_back() : groups_.back();
    group.left[i] = box.left;
    group.top[i] = box.top;
    group.right[i] = box.right;
    group.bottom[i] = box.bottom;
    group.area[i] = box.area;
  }

 private:
  static constexpr int kGroup = 16;
  // An unused place holds a box without area, which overlaps nothing.
  struct Group {
    std::array<float, kGroup> left{}, top{}, right{}, bottom{}, area{};
  };
  static float smaller(float a, float b) { return a < b ? a : b; }
  static float larger(float a, float b) { return a > b ? a : b; }

  std::vector<Group> groups_;
  size_t count_ = 0;
};

// Exporters suppress all classes in one call, after moving each class's boxes aside. Boxes with a gap between
// them along the first axis cannot meet, so each box gets the number of its stretch between such gaps.
std::vector<int> stretches_of(const std::vector<Box>& boxes) {
  float low = INFINITY, high = -INFINITY;
  bool finite = true;
  for (const Box& box : boxes) {
    low = std::min(low, box.left);
    high = std::max(high, box.right);
    finite &= std::isfinite(box.right - box.left);
  }
  std::vector<int> stretches(boxes.size());
  const double bins = std::min(4.0 * static_cast<double>(boxes.size()), 65536.0);
  if (!finite || !(high > low)) return stretches;
  const auto bin = [low = double{low}, scale = bins / (double{high} - low)](float x) {
    return static_cast<size_t>((x - low) * scale);
  };
  // First how many more boxes reach from each bin into the next, and then the bin's stretch.
  std::vector<int> table(static_cast<size_t>(bins) + 2);
  for (const Box& box : boxes) {
    ++table[bin(box.left)];
    --table[bin(box.right)];
  }
  int open = 0, stretch = 0;
  for (int& entry : table) {
    const int before = open;
    open += entry;
    entry = stretch;
    if (open == 0 && before > 0) ++stretch;
  }
  for (size_t i = 0; i < boxes.size(); ++i) stretches[i] = table[bin(boxes[i].left)];
  return stretches;
}

Values compress(Builder& b, const Call& call) {
  const ValueId x =
      call.has("axis") ? call.input(0) : b.reshape(call.input(0), {element_count(call.shape(0))});
  const int axis = call.has("axis") ? call.axis(0) : 0;
  const std::vector<int64_t> positions = true_positions(call.elements(1));
  if (!positions.empty() && positions.back() >= b.shape(x)[axis])
    fail("the condition selects index {} of a dimension of {}", positions.back(), b.shape(x)[axis]);
  return {take(b, x, axis, int_list(b, positions))};
}

// The positions of equal rows, with the groups in ascending order.
template <class T>
std::vector<Shape> equal_rows(const Array& rows) {
  const Array dense = rows.to(dtype_of<T>());
  const int64_t count = rows.shape()[0], width = count > 0 ? rows.size() / count : 0;
  const T* elements = dense.values<const T>().data();
  const auto before = [&](int64_t a, int64_t b) {
    return std::lexicographical_compare(elements + a * width, elements + (a + 1) * width,
                                        elements + b * width, elements + (b + 1) * width,
                                        [](T x, T y) { return !std::isnan(x) && (std::isnan(y) || x < y); });
  };
  Shape order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), before);
  std::vector<Shape> groups;
  for (const int64_t row : order) {
    if (groups.empty() || before(groups.back()[0], row)) groups.emplace_back();
    groups.back().push_back(row);
  }
  return groups;
}

Values unique(Builder& b, const Call& call) {
  Array data = call.elements(0);
  if (!call.has("axis")) data = data.reshaped({data.size()});
  table_size(data.size());
  const int axis = call.has("axis") ? call.axis(0) : 0;
  const ValueId x = b.constant(data);
  const Array rows = b.constant_of(move_axis(b, x, axis, 0));
  table_size(rows.shape()[0]);
  std::vector<Shape> groups = is_float(data.dtype()) ? equal_rows<double>(rows) : equal_rows<int64_t>(rows);
  if (!call.flag("sorted", true)) std::sort(groups.begin(), groups.end());
  Shape firsts, counts, inverse(rows.shape()[0]);
  for (const Shape& group : groups) {
    for (const int64_t row : group) inverse[row] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  return {take(b, x, axis, int_list(b, firsts)), int_list(b, firsts), int_list(b, inverse),
          int_list(b, counts)};
}

}  // namespace

Array non_zero_coordinates(const Array& x) {
  std::vector<int64_t> rest = true_positions(x);
  const Shape shape = x.shape().empty() ? Shape{1} : x.shape();
  Array result(DType::i64, {std::ssize(shape), std::ssize(rest)});
  int64_t* coordinates = result.values<int64_t>().data();
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    for (size_t i = 0; i < rest.size(); ++i) {
      coordinates[axis * rest.size() + i] = rest[i] % shape[axis];
      rest[i] /= shape[axis];
    }
  }
  std::copy(rest.begin(), rest.end(), coordinates);
  return result;
}

Array suppressed_rows(const ir::Nms& op, const Array& boxes, const Array& scores) {
  const Shape& shape = scores.shape();
  const std::vector<float> corners = boxes.floats(), values = scores.floats();
  std::vector<int64_t> rows;
  for (int64_t group = 0; shape[2] > 0 && group < shape[0] * shape[1]; ++group) {
    std::vector<std::pair<float, int64_t>> order;
    for (int64_t i = 0; i < shape[2]; ++i) {
      if (const float score = values[group * shape[2] + i]; score > op.score_threshold)
        order.emplace_back(score, i);
    }
    std::stable_sort(order.begin(), order.end(),
                     [](const auto& a, const auto& b) { return a.first > b.first; });
    std::vector<Box> candidates;
    for (const auto& entry : order) {
      const float* at = &corners[(group / shape[1] * shape[2] + entry.second) * 4];
      const auto [left, right] = std::minmax(at[0], at[2]);
      const auto [top, bottom] = std::minmax(at[1], at[3]);
      candidates.push_back({left, top, right, bottom, (right - left) * (bottom - top)});
    }
    const std::vector<int> stretches = stretches_of(candidates);
    std::vector<Kept> kept;
    for (int64_t i = 0, found = 0; i < candidates.size() && found < op.limit; ++i) {
      if (kept.size() <= stretches[i]) kept.resize(stretches[i] + 1);
      if (kept[stretches[i]].suppresses(candidates[i], op.iou_threshold)) continue;
      kept[stretches[i]].add(candidates[i]);
      rows.insert(rows.end(), {group / shape[1], group % shape[1], order[i].second});
      ++found;
    }
  }
  return Array::of({std::ssize(rows) / 3, 3}, rows);
}

Operators selection_operators() {
  return {
      {"Compress", compress, 2, "axis"},
      {"Unique", unique, 1, "axis sorted"},
  };
}

}  // namespace darter::onnx
