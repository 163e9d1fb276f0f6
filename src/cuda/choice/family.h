// How a family of kernels joins the back end. Nothing here touches the GPU until a Candidate is bound, so
// demands and choices can be tested on any machine.
#pragma once

#include "cuda/choice/card.h"
#include "cuda/common/site.h"

namespace darter::cuda {

// One way to run the nodes from some node on.
struct Candidate {
  plan::Step step;  // Its name, the nodes that it covers, and its scratch memory.
  std::function<Launcher(Binder& binder)> bind;
  double microseconds = 0;  // The estimate. Zero where nothing else could run the same nodes.
  // False if it would work, but is known to be slower than running its nodes another way. It is then taken
  // only when it is asked for by name.
  bool pays = true;
};
using Candidates = std::vector<Candidate>;

// The node at which the next step starts. Nodes come in order, and a step may take in later ones that are not
// `taken`.
struct Start {
  const Card& card;
  const plan::Layout& layout;
  int node;
  const std::vector<bool>& taken;
  std::string_view variant = {};  // That was asked for by name.

  Site site() const { return {layout, node}; }
};

struct Family {
  Candidates (*offer)(const Start& start);

  // The first family that takes a node says how its operands must lie in memory, and has to offer something
  // for it. That is decided before the layout exists, so from shapes and attributes alone. A family without
  // these three is asked at every node, and makes do with the layout that others demanded.
  bool (*takes)(const Card& card, const ir::Graph& graph, const ir::Node& node) = nullptr;
  plan::Demand (*input)(const Card& card, const ir::Graph& graph, const ir::Node& node, int index) = nullptr;
  plan::Demand (*output)(const Card& card, const ir::Graph& graph, const ir::Node& node, int index) = nullptr;
};

// For a family that has one way to run each node.
template <Candidate (*kOffer)(const Start&)>
Candidates only(const Start& start) {
  return {kOffer(start)};
}

// A step of one node that reads its constants as they are.
using Enqueue = void (*)(const Site& site, const Addresses& addresses, cudaStream_t stream);
Candidate plain_step(int node, std::string kernel, Enqueue enqueue, size_t scratch_bytes = 0);

template <class Op>
bool takes_every(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& node) {
  return node.as<Op>() != nullptr;
}

template <plan::Demand::Form kForm>
plan::Demand demand(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& /*node*/,
                    int /*index*/) {
  return {kForm};
}
inline constexpr auto kDense = demand<plan::Demand::Form::dense>;
inline constexpr auto kRows = demand<plan::Demand::Form::rows>;
inline constexpr auto kAnyStrides = demand<plan::Demand::Form::any>;
// Rows of the first input, and every other one dense.
plan::Demand rows_then_dense(const Card& card, const ir::Graph& graph, const ir::Node& node, int index);

}  // namespace darter::cuda
