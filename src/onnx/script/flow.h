// What each tensor of a flattened model depends on, and which of its nodes are worth a plan.
#pragma once

#include "onnx/script/script.h"

namespace darter::onnx {

struct Dependence {
  bool fixed = true;    // No input of the model affects it.
  bool data = false;    // The inputs' elements affect it, and not only their shapes.
  bool varies = false;  // It comes after a cut, so its shape may change from run to run.
};

struct NodeFlow : Dependence {
  Slots reads;  // With what its subgraphs capture.
  // The data decides the size of its result, or its course. Only the host can run it.
  bool cut = false;
};

class Flow {
 public:
  explicit Flow(const Flat& flat);

  const Dependence& of(Slot slot) const { return slots_[slot]; }
  const NodeFlow& of(const Node& node) const { return nodes_.at(&node); }
  // Null for an input or initializer.
  const Node* producer(Slot slot) const { return producers_[slot]; }

  // The nodes of a graph that go into regions.
  std::set<const Node*> device_nodes(const Graph& graph) const;
  // Whether each row of the result follows from the same row of those inputs that are not fixed.
  bool works_by_rows(const Node& node) const;

 private:
  // Gives whether the graph has a cut, and adds what it reads.
  bool analyse(const Graph& graph, Slots& reads);
  bool is_cut(const Node& node) const;
  bool is_barrier(const Node& node) const;
  bool is_fixed(Name name) const { return name.empty() || of(flat_.slot(name)).fixed; }

  const Flat& flat_;
  std::vector<Dependence> slots_;
  std::vector<const Node*> producers_;
  std::unordered_map<const Node*, NodeFlow> nodes_;
};

}  // namespace darter::onnx
