#include "cuda/elementwise/walk.h"

#include <algorithm>
#include <utility>

namespace darter::cuda {
namespace {

// Moves the axis along which `operand` is dense to `position`, if it lies no later than that.
bool move_dense_axis(Walk& walk, int operand, int position) {
  const Strides& own = walk.strides[operand];
  const int axis = static_cast<int>(std::find(own.begin(), own.end(), 1) - own.begin());
  if (axis > position) return false;
  const auto move = [&](Shape& axes) {
    std::rotate(axes.begin() + axis, axes.begin() + axis + 1, axes.begin() + position + 1);
  };
  move(walk.shape);
  std::for_each(walk.strides.begin(), walk.strides.end(), move);
  return true;
}

bool has_runs(const Walk& walk, int slot, const Operand& operand, int width) {
  const Strides& strides = walk.strides[slot];
  const auto is_aligned = [&](int64_t stride) { return stride % width == 0; };
  const bool starts_aligned =
      slot == walk.swapped_pairs ? is_aligned(operand.offset() - 1) : operand.starts_aligned(width);
  return is_aligned(walk.shape.back()) && strides.back() == 1 && starts_aligned &&
         std::all_of(strides.begin(), strides.end() - 1, is_aligned);
}

// The last axis that is longer than one, or -1.
int last_long_axis(const Shape& shape) {
  return static_cast<int>(shape.rend() -
                          std::find_if(shape.rbegin(), shape.rend(), [](int64_t n) { return n > 1; })) -
         1;
}

int input_in_reversed_pairs(const Site& map) {
  const Shape& shape = map.output().shape();
  const int axis = last_long_axis(shape);
  if (axis < 0 || shape[axis] != 2 || map.op<ir::Map>().links.empty()) return -1;
  for (int i = 0; map.has_input(i); ++i) {
    const Operand input = map.input(i);
    if (input.shape() == shape && input.stride(axis) == -1 && !input.constant() && fits_f32(input.dtype()))
      return i;
  }
  return -1;
}

// Takes the walk in squares, if it suits them.
bool take_squares(Walk& walk, const Site& map) {
  const int rank = static_cast<int>(walk.shape.size());
  Walk turned = walk;
  for (int i = 0; map.has_input(i) && turned.transposed < 0; ++i) {
    if (map.input(i).size() == map.output().size() && walk.strides[i].back() != 1 &&
        move_dense_axis(turned, i, rank - 2)) {
      turned.transposed = i;
    }
  }
  if (turned.transposed < 0 || std::min(turned.shape[rank - 2], turned.shape[rank - 1]) < kWarp) return false;
  const auto has_vectors = [&](int slot, const Operand& operand) {
    Strides others = turned.strides[slot];
    const int64_t own = std::exchange(others[rank - (slot == turned.transposed ? 2 : 1)], 0);
    // Only the arena has room behind a row that ends within a vector.
    const bool ends_well = slot == Walk::kOutput || operand.is_in_arena() ||
                           turned.shape[rank - (slot == turned.transposed ? 2 : 1)] % kVector == 0;
    return own == 0 || (own == 1 && ends_well && operand.starts_aligned() &&
                        std::ranges::all_of(others, [](int64_t stride) { return stride % kVector == 0; }));
  };
  for (int i = 0; map.has_input(i); ++i) {
    if (!has_vectors(i, map.input(i))) return false;
  }
  if (!has_vectors(Walk::kOutput, map.output())) return false;
  walk = std::move(turned);
  walk.kind = Walk::Kind::squares;
  return true;
}

}  // namespace

Walk::Walk(const Site& map) : Walk(map, input_in_reversed_pairs(map)) {
  if (swapped_pairs >= 0 && kind != Kind::vectors) *this = Walk(map, -1);
}

Walk::Walk(const Site& map, int swapped)
    : shape(map.output().shape()), strides(kOutput + 1, Strides(shape.size())), swapped_pairs(swapped) {
  const auto& op = map.op<ir::Map>();
  // A chain moves u8 in vectors too, though not in tiles.
  bool has_bytes = false;
  const auto takes = [&](DType type) {
    has_bytes |= type == DType::u8;
    return fits_f32(type) || (type == DType::u8 && !op.links.empty());
  };
  bool floats = !op.integer && takes(map.output().dtype());
  int largest = 0;
  for (int i = 0; map.has_input(i); ++i) {
    strides[i] = broadcast_strides(map.input(i).shape(), map.input(i).strides(), shape);
    floats &= takes(map.input(i).dtype());
    if (map.input(i).size() > map.input(largest).size()) largest = i;
  }
  strides[kOutput] = map.output().strides();
  if (swapped >= 0) strides[swapped][last_long_axis(shape)] = 1;
  coalesce(shape, strides);
  const int last = static_cast<int>(shape.size()) - 1;
  if (!move_dense_axis(*this, kOutput, last)) return;
  // In their new order more axes may merge.
  coalesce(shape, strides);
  const int rank = static_cast<int>(shape.size());
  if (!floats || (!has_bytes && take_squares(*this, map))) return;

  if (strides[largest].back() != 1 && move_dense_axis(*this, largest, rank - 2)) {
    // Small planes would leave most of a tile empty.
    if (!has_bytes && shape[rank - 2] * shape[rank - 1] >= kTileElements / 4) kind = Kind::tiles;
    return;
  }
  const auto take_runs = [&](Kind runs, int width) {
    bool suits = has_runs(*this, kOutput, map.output(), width);
    int apart = 0;
    for (int i = 0; map.has_input(i); ++i) {
      // A chain can repeat one element across a vector, or collect those that share their cache lines.
      const bool is_near = strides[i].back() == 0 || strides[i].back() == 1 ||
                           map.input(i).size() * int64_t{kWarp} <= map.output().size();
      const bool has_own = has_runs(*this, i, map.input(i), width);
      if (!has_own && strides[i].back() != 0) apart |= 1 << i;
      suits &= has_own || (is_near && !op.links.empty() && fits_f32(map.input(i).dtype()));
    }
    if (!suits || (swapped >= 0 && (apart >> swapped & 1) != 0)) return false;
    scattered = apart;
    kind = runs;
    shape.back() /= width;
    for (Strides& set : strides) set.back() *= width;
    return true;
  };
  if (take_runs(Kind::vectors, kVector) || !op.links.empty() || !is_short_float(map.output().dtype())) return;
  const bool narrows = map.input().dtype() == DType::f32;
  if (narrows && take_runs(Kind::quads, kVector / 2)) return;
  if (narrows || map.input().dtype() == map.output().dtype()) take_runs(Kind::pairs, 2);
}

}  // namespace darter::cuda
