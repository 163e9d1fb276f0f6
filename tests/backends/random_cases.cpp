// Random graphs, through the passes and the planner, against ref on the graph as it was built.
#include "../passes/network.h"
#include "case.h"
#include "passes/passes.h"

namespace darter::test {
namespace {

Case random_case(int seed, bool ragged) {
  const int steps = 3 + seed % 8;
  const auto build = [=](Maker& maker) {
    Network net(seed);
    ragged ? grow_ragged(net, 1 + seed % 3, steps) : grow_at_random(net, steps);
    Memo memo;
    maker.original = net.graph();
    maker.inputs = net.inputs;
    maker.graph = passes::optimise(net.graph(), memo, {}, ragged || seed % 2 == 0);
    passes::assign_precision(maker.graph, maker.precision(), {});
  };
  // A step is up to a whole attention block, and it rounds its weights and its input as well as its result.
  return {.name = (ragged ? "random_ragged_" : "random_") + std::to_string(seed),
          .build = build,
          .roundings = 4 * steps};
}

std::vector<Case> random_cases() {
  constexpr int kCount = 60, kRagged = 24;
  std::vector<Case> cases;
  cases.reserve(kCount + kRagged);
  for (int seed = 0; seed < kCount; ++seed) cases.push_back(random_case(seed, false));
  for (int seed = 0; seed < kRagged; ++seed) cases.push_back(random_case(seed, true));
  return cases;
}

const bool registered = add_cases(random_cases());

}  // namespace
}  // namespace darter::test
