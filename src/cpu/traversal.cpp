#include "cpu/traversal.h"

#include <numeric>

namespace darter::cpu {
namespace {

constexpr int64_t kTinyChunk = 128;
// A transposing chunk is about square, so that both sides use whole cache lines.
constexpr int64_t kTransposedColumns = 64;

}  // namespace

Traversal plan_traversal(const Preparation& preparation, const ir::Node& node) {
  const ir::ValueId output = node.outputs[0];
  const Shape& logical = preparation.shape(output);
  std::vector<ir::ValueId> ids = node.inputs;
  ids.push_back(output);

  // Walk the axes in the order in which the output lies in memory.
  std::vector<int> order(logical.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return preparation.strides(output)[a] > preparation.strides(output)[b]; });
  const auto ordered = [&](const Shape& values) {
    Shape result;
    for (const int axis : order) result.push_back(values[axis]);
    return result;
  };
  Shape shape = ordered(logical);
  std::vector<Strides> strides;
  strides.reserve(ids.size());
  for (const ir::ValueId id : ids)
    strides.push_back(ordered(broadcast_strides(preparation.shape(id), preparation.strides(id), logical)));
  coalesce(shape, strides);
  if (shape.size() == 1) {
    shape.insert(shape.begin(), 1);
    for (Strides& operand : strides) operand.insert(operand.begin(), 0);
  }

  // Where an input runs along another axis than the output, that axis gives the rows.
  const size_t row_axis = shape.size() - 2;
  const auto give_rows = [&](size_t axis) {
    std::swap(shape[axis], shape[row_axis]);
    for (Strides& operand : strides) std::swap(operand[axis], operand[row_axis]);
  };
  bool transposes = false;
  for (const Strides& input : strides) {
    const size_t along = std::find(input.begin(), input.end(), 1) - input.begin();
    if (input.back() == 0 || along > row_axis) continue;
    give_rows(along);
    transposes = true;
    break;
  }

  // Any axis can give the rows otherwise. A tiny chunk takes longer to find than to compute, so it takes the
  // nearest long one.
  if (!transposes) {
    size_t along = row_axis;
    for (size_t axis = row_axis; axis-- > 0 && shape[along] * shape.back() < kTinyChunk;) {
      if (shape[axis] > shape[along]) along = axis;
    }
    give_rows(along);
  }

  Traversal traversal{shape};
  traversal.columns =
      std::min(shape.back(), transposes ? std::max(kTransposedColumns, kChunk / shape[row_axis]) : kChunk);
  traversal.rows = std::min(shape[row_axis], kChunk / traversal.columns);
  for (size_t i = 0; i < ids.size(); ++i)
    traversal.operands.push_back({ids[i], preparation.graph().dtype(ids[i]), strides[i]});
  return traversal;
}

}  // namespace darter::cpu
