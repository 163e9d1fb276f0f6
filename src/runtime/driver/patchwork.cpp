#include "runtime/driver/patchwork.h"

#include <algorithm>

#include "onnx/compose.h"
#include "runtime/driver/host_kernels.h"

namespace darter::runtime {
namespace {

bool repeats_from(const Array& array, size_t first_axis) {
  for (size_t axis = first_axis; axis < array.shape().size(); ++axis) {
    if (array.shape()[axis] > 1 && array.strides()[axis] != 0) return false;
  }
  return true;
}

bool has_default_attributes(const onnx::Node& node) {
  return std::all_of(node.attributes.begin(), node.attributes.end(), [](const onnx::Attribute& attribute) {
    return attribute.ints == Shape{0} || attribute.strings == std::vector<onnx::Name>{"none"};
  });
}

Value assembled_on_host(const Patchwork& patchwork, Memory& memory) {
  const Array result = patchwork.ground.clone();
  for (const Patchwork::Patch& patch : patchwork.patches) {
    const Array updates = memory.on_host(patch.updates);
    for (int64_t i = 0; i < patch.rows.size(); ++i)
      copy_elements(updates.rows(i, i + 1), result.rows(patch.rows[i], patch.rows[i] + 1));
  }
  return {result};
}

}  // namespace

std::optional<Value> scatter_later(const onnx::Node& node, const std::vector<Value>& inputs, Memory& memory) {
  if (!node.type.starts_with("Scatter") || !node.domain.empty() || inputs.size() != 3 ||
      !has_default_attributes(node))
    return std::nullopt;
  const Array &data = inputs[0].array, &indices = inputs[1].array, &updates = inputs[2].array;
  if (!data || !indices || !updates || inputs[1].patchwork || inputs[2].patchwork) return std::nullopt;
  const Shape& shape = updates.shape();
  const bool has_rows = shape.size() > 1 && data.size() > 0 && data.dtype() == updates.dtype() &&
                        onnx::part_of(data.shape(), 1) == onnx::part_of(shape, 1) &&
                        indices.dtype() == DType::i64;
  if (!has_rows || !(inputs[0].patchwork || (!inputs[0].remote && repeats_from(data, 0))))
    return std::nullopt;
  if (indices.shape() != (node.type == "ScatterND" ? Shape{shape[0], 1} : shape)) return std::nullopt;
  if (shape[0] == 0) return inputs[0];
  if (!repeats_from(indices, 1)) return std::nullopt;

  std::vector<int64_t> rows = memory.on_host(inputs[1]).view({shape[0]}, {indices.strides()[0]}).ints();
  const int64_t count = data.shape()[0];
  for (int64_t& row : rows) {
    if (row < -count || row >= count) fail("index {} lies outside a dimension of {}", row, count);
    if (row < 0) row += count;
  }
  auto patchwork = std::make_shared<Patchwork>(inputs[0].patchwork ? *inputs[0].patchwork : Patchwork{data});
  patchwork->patches.push_back({std::move(rows), inputs[2]});
  return Value{.array = data, .patchwork = std::move(patchwork)};
}

Value assembled(const Patchwork& patchwork, Memory& memory, Regions& regions) {
  const Array& first = patchwork.patches[0].updates.array;
  const Shape& shape = patchwork.ground.shape();
  const int64_t width = patchwork.ground.size() / shape[0];
  Strides strides = first.strides();
  strides[0] = width;

  // For each row, its place among the patches' rows.
  std::vector<int64_t> sources(shape[0], -1);
  int64_t total = 0;
  bool alike = true;
  for (const Patchwork::Patch& patch : patchwork.patches) {
    const Array& updates = patch.updates.array;
    alike &=
        patch.updates.rows_held > 0 && updates.strides() == strides && storage_order(updates).has_value();
    for (const int64_t row : patch.rows) sources[row] = total++;
  }
  if (!alike || std::count(sources.begin(), sources.end(), -1) > 0)
    return assembled_on_host(patchwork, memory);

  const ir::Type type{first.dtype(), {bucket_for(total), width}};
  const Value table = memory.allocate({&type, 1})[0];
  std::byte* end = table.array.data();
  for (const Patchwork::Patch& patch : patchwork.patches) {
    memory.copy(end, patch.updates.array.data(), patch.updates.array.bytes());
    end += patch.updates.array.bytes();
  }
  Value result = regions.gather(table, std::move(sources));
  result.array = result.array.view(shape, strides);
  return result;
}

}  // namespace darter::runtime
