// Finds a global average pool that only a linear layer reads, and binds the two as one step.
#include "cuda/choice/families.h"
#include "cuda/hopper/pack.h"
#include "cuda/hopper/pooled_linear.h"

namespace darter::cuda {
namespace {

Candidates offer(const Start& start) {
  const auto& [card, layout, node, taken, variant] = start;
  const ir::Graph& graph = layout.graph;
  const auto* mean = graph.nodes[node].as<ir::Reduce>();
  if (mean == nullptr || mean->kind != ir::Reduce::Kind::mean || !card.hopper_kernels) return {};
  const ir::ValueId input = graph.nodes[node].inputs[0];
  const AxisSplit split = split_at(graph.shape(input), mean->first, mean->last);
  const plan::Placement& placement = layout.placements[input];
  if (split.extent < 1 || split.extent > 1024 || split.inner % 8 != 0 || placement.offset % 8 != 0 ||
      !is_dense(graph.shape(input), placement.strides)) {
    return {};
  }
  const int reader = start.site().only_reader();
  if (reader < 0 || taken[reader] || !suits_gemm(card, graph, graph.nodes[reader])) return {};
  const GemmTerm conv(layout, reader);
  // Every tile of filters pools the image again, which pays only while there are idle multiprocessors.
  const int64_t blocks = 8 * split.outer * ceil_div(conv.sizes().k, 64);
  if (!are_same_elements(start.site().output(), conv.input()) || !conv.window().is_pointwise() ||
      conv.op().groups > 1 || conv.residual() >= 0 || conv.sizes().c != split.inner ||
      graph.dtype(input) != conv.storage() || conv.steps() < 8 || conv.steps() > kPooledLinearMaxSteps ||
      blocks > 2 * card.multiprocessors) {
    return {};
  }

  const auto bind = [=](Binder& binder) -> Launcher {
    const GemmProblem problem = GemmProblem::of(conv);
    const PackedGemm packed = pack_gemm(binder, problem);
    binder.use(input);
    return [=](const Addresses& addresses, cudaStream_t stream) {
      const PooledLinearArguments arguments{.input = addresses.of(input),
                                            .pixels = static_cast<int>(split.extent),
                                            .channels = static_cast<int>(split.inner),
                                            .weights = packed.weights.get(),
                                            .steps = problem.steps(),
                                            .step_bytes = problem.padded_filters() * kRowBytes,
                                            .filters = problem.filters(),
                                            .epilogue = packed.epilogue.at(addresses)};
      launch_pooled_linear(conv.storage(), arguments, static_cast<int>(split.outer), stream);
    };
  };
  return {{{{node, reader}, "hopper_pooled_linear"}, bind}};
}

}  // namespace

const Family kHopperPooledLinear{offer};

}  // namespace darter::cuda
