// From a graph to the operations that run it.
#pragma once

#include <vector>

#include "cpu/operation.h"

namespace darter::cpu {

// Refuses precisions that the machine lacks, and lays the graph out as the kernels need it, with every
// intermediate float in f32.
plan::Layout lay_out_for(const Machine& machine, ir::Graph graph);

struct PreparedStep {
  std::vector<int> nodes;
  Operation operation;
};

// In the order of their last nodes.
std::vector<PreparedStep> prepare_steps(Preparation& preparation);

}  // namespace darter::cpu
