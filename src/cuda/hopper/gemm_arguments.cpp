#include "cuda/hopper/gemm_arguments.h"

namespace darter::cuda {
namespace {

GemmSource source_of(const Target& target, const ConvView& conv, int rows, void* data) {
  if (data == nullptr) return {.steps = conv.steps()};
  const ir::Window& window = conv.op.window;
  return {.map = window.is_pointwise() ? matrix_map(target, data, conv.in, rows)
                                       : im2col_map(target, data, conv.in, window, rows),
          .pointwise = window.is_pointwise(),
          .steps = conv.steps(),
          .blocks = Divisor(conv.blocks),
          .taps_x = Divisor(window.size[1]),
          .stride_y = window.stride[0],
          .stride_x = window.stride[1],
          .dilation_y = window.dilation[0],
          .dilation_x = window.dilation[1],
          .pad_y = window.pad_begin[0],
          .pad_x = window.pad_begin[1]};
}

}  // namespace

PackedGemm prepare_gemm(Binder& binder, const GemmProblem& problem) {
  for (const ConvView& source : problem.sources) binder.use(source.input);
  if (problem.residual != ir::Residual::none) binder.use(problem.last().residual);
  return pack_gemm(binder.constants(), binder.layout().graph, problem);
}

GemmArguments gemm_arguments(const Target& target, const plan::Layout& layout, const GemmProblem& problem,
                             const PackedGemm& packed, int rows, const Addresses& addresses) {
  const ConvView& last = problem.last();
  GemmArguments arguments{};
  for (size_t i = 0; i < problem.sources.size(); ++i) {
    const ConvView& conv = problem.sources[i];
    arguments.sources[i] = source_of(target, conv, rows, addresses.of(conv.input));
    if (conv.op.window.is_pointwise()) continue;
    arguments.width = Divisor(static_cast<int>(conv.out.w));
    arguments.height = Divisor(static_cast<int>(conv.out.h));
  }
  arguments.weights = packed.weights.get();
  arguments.step_bytes = problem.padded_filters() * kRowBytes;
  arguments.bias = reinterpret_cast<const float*>(packed.bias.get());
  arguments.pixels = problem.pixels();
  arguments.filters = problem.filters();
  arguments.steps = problem.steps();
  arguments.group_filters = Divisor(last.group_filters);
  arguments.group_channels = last.group_channels;

  arguments.finish = problem.finish();
  arguments.wide_output = layout.graph.dtype(last.output) == DType::f32;
  arguments.output = addresses.of(last.output);
  arguments.output_pitch = static_cast<int>(last.out.pitch);
  if (!arguments.wide_output && arguments.output != nullptr) {
    arguments.output_map = matrix_map(target, arguments.output, last.out, kPieceRows);
  }

  if (problem.residual != ir::Residual::none) {
    ImageView residual = last.out;
    residual.pitch = layout.pitch(last.residual);
    arguments.residual_data = addresses.of(last.residual);
    arguments.residual_pitch = static_cast<int>(residual.pitch);
    arguments.upsample_shift = problem.upsample_shift;
    if (problem.upsample_shift == 0) {
      arguments.residual_map = matrix_map(target, addresses.of(last.residual), residual, kPieceRows);
    } else {
      arguments.width = Divisor(static_cast<int>(layout.graph.shape(last.output)[2]));
    }
  }
  return arguments;
}

}  // namespace darter::cuda
