#include "cuda/common/site.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "plan/placement.h"

namespace darter::cuda {

int power_of_two_for(int64_t wanted, int limit) {
  int result = 1;
  while (result < wanted && result < limit) result *= 2;
  return result;
}

int count_of(const Shape& shape) { return static_cast<int>(element_count(shape)); }

void merge_axes(Shape& shape, std::vector<Strides>& strides) {
  coalesce(shape, strides);
  if (shape.size() > kMaxRank) {
    fail("a view of shape {} has more than the {} axes that a GPU kernel walks; use --device cpu",
         to_string(shape), kMaxRank);
  }
}

bool Operand::starts_aligned(int elements) const {
  if (!constant()) return layout_->placements[id_].offset % elements == 0;
  // A constant is uploaded from its lowest address on.
  for (size_t axis = 0; axis < shape().size(); ++axis) {
    if (strides()[axis] < 0 && shape()[axis] > 1) return false;
  }
  return true;
}

bool Operand::has_vectors() const {
  if (!fits_f32(dtype()) || shape().empty() || channels() % kVector != 0) return false;
  for (int axis = 0; axis + 1 < shape().size(); ++axis) {
    if (stride(axis) % kVector != 0) return false;
  }
  return strides().back() == 1 && starts_aligned();
}

bool Operand::is_in_arena() const {
  const auto holds_it = [&](const ir::Port& port) { return shares_buffer_with({*layout_, port.value}); };
  return !constant() && std::ranges::none_of(layout_->graph.inputs, holds_it) &&
         std::ranges::none_of(layout_->graph.outputs, holds_it);
}

bool are_same_elements(const Operand& a, const Operand& b) {
  if (!a.shares_buffer_with(b) || a.offset() != b.offset() || a.size() != b.size()) return false;
  const std::optional<Strides> strides = reshape_strides(a.shape(), a.strides(), b.shape());
  return strides && plan::coincide(b.shape(), {0, 0, *strides}, {0, 0, b.strides()});
}

int Site::only_reader() const {
  const Operand result = output();
  const auto sees_it = [&](ir::ValueId id) { return result.shares_buffer_with({*layout_, id}); };
  int reader = -1;
  for (int index = 0; index < layout_->graph.nodes.size(); ++index) {
    const ir::Node& other = layout_->graph.nodes[index];
    if (index != index_ && std::ranges::any_of(other.outputs, sees_it)) return -1;
    for (const ir::ValueId id : other.inputs) {
      if (sees_it(id) && std::exchange(reader, index) >= 0) return -1;
    }
  }
  return result.is_in_arena() ? reader : -1;
}

bool Operand::is_rows() const {
  const Strides rows = dense_strides({shape().begin(), shape().end() - 1});
  for (int axis = 0; axis < rows.size(); ++axis) {
    if (extent(axis) > 1 && strides()[axis] != rows[axis] * pitch()) return false;
  }
  return strides().back() == 1;
}

}  // namespace darter::cuda
