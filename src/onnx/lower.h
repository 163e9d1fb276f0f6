#pragma once

#include <set>

#include "onnx/operators.h"

namespace darter::onnx {

// What Darter lacks to run the graph and the functions that it calls. The branches of an If are left out,
// since only the one that is taken matters.
std::set<std::string> find_unsupported(const File& file, const Graph& graph);
// Fails, listing what Darter lacks to run the node. Otherwise gives its row.
const Operator& checked_operator(const Node& node);

Lowered lower_file(const File& file, std::span<const Binding> inputs, Memo& memo);

// How an input of a part of a model lies in memory.
struct Storage {
  DType dtype = DType::f32;
  Axes order;  // Its axes from the outermost to the innermost, or empty for their own order.
};
Lowered lower_part(const File& file, const Graph& part, std::span<const Binding> inputs,
                   std::span<const Storage> storage, Memo& memo);

// Fails, naming the output, if it is declared with another kind of type than was `found`.
DType output_type(const Declaration& declared, DType found);

}  // namespace darter::onnx
