#include "cuda/hopper/gemm_arguments.h"

namespace darter::cuda {
namespace {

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

}  // namespace

GemmSource source_of(const Card& card, void* data, const ImageView& image, const ir::Window& window,
                     int tap_steps, int rows, const Clips& clips) {
  const int steps = window.size[0] * window.size[1] * tap_steps;
  if (data == nullptr) return {.steps = steps};
  return {.map = window.is_pointwise() ? matrix_map(card, data, image, rows)
                                       : im2col_map(card, data, image, window, rows, clips),
          .pointwise = window.is_pointwise(),
          .steps = steps,
          .blocks = tap_steps,
          .taps_x = window.size[1],
          .stride_y = window.stride[0],
          .stride_x = window.stride[1],
          .dilation_y = window.dilation[0],
          .dilation_x = window.dilation[1],
          .pad_y = window.pad_begin[0],
          .pad_x = window.pad_begin[1],
          .clips = clips,
          .frame_blocks = clips.channels / kStepChannels};
}

GemmArguments gemm_arguments(const Card& card, const GemmProblem& problem, const PackedGemm& packed, int rows,
                             const Addresses& addresses) {
  const GemmTerm& last = problem.last();
  GemmArguments arguments{};
  for (size_t i = 0; i < problem.terms.size(); ++i) {
    const GemmTerm& conv = problem.terms[i];
    arguments.sources[i] = source_of(card, conv.source().at(addresses).data, conv.in(), conv.window(),
                                     conv.tap_steps(), rows, conv.clips());
    if (conv.window().is_pointwise()) continue;
    arguments.width = conv.sizes().q;
    arguments.height = conv.sizes().p;
  }
  arguments.weights = packed.weights.get();
  arguments.step_bytes = problem.padded_filters() * kRowBytes;
  arguments.pixels = problem.pixels();
  arguments.filters = problem.filters();
  arguments.steps = problem.steps();
  arguments.group_filters = last.group_filters();
  arguments.group_channels = last.group_channels();

  const Epilogue& epilogue = arguments.epilogue = packed.epilogue.at(addresses);
  if (!epilogue.is_wide() && epilogue.y.data != nullptr) {
    arguments.output_map = matrix_map(card, epilogue.y.data, last.out(), kPieceRows);
  }
  arguments.upsample_shift = problem.upsample_shift;
  if (problem.upsample_shift > 0) {
    arguments.width = last.output().extent(2);
  } else if (epilogue.has_residual()) {
    ImageView residual = last.out();
    residual.pitch = epilogue.residual_pitch;
    arguments.residual_map = matrix_map(card, epilogue.residual.data, residual, kPieceRows);
  }
  return arguments;
}

void set_tiling(GemmArguments& arguments, const GemmProblem& problem, const Tiling& tiling, bool backwards) {
  arguments.stages = tiling.stages;
  arguments.cluster = tiling.cluster;
  if (tiling.shape().kind == GemmVariant::Kind::split) return;
  const int row_jobs = tiling.row_tiles / tiling.cluster;
  arguments.jobs = row_jobs * tiling.column_tiles;
  arguments.band_columns = band_columns(problem, tiling);
  arguments.band_jobs = int64_t{row_jobs} * arguments.band_columns.value();
  arguments.backwards = backwards;
  arguments.keeps_weights = tiling.keeps_weights;
  arguments.reuses_pieces = tiling.deep;
}

BoundGemm bind_gemm(const Card& card, const GemmProblem& problem, const Tiling& tiling, Binder& binder,
                    bool backwards) {
  const PackedGemm packed = pack_gemm(binder, problem);
  const std::optional<Scaling> scaling = problem.last().scaling();
  const auto prologue = scaling ? scaling->bind(binder) : nullptr;

  const GemmRole role = problem.scales          ? GemmRole::scales
                        : problem.last().norm() ? GemmRole::normalises
                                                : GemmRole::plain;
  // The copy engine takes as long over a row of zeros as over a real one.
  const bool is_split = tiling.shape().kind == GemmVariant::Kind::split;
  const int rows = std::min(tiling.shape().rows, is_split ? round_up(problem.pixels(), 8) : kWidestTile);

  return [=](const Addresses& addresses, const GemmExtras& extras, cudaStream_t stream) {
    GemmArguments arguments = gemm_arguments(card, problem, packed, rows, addresses);
    arguments.pixel_bytes = rows * kRowBytes;
    arguments.role =
        extras.moments.sums != nullptr && role == GemmRole::plain ? GemmRole::leaves_moments : role;
    arguments.moments = extras.moments;
    if (const GatedInput* gated = extras.gated) {
      ImageView image = problem.last().in();
      image.pitch = image.c;
      arguments.sources[0] = source_of(card, const_cast<void*>(gated->x), image, {}, problem.steps(), rows);
      arguments.prologue = gated->prologue;
    }
    if (prologue) arguments.prologue = prologue(addresses);
    set_tiling(arguments, problem, tiling, backwards);
    const DType dtype = problem.last().storage();
    is_split ? launch_split_gemm(tiling.variant, dtype, arguments, stream)
             : launch_persistent_gemm(tiling.variant, dtype, arguments, tiling.blocks, stream);
  };
}

}  // namespace darter::cuda
