// The order in which a Map goes through its operands.
#pragma once

#include "cpu/operation.h"

namespace darter::cpu {

// The most elements of a chunk.
constexpr int64_t kChunk = 2048;

struct Operand {
  ir::ValueId id;
  DType dtype;
  Strides strides;
};

// The inputs and then the output over a common shape, whose last two axes are a chunk's rows and columns.
struct Traversal {
  Shape shape;
  std::vector<Operand> operands;
  int64_t rows, columns;  // Of a whole chunk.

  int64_t chunks() const {
    const size_t outer = shape.size() - 2;
    return element_count(std::span(shape).first(outer)) * ceil_div(shape[outer], rows) *
           ceil_div(shape.back(), columns);
  }
};

Traversal plan_traversal(const Preparation& preparation, const ir::Node& node);

}  // namespace darter::cpu
