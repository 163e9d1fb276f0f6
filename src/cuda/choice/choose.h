// From a graph to its steps. This touches no GPU, so it can be tested on any machine.
#pragma once

#include <string_view>

#include "cuda/choice/family.h"
#include "plan/strands.h"

namespace darter::cuda {

// The layout that the families demand. Candidates point into it.
std::unique_ptr<const plan::Layout> lay_out_for(const Card& card, ir::Graph graph);

// What all the families offer.
Candidates candidates_at(const Start& start);

// The best by these, in order: it is the `variant` that was asked for, or its name starts with that; it pays;
// it covers more nodes; its estimate is lower; it was offered first.
Candidate best_of(Candidates candidates, std::string_view variant);

struct ChosenPlan {
  std::unique_ptr<const plan::Layout> layout;  // The steps' own. The schedule has a copy.
  plan::Schedule schedule;
  plan::Strands strands;
  std::vector<std::function<Launcher(Binder&)>> binds;  // By step of the schedule.
};

ChosenPlan choose_kernels(const Card& card, ir::Graph graph, std::string_view variant = {},
                          int most_strands = plan::kMostStrands);

}  // namespace darter::cuda
