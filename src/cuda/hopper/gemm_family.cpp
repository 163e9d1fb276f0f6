// Joins the implicit-GEMM kernels to the back end.
#include <bit>

#include "cuda/hopper/chain_step.h"
#include "cuda/hopper/families.h"
#include "cuda/hopper/gemm_arguments.h"
#include "cuda/hopper/patch_step.h"

namespace darter::cuda {
namespace {

using Form = plan::Demand::Form;

plan::Demand input_demand(const Target& /*target*/, const ir::Graph& /*graph*/, const ir::Node& node,
                          int index) {
  if (index != ir::Conv::kX && index != ir::Conv::kResidual) return {Form::any};
  return {Form::rows, 16, storage_type(node.precision)};
}

plan::Demand output_demand(const Target& /*target*/, const ir::Graph& graph, const ir::Node& node,
                           int /*index*/) {
  if (graph.dtype(node.outputs[0]) == DType::f32) return {Form::rows, 4, DType::f32};
  return {Form::rows, 16, storage_type(node.precision)};
}

// A band of up to 16 column tiles that divides them all: the widest whose weights stay in L2, or else the
// narrowest, which makes the tiles in flight nearly a square. Under six columns, bands do more harm.
int band_columns(const GemmProblem& problem, const Tiling& tiling) {
  constexpr int64_t kStayingBytes = 20 << 20;
  const int64_t column_bytes = int64_t{problem.steps()} * tiling.shape().columns * kRowBytes;
  int band = tiling.column_tiles;
  for (int columns = 16; columns >= 6; --columns) {
    if (tiling.column_tiles % columns != 0) continue;
    band = columns;
    if (band * column_bytes <= kStayingBytes) break;
  }
  return band;
}

Launcher bind_gemm(const Target& target, const GemmProblem& problem, const Tiling& tiling, Binder& binder) {
  const plan::Layout& layout = binder.layout();
  const PackedGemm packed = prepare_gemm(binder, problem);
  // Each step starts with the rows that the one before it wrote last, which are still in L2.
  const bool backwards = binder.step_index() % 2 == 1;

  return [=, &layout](const Addresses& addresses, cudaStream_t stream) {
    GemmArguments arguments = gemm_arguments(target, layout, problem, packed, tiling.shape().rows, addresses);
    arguments.stages = tiling.stages;
    arguments.cluster = tiling.cluster;
    const DType dtype = storage_type(problem.last().precision);
    if (tiling.shape().kind == GemmVariant::Kind::split) {
      launch_split_gemm(tiling.variant, dtype, arguments, stream);
      return;
    }
    const int row_jobs = tiling.row_tiles / tiling.cluster;
    arguments.jobs = row_jobs * tiling.column_tiles;
    arguments.band_columns = Divisor(band_columns(problem, tiling));
    arguments.band_jobs = Divisor(row_jobs * arguments.band_columns.value);
    arguments.backwards = backwards;
    arguments.keeps_weights = tiling.keeps_weights;
    arguments.reuses_pieces = tiling.deep;
    launch_persistent_gemm(tiling.variant, dtype, arguments, tiling.blocks, stream);
  };
}

Choice choose(const Target& target, const plan::Layout& layout, int node, const std::vector<bool>& taken) {
  const GemmProblem problem = find_problem(target, layout, node, taken);
  if (std::optional<Choice> chain = choose_chain(target, layout, problem, taken)) return *chain;
  const Tiling tiling = choose_tiling(target, problem);
  if (std::optional<Choice> patch = choose_patch(target, layout, problem, tiling.microseconds)) return *patch;
  Choice choice{{.kernel = tiling.name()},
                [=](Binder& binder) { return bind_gemm(target, problem, tiling, binder); }};
  for (const ConvView& source : problem.sources) choice.step.nodes.push_back(source.index);
  return choice;
}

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

}  // namespace

const Family kHopperConv{suits_gemm, input_demand, output_demand, choose};

std::optional<Choice> choose_upsampled_residual(const Target& target, const plan::Layout& layout, int node,
                                                const std::vector<bool>& taken) {
  const ir::Graph& graph = layout.graph;
  const ir::Node& resize = graph.nodes[node];
  if (resize.as<ir::Resize>() == nullptr) return {};
  const int reader = layout.sole_reader(resize.outputs[0]);
  if (reader < 0 || taken[reader] || !suits_gemm(target, graph, graph.nodes[reader])) return {};
  ConvView conv(layout, reader);
  const ir::ValueId small = resize.inputs[ir::Resize::kX];
  const Shape& shape = graph.shape(small);
  const int shift = repeat_shift(graph, resize, ir::Resize::kRows, shape[1]);
  if (conv.residual != resize.outputs[0] || conv.input == conv.residual || shift == 0 ||
      shift != repeat_shift(graph, resize, ir::Resize::kColumns, shape[2]) ||
      !has_aligned_rows(layout, small, storage_type(conv.precision), 8)) {
    return {};
  }
  conv.residual = small;
  const GemmProblem problem{{conv}, conv.op.residual, shift};
  const Tiling tiling = choose_tiling(target, problem);
  return Choice{{{node, reader}, tiling.name() + "+upsample"},
                [=](Binder& binder) { return bind_gemm(target, problem, tiling, binder); }};
}

}  // namespace darter::cuda
