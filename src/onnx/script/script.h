// A model whose sizes depend on data, cut into steps for the driver of src/runtime. A step is a region, which
// a device runs as a plan, or one node, which the host runs at whatever size its operands have.
#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include "onnx/operators.h"

namespace darter::onnx {

// The number of a tensor, which is unique over all subgraphs.
using Slot = int;
using Slots = std::vector<Slot>;
constexpr Slot kNoSlot = -1;

struct Region {
  Graph graph;  // With copies of the constants that it reads.
  // Set if each row of the outputs follows from the same row of these inputs, so that rows may be added.
  std::vector<bool> row_inputs;
};

struct Block;

struct Step {
  const Node* node = nullptr;     // Null for a region.
  const Operator* row = nullptr;  // Also null for a node that Darter cannot run.
  std::shared_ptr<const Region> region;
  std::vector<Block> blocks;  // The branches of an If, `then` first, or the body of a Loop.
  Slots inputs, outputs;
  Slots released;  // Nothing reads them after this step.

  // A stretch is a long run of plain steps, which threads may share. Its first step has its length.
  size_t stretch = 0;
  int awaited = 0;            // How many of the stretch's steps must come before this one.
  std::vector<int> awaiting;  // Those that await this one, by their places in the stretch.

  // It needs nothing of the device but its operands.
  bool is_plain() const { return node != nullptr && blocks.empty() && !node->type.starts_with("Scatter"); }
};

struct Block {
  const Graph* graph = nullptr;
  Slots inputs, outputs;
  std::vector<Step> steps;
  Slots released;  // Its own tensors that no step releases.
  // The carried values that a loop's body only extends along the first axis. For these it gives the new rows.
  std::set<size_t> extended;
};

// The model without functions, and with one name for each tensor.
struct Flat {
  Graph graph;                    // It holds the subgraphs' initializers too.
  std::deque<std::string> names;  // By slot.
  std::unordered_map<Name, Slot> slots;

  Slot slot(Name name) const { return name.empty() ? kNoSlot : slots.at(name); }
};

// It points into the file.
struct Script {
  std::unique_ptr<const Flat> flat;
  Block constants;  // The nodes that no input affects, as far as the host reads them.
  Block main;
};

Script make_script(const File& file);

// The tensors of the main graph that hand data from the first region to the later steps.
std::vector<std::string> ends_of_first_part(const File& file);

}  // namespace darter::onnx
