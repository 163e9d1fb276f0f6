#include "cuda/elementwise/walk.h"

#include <algorithm>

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
  return is_aligned(walk.shape.back()) && strides.back() == 1 && operand.starts_aligned(width) &&
         std::all_of(strides.begin(), strides.end() - 1, is_aligned);
}

}  // namespace

Walk::Walk(const Site& map) : shape(map.output().shape()), strides(kOutput + 1, Strides(shape.size())) {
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
  coalesce(shape, strides);
  const int last = static_cast<int>(shape.size()) - 1;
  if (!move_dense_axis(*this, kOutput, last)) return;
  // In their new order more axes may merge.
  coalesce(shape, strides);
  const int rank = static_cast<int>(shape.size());
  if (!floats) return;

  if (strides[largest].back() != 1 && move_dense_axis(*this, largest, rank - 2)) {
    // Small planes would leave most of a tile empty.
    if (!has_bytes && shape[rank - 2] * shape[rank - 1] >= kTileElements / 4) kind = Kind::tiles;
    return;
  }
  const auto take_runs = [&](Kind runs, int width) {
    bool suits = has_runs(*this, kOutput, map.output(), width);
    for (int i = 0; map.has_input(i); ++i) {
      // A chain can repeat one element across a vector.
      suits &= has_runs(*this, i, map.input(i), width) ||
               (strides[i].back() == 0 && !op.links.empty() && fits_f32(map.input(i).dtype()));
    }
    if (!suits) return false;
    kind = runs;
    shape.back() /= width;
    for (Strides& set : strides) set.back() *= width;
    return true;
  };
  if (take_runs(Kind::vectors, kVector) || !op.links.empty() || !is_short_float(map.output().dtype())) return;
  if (map.input().dtype() == DType::f32) take_runs(Kind::quads, kVector / 2);
  if (map.input().dtype() == map.output().dtype()) take_runs(Kind::pairs, 2);
}

}  // namespace darter::cuda
