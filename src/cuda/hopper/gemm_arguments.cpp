#include "cuda/hopper/gemm_arguments.h"

namespace darter::cuda {

GemmSource source_of(const Card& card, void* data, const ImageView& image, const ir::Window& window,
                     int tap_steps, int rows) {
  const int steps = window.size[0] * window.size[1] * tap_steps;
  if (data == nullptr) return {.steps = steps};
  return {.map = window.is_pointwise() ? matrix_map(card, data, image, rows)
                                       : im2col_map(card, data, image, window, rows),
          .pointwise = window.is_pointwise(),
          .steps = steps,
          .blocks = tap_steps,
          .taps_x = window.size[1],
          .stride_y = window.stride[0],
          .stride_x = window.stride[1],
          .dilation_y = window.dilation[0],
          .dilation_x = window.dilation[1],
          .pad_y = window.pad_begin[0],
          .pad_x = window.pad_begin[1]};
}

GemmArguments gemm_arguments(const Card& card, const GemmProblem& problem, const PackedGemm& packed, int rows,
                             const Addresses& addresses) {
  const GemmTerm& last = problem.last();
  GemmArguments arguments{};
  for (size_t i = 0; i < problem.terms.size(); ++i) {
    const GemmTerm& conv = problem.terms[i];
    arguments.sources[i] =
        source_of(card, conv.input().at(addresses).data, conv.in(), conv.window(), conv.tap_steps(), rows);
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

}  // namespace darter::cuda
