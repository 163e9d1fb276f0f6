// Joins the implicit-GEMM kernels to the back end.
#include <bit>

#include "cuda/choice/families.h"
#include "cuda/hopper/gemm_arguments.h"
#include "cuda/hopper/tiling.h"

namespace darter::cuda {
namespace {

using Form = plan::Demand::Form;

plan::Demand input_demand(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& node, int index) {
  if (index != ir::Conv::kX && index != ir::Conv::kResidual) return {Form::any};
  return {Form::rows, 16, storage_type(node.precision)};
}

plan::Demand output_demand(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node,
                           int /*index*/) {
  if (graph.dtype(node.outputs[0]) == DType::f32) return {Form::rows, 4, DType::f32};
  return {Form::rows, 16, storage_type(node.precision)};
}

Candidates offer_tilings(const Card& card, const GemmProblem& problem) {
  // Shared, since all but one of the candidates are thrown away.
  const auto shared = std::make_shared<const std::pair<Card, GemmProblem>>(card, problem);
  Candidates candidates;
  for (const Tiling& tiling : tilings_of(card, problem)) {
    candidates.push_back(
        {{problem.nodes(), tiling.name()},
         [shared, tiling](Binder& binder) -> Launcher {
           return [bound = bind_gemm(shared->first, shared->second, tiling, binder, binder.backwards())](
                      const Addresses& addresses, cudaStream_t stream) { bound(addresses, {}, stream); };
         },
         microseconds_of(card, problem, tiling)});
  }
  return candidates;
}

Candidates offer(const Start& start) { return offer_tilings(start.card, find_problem(start)); }

// The shift that takes each output index of a Resize's table to the one input index that it copies, or zero.
int repeat_shift(const ir::Graph& graph, const ir::Node& resize, int table, int64_t input_extent) {
  const std::vector<int64_t> indices = graph.constant(resize.inputs[table]).ints();
  const std::vector<float> weights = graph.constant(resize.inputs[table + 1]).floats();
  const int shift = std::countr_zero(indices.size()) - std::countr_zero(static_cast<uint64_t>(input_extent));
  if (graph.shape(resize.inputs[table])[1] != 1 || shift <= 0 || indices.size() != input_extent << shift)
    return 0;
  for (int64_t i = 0; i < indices.size(); ++i) {
    if (indices[i] != i >> shift || weights[i] != 1) return 0;
  }
  return shift;
}

// A Conv whose residual repeats each pixel of `small` 2^shift times each way.
struct Upsampled {
  ConvSite conv;
  ir::ValueId small;
  int shift;
};

std::optional<Upsampled> find_upsampled(const Start& start) {
  const plan::Layout& layout = start.layout;
  const ir::Graph& graph = layout.graph;
  const ir::Node& resize = graph.nodes[start.node];
  if (!start.card.hopper_kernels || resize.as<ir::Resize>() == nullptr) return std::nullopt;
  const int reader = layout.sole_reader(resize.outputs[0]);
  if (reader < 0 || start.taken[reader] || graph.nodes[reader].as<ir::Conv>() == nullptr) return std::nullopt;
  const ConvSite conv(layout, reader);
  const ir::ValueId small = resize.inputs[ir::Resize::kX];
  const Shape& shape = graph.shape(small);
  const int shift = repeat_shift(graph, resize, ir::Resize::kRows, shape[1]);
  if (conv.residual() != resize.outputs[0] || conv.input().id() == conv.residual() || shift == 0 ||
      shift != repeat_shift(graph, resize, ir::Resize::kColumns, shape[2]) ||
      !has_aligned_rows(layout, small, graph.dtype(conv.residual()), 8)) {
    return std::nullopt;
  }
  return Upsampled{conv, small, shift};
}

Candidates offer_upsampled(const Start& start) {
  const std::optional<Upsampled> found = find_upsampled(start);
  if (!found) return {};
  const int reader = found->conv.index();
  Candidates candidates;
  if (found->conv.op().integer) {
    candidates = hopper_integer_patches_for(start.card, found->conv, found->small, found->shift);
  } else if (suits_gemm(start.card, start.layout.graph, found->conv.node())) {
    candidates = offer_tilings(start.card, {{GemmTerm(found->conv)}, found->small, found->shift});
  }
  for (Candidate& candidate : candidates) {
    candidate.step.nodes = {start.node, reader};
    candidate.step.kernel += "+upsample";
  }
  return candidates;
}

}  // namespace

Candidates hopper_gemms_for(const Card& card, const ConvSite& conv) {
  const Clips clips = conv.clips();
  if (!is_laid_out_for_gemm(card, conv) || clips.channels % kStepChannels != 0 ||
      !fits_im2col(conv.window(), clips))
    return {};
  const GemmProblem problem = GemmProblem::of(GemmTerm(conv));
  return clips.frames > 0 || problem.can_play(GemmRole::scales) ? offer_tilings(card, problem) : Candidates{};
}

std::vector<GatedVariant> hopper_gated_variants(const Card& card, const ConvSite& conv) {
  if (!is_laid_out_for_gemm(card, conv)) return {};
  GemmProblem problem = GemmProblem::of(GemmTerm(conv));
  problem.scales = true;
  if (!problem.can_play(GemmRole::scales)) return {};
  std::vector<GatedVariant> variants;
  for (const Tiling& tiling : tilings_of(card, problem)) {
    const auto bind = [=](Binder& binder, bool backwards) -> GatedConv {
      return [bound = bind_gemm(card, problem, tiling, binder, backwards)](
                 const Addresses& addresses, const GatedInput& input, cudaStream_t stream) {
        bound(addresses, {.gated = &input}, stream);
      };
    };
    variants.push_back({tiling.name(), 0, microseconds_of(card, problem, tiling), bind});
  }
  return variants;
}

const Family kHopperGemm{offer, suits_gemm, input_demand, output_demand};
const Family kHopperUpsample{offer_upsampled};

}  // namespace darter::cuda
