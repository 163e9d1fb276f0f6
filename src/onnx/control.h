// If, Loop and Scan within one plan: the branch that is taken, or a copy of the body for each iteration.
#pragma once

#include "onnx/operators.h"

namespace darter::onnx {

bool is_control(const Node& node);

// Lowers a subgraph for these arguments, and gives its outputs.
using Enter = std::function<Tensors(const Graph& body, const Tensors& arguments)>;

// Throws DependsOnData unless the course of the node is known while planning.
Tensors unroll(Builder& b, const Call& call, const Enter& enter);

// How many values a Loop carries from one iteration to the next. Fails unless its body suits it.
size_t carried_count(const Node& loop, const Graph& body);
// What a Loop of no iterations gives for one of the outputs that it stacks.
Array empty_stack(const Declaration& item);

}  // namespace darter::onnx
