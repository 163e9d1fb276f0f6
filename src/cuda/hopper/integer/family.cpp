// Offers the 8-bit GEMM, and the patch kernel beside it, for the convolutions that kMmaConv laid out.
#include <algorithm>

#include "base/format.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/hopper/gemm_arguments.h"
#include "cuda/hopper/integer/term.h"

namespace darter::cuda {
namespace {

Array pack_weights(const GemmProblem& problem) {
  const int padded_filters = round_up(problem.filters(), kWidestTile);
  const Array packed = Array::full(DType::i8, {problem.steps(), padded_filters, kRowBytes}, 0);
  int64_t first_step = 0;
  for (const GemmTerm& conv : problem.terms) {
    const Array weights = conv.weights().dense();
    const std::byte* from = weights.data();
    for (int filter = 0; filter < problem.filters(); ++filter) {
      const int row = column_of(filter);
      for (int tap = 0; tap < conv.steps(); tap += conv.tap_steps()) {
        for (int channel = 0; channel < conv.group_channels(); channel += 16, from += 16) {
          const int64_t step = first_step + tap + channel / kRowBytes;
          std::copy_n(from, 16,
                      packed.data() + (step * padded_filters + row) * kRowBytes +
                          (channel % kRowBytes ^ row % 8 * 16));
        }
      }
    }
    first_step += conv.steps();
  }
  return packed;
}

CUtensorMap pieces_map(const Card& card, const Tensor& tensor, ImageView image, int pitch,
                       const Tiling& tiling) {
  const int row_bytes = std::min(tiling.shape().columns, kRowBytes);
  image.pitch = pitch;
  return tensor.dtype == DType::u8 ? matrix_map(card, tensor.data, in_pairs(image), kPieceRows, row_bytes / 2)
                                   : matrix_map(card, tensor.data, image, kPieceRows);
}

Launcher bind_integer(const Card& card, Binder& binder, const GemmProblem& problem, const Tiling& tiling) {
  std::vector<BoundTerm> terms;
  std::vector<Array> sources;
  for (const GemmTerm& conv : problem.terms) {
    terms.emplace_back(binder, conv);
    sources.push_back(conv.weights());
  }
  const plan::Buffer weights =
      derived_constant(binder, "hopper integer", sources, [&] { return pack_weights(problem); });
  const BoundEpilogue epilogue(binder, problem.last(), nullptr, problem.residual);
  return [=, backwards = binder.backwards()](const Addresses& addresses, cudaStream_t stream) {
    IntegerArguments arguments{.term_count = static_cast<int>(terms.size()),
                               .starts_pitch = round_up(problem.filters(), kWidestTile)};
    GemmArguments& gemm = arguments.gemm;
    bool half_steps = true;
    for (size_t i = 0; i < terms.size(); ++i) {
      const GemmTerm& conv = problem.terms[i];
      arguments.terms[i] = terms[i].term;
      gemm.sources[i] = source_of(card, conv.input().at(addresses).data, in_pairs(conv.in()), conv.window(),
                                  conv.tap_steps(), tiling.shape().rows);
      half_steps &= conv.group_channels() <= kRowBytes / 2;
      if (conv.window().is_pointwise()) continue;
      gemm.height = conv.sizes().p;
      gemm.width = conv.sizes().q;
    }
    gemm.weights = weights.get();
    gemm.step_bytes = arguments.starts_pitch * kRowBytes;
    gemm.pixels = problem.pixels();
    gemm.filters = problem.filters();
    gemm.steps = problem.steps();
    const ConvSite& last = problem.last();
    Epilogue& bound = gemm.epilogue = epilogue.at(addresses);
    gemm.output_map = pieces_map(card, bound.y, last.out(), bound.y_pitch, tiling);
    if (terms.size() > 1) {
      bound.order = last.op().residual;
      bound.kind = Epilogue::of(bound.activation, bound.order).kind;
      bound.saturates &= bound.kind != Epilogue::Kind::general;
      bound.residual.dtype = DType::f16;
    } else if (bound.has_residual()) {
      gemm.residual_map = pieces_map(card, bound.residual, last.out(), bound.residual_pitch, tiling);
    }
    arguments.terms[terms.size() - 1].form = form_of(bound);
    set_tiling(gemm, problem, tiling, backwards);
    const IntegerSteps steps = last.op().is_f8() ? IntegerSteps::f8
                               : half_steps      ? IntegerSteps::halves
                                                 : IntegerSteps::whole;
    launch_integer_gemm(tiling.variant, steps, arguments, tiling.blocks, stream);
  };
}

Candidates offer(const Start& start) {
  if (!start.card.hopper_kernels || !suits_hopper_integers(start.site())) return {};
  const GemmTerm first(start.layout, start.node);
  GemmProblem problem = GemmProblem::of(first);
  const int adder = conv_that_adds(first);
  if (adder >= 0 && !start.taken[adder] && first.output().dtype() == DType::f16 &&
      suits_hopper_integers({start.layout, adder}) &&
      ConvSite(start.layout, adder).op().is_f8() == first.op().is_f8())
    problem.terms.emplace_back(start.layout, adder);
  Candidates candidates = hopper_integer_patches_for(start.card, first, first.residual(), 0);
  for (const Tiling& tiling : tilings_of(start.card, problem)) {
    const GemmVariant& shape = tiling.shape();
    if (!has_integer_kernel(shape, first.op().is_f8()) || tiling.deep) continue;
    // A step takes as long as one of the GEMM in 16 bits.
    candidates.push_back({{problem.nodes(), text("hopper_{}_{}x{}_x{}", first.op().is_f8() ? "fp8" : "int8",
                                                 shape.rows, shape.columns, tiling.cluster)},
                          [card = start.card, problem, tiling](Binder& binder) {
                            return bind_integer(card, binder, problem, tiling);
                          },
                          microseconds_of(start.card, problem, tiling)});
  }
  return candidates;
}

}  // namespace

const Family kHopperInteger{offer};

}  // namespace darter::cuda
