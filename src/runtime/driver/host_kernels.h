#pragma once

#include "ir/graph.h"

namespace darter::runtime {

// The results of ref::evaluate, for operands in host memory with any strides. What detectors do to their
// boxes and masks has loops of its own here, which need no plan.
std::vector<Array> evaluate_on_host(const ir::Graph& graph, const ir::Node& node,
                                    std::span<const Array> inputs);

// Both have one shape and one type, and any strides.
void copy_elements(const Array& from, const Array& to);

}  // namespace darter::runtime
