#include "cuda/choice/choose.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/format.h"
#include "cuda/branches.h"
#include "cuda/choice/families.h"
#include "cuda/mma/direct.h"

namespace darter::cuda {
namespace {

// The more particular come first.
const std::array kFamilies{&kHopperStem,
                           &kHopperGemm,
                           &kHopperPatch,
                           &kHopperChain,
                           &kHopperNorm,
                           &kHopperUpsample,
                           &kHopperAttention,
                           &kHopperRecurrent,
                           &kHopperInteger,
                           &kDepthwise,
                           &kExpandedDepthwise,
                           &kStripDepthwise,
                           &kMmaConv,
                           &kMmaChain,
                           &kReadThrough,
                           &kSqueezeExcite,
                           &kDirectConv,
                           &kMmaMatMul,
                           &kFlashAttention,
                           &kScalarConv,
                           &kScalarMatMul,
                           &kScalarAttention,
                           &kQuantise,
                           &kPickBytes,
                           &kMap,
                           &kReduce,
                           &kScan,
                           &kPool,
                           &kNorm,
                           &kFusedNorm,
                           &kHeldGroupNorm,
                           &kGroupNorm,
                           &kSumOfSquares,
                           &kSoftmax,
                           &kResize,
                           &kGridSample,
                           &kGather,
                           &kFrames,
                           &kScatter,
                           &kTopK,
                           &kNms,
                           &kRecurrent,
                           &kCustom};

const Family& family_of(const Card& card, const ir::Graph& graph, const ir::Node& node) {
  for (const Family* family : kFamilies) {
    if (family->takes && family->takes(card, graph, node)) return *family;
  }
  fail("internal error: no CUDA kernel takes {}", ir::name_of(node.op));
}

class FamilyDemands final : public plan::Demands {
 public:
  explicit FamilyDemands(const Card& card) : card_(card) {}

  plan::Demand input(const ir::Graph& graph, const ir::Node& node, int index) const override {
    return family_of(card_, graph, node).input(card_, graph, node, index);
  }
  plan::Demand output(const ir::Graph& graph, const ir::Node& node, int index) const override {
    return family_of(card_, graph, node).output(card_, graph, node, index);
  }

 private:
  const Card& card_;
};

}  // namespace

std::unique_ptr<const plan::Layout> lay_out_for(const Card& card, ir::Graph graph) {
  return std::make_unique<plan::Layout>(plan::lay_out(std::move(graph), FamilyDemands(card)));
}

Candidates candidates_at(const Start& start) {
  const Family& owner = family_of(start.card, start.layout.graph, start.site().node());
  Candidates all;
  for (const Family* family : kFamilies) {
    if (family->takes && family != &owner) continue;
    for (Candidate& candidate : family->offer(start)) all.push_back(std::move(candidate));
  }
  if (all.empty()) fail("internal error: no CUDA kernel can run {}", ir::name_of(start.site().node().op));
  // The fusions of the kernels for large layers lose to several launches of the one for small layers.
  for (Candidate& fusion : all) {
    if (fusion.step.nodes.size() > 1 && fusion.microseconds > direct_microseconds(start, fusion.step.nodes))
      fusion.pays = false;
  }
  return all;
}

Candidate best_of(Candidates candidates, std::string_view variant) {
  const auto rank = [&](const Candidate& candidate) {
    const std::string_view name = candidate.step.kernel;
    // One name may start another, so the whole name comes first. What follows a plus names fused nodes.
    return std::tuple(name.substr(0, name.find('+')) != variant, !name.starts_with(variant), !candidate.pays,
                      -std::ssize(candidate.step.nodes), candidate.microseconds);
  };
  return std::move(
      *std::min_element(candidates.begin(), candidates.end(),
                        [&](const Candidate& a, const Candidate& b) { return rank(a) < rank(b); }));
}

ChosenPlan choose_kernels(const Card& card, ir::Graph graph, std::string_view variant, int most_strands) {
  std::unique_ptr<const plan::Layout> layout = lay_out_for(card, std::move(graph));
  const int count = static_cast<int>(layout->graph.nodes.size());
  std::vector<bool> taken(count);
  std::vector<plan::Step> steps;
  std::vector<std::function<Launcher(Binder&)>> binds_by_first_node(count);
  for (int node = 0; node < count; ++node) {
    if (taken[node]) continue;
    Candidate best = best_of(candidates_at({card, *layout, node, taken, variant}), variant);
    for (const int member : best.step.nodes) taken[member] = true;
    binds_by_first_node[best.step.nodes.front()] = std::move(best.bind);
    steps.push_back(std::move(best.step));
  }
  const int strands = std::min(most_strands, strands_worth_having(*layout, steps.size()));
  plan::StrandedSchedule planned = plan::schedule_in_strands(*layout, std::move(steps), strands);
  ChosenPlan chosen{std::move(layout), std::move(planned.schedule), std::move(planned.strands)};
  for (const plan::Step& step : chosen.schedule.steps) {
    chosen.binds.push_back(std::move(binds_by_first_node[step.nodes.front()]));
  }
  return chosen;
}

}  // namespace darter::cuda
