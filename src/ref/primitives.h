// The evaluation of each computing primitive, for inputs that its shape rule has accepted. `result` is the
// type of its first output, which has elements.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace darter::ref {

using Inputs = std::span<const Array>;
using Outputs = std::vector<Array>;

// map.cpp
Outputs compute(const ir::Map& op, Inputs in, const ir::Type& result);
// One function of a chain, for the values x, y and z.
float apply(const ir::Link& link, float x, float y = 0, float z = 0);

// products.cpp
Outputs compute(const ir::Conv& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::MatMul& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Attention& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Recurrent& op, Inputs in, const ir::Type& result);

// reductions.cpp
Outputs compute(const ir::Reduce& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Scan& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Norm& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::GroupNorm& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Softmax& op, Inputs in, const ir::Type& result);

// sampling.cpp
Outputs compute(const ir::Pool& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Resize& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::GridSample& op, Inputs in, const ir::Type& result);

// selection.cpp
Outputs compute(const ir::Concat& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Gather& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Frames& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Scatter& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::TopK& op, Inputs in, const ir::Type& result);
Outputs compute(const ir::Nms& op, Inputs in, const ir::Type& result);

// custom.cpp
Outputs compute(const ir::Custom& op, Inputs in, const ir::Type& result);

inline Array broadcast_to(const Array& array, const Shape& shape) {
  return array.view(shape, broadcast_strides(array.shape(), array.strides(), shape));
}

template <class T>
std::vector<T> elements(const Array& array) {
  std::vector<T> result(array.size());
  array.copy_to(dtype_of<T>(), result.data());
  return result;
}

template <class T>
Array make_array(const ir::Type& type, const std::vector<T>& values) {
  Array result(type.dtype, type.shape);
  Array::borrow(dtype_of<T>(), type.shape, values.data(), nullptr).copy_to(type.dtype, result.data());
  return result;
}

}  // namespace darter::ref
