#include "cuda/selection.h"

#include "base/format.h"
#include "cuda/branches.h"
#include "cuda/hopper/families.h"
#include "cuda/kernels/families.h"
#include "cuda/kernels/tensor_core_families.h"

namespace darter::cuda {
namespace {

const Family& family_of(const Target& target, const ir::Graph& graph, const ir::Node& node) {
  static const Family* const kFamilies[] = {&kStemConv,   &kHopperConv,   &kTiledDepthwise,
                                            &kMmaConv,    &kMmaMatMul,    &kFlashAttention,
                                            &kScalarConv, &kScalarMatMul, &kScalarAttention,
                                            &kMap,        &kReduce,       &kScan,
                                            &kPool,       &kNorm,         &kSoftmax,
                                            &kResize,     &kGridSample,   &kGather,
                                            &kScatter,    &kTopK,         &kNms,
                                            &kRecurrent,  &kCustom};
  for (const Family* family : kFamilies) {
    if (family->takes(target, graph, node)) return *family;
  }
  fail("internal error: no CUDA kernel takes {}", ir::name_of(node.op));
}

class FamilyDemands final : public plan::Demands {
 public:
  explicit FamilyDemands(const Target& target) : target_(target) {}

  plan::Demand input(const ir::Graph& graph, const ir::Node& node, int index) const override {
    return family_of(target_, graph, node).input(target_, graph, node, index);
  }
  plan::Demand output(const ir::Graph& graph, const ir::Node& node, int index) const override {
    return family_of(target_, graph, node).output(target_, graph, node, index);
  }

 private:
  const Target& target_;
};

Choice choose(const Target& target, const plan::Layout& layout, int node, const std::vector<bool>& taken) {
  // These start at a node that another family would take by itself.
  for (const auto fuse :
       {choose_mobile_block, choose_pooled_linear, choose_hopper_attention, choose_upsampled_residual}) {
    if (std::optional<Choice> fused = fuse(target, layout, node, taken)) return std::move(*fused);
  }
  return family_of(target, layout.graph, layout.graph.nodes[node]).choose(target, layout, node, taken);
}

}  // namespace

Selection select_kernels(const Target& target, ir::Graph graph) {
  plan::Layout layout = plan::lay_out(std::move(graph), FamilyDemands(target));
  const int count = static_cast<int>(layout.graph.nodes.size());
  std::vector<bool> taken(count);
  std::vector<plan::Step> steps;
  std::vector<std::function<Launcher(Binder&)>> binds_by_first_node(count);
  for (int node = 0; node < count; ++node) {
    if (taken[node]) continue;
    Choice choice = choose(target, layout, node, taken);
    for (const int member : choice.step.nodes) taken[member] = true;
    binds_by_first_node[choice.step.nodes.front()] = std::move(choice.bind);
    steps.push_back(std::move(choice.step));
  }
  const int strands = strands_worth_having(layout, steps.size());
  plan::StrandedSchedule planned = plan::schedule_in_strands(std::move(layout), std::move(steps), strands);
  Selection selection{std::move(planned.schedule), std::move(planned.strands)};
  for (const plan::Step& step : selection.schedule.steps) {
    selection.binds.push_back(std::move(binds_by_first_node[step.nodes.front()]));
  }
  return selection;
}

}  // namespace darter::cuda
