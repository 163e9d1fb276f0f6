// Fits a convolution to the patch kernel, and binds it.
#include "cuda/hopper/patch_step.h"

#include <algorithm>

#include "base/format.h"
#include "cuda/hopper/pack.h"
#include "cuda/hopper/patch.h"

namespace darter::cuda {
namespace {

// Each block also takes 1 KiB of a multiprocessor's shared memory for itself.
constexpr int kReservedBytes = 1 << 10;

struct Fit {
  int variant = 0, columns = 0, blocks = 0;
  int channels = 0;  // That a tile of filters reads, in whole steps.
  Box box;
  PatchArguments arguments{};
  double microseconds = 0;

  std::string name() const { return text("hopper_patch_{}", columns); }
};

void describe_convolution(const ConvView& conv, PatchArguments& arguments) {
  const ir::Window& window = conv.op.window;
  arguments.stride_y = window.stride[0];
  arguments.stride_x = window.stride[1];
  arguments.pad_y = window.pad_begin[0];
  arguments.pad_x = window.pad_begin[1];
  arguments.group_filters = Divisor(conv.group_filters);
  arguments.group_channels = conv.group_channels;
  arguments.height = static_cast<int>(conv.out.h);
  arguments.width = static_cast<int>(conv.out.w);
  arguments.filters = static_cast<int>(conv.out.c);
  arguments.tiles_across = Divisor(ceil_div(arguments.width, kPatchSide));
  arguments.tiles_down = Divisor(ceil_div(arguments.height, kPatchSide));
  arguments.tiles = static_cast<int>(conv.out.n) * arguments.tiles_down.value * arguments.tiles_across.value;
  arguments.finish = Finish::of(conv.op.activation, conv.op.residual);
  arguments.output_pitch = static_cast<int>(conv.out.pitch);
}

bool lay_out_patch(const ir::Window& window, Fit& fit) {
  PatchArguments& arguments = fit.arguments;
  const int64_t steps = int64_t{window.size[0]} * window.size[1] * fit.channels / 16;
  if (round_up(steps, 3) > kPatchMaxSteps) return false;
  arguments.steps = static_cast<int>(round_up(steps, 3));
  arguments.block_channels = fit.channels % 64 == 0 ? 64 : fit.channels % 32 == 0 ? 32 : 16;
  arguments.blocks = fit.channels / arguments.block_channels;
  fit.box = {
      arguments.block_channels, kPatchSide + (window.size[1] - 1) * window.dilation[1] / window.stride[1],
      (kPatchSide - 1) * window.stride[0] + (window.size[0] - 1) * window.dilation[0] + 1, window.stride[1]};
  if (fit.box.width > 32 || fit.box.height > 32) return false;
  const int pixel_bytes = 2 * arguments.block_channels;
  arguments.box_bytes = fit.box.width * fit.box.height * pixel_bytes;
  arguments.box_pitch = round_up(arguments.box_bytes, 1024);
  arguments.line_bytes = window.stride[0] * fit.box.width * pixel_bytes;
  for (int step = 0; step < steps; ++step) {
    const int tap = step * 16 / fit.channels;
    const int channel = step * 16 % fit.channels;
    const int y = tap / window.size[1] * window.dilation[0];
    const int x = tap % window.size[1] * window.dilation[1];
    const int box = channel / arguments.block_channels * window.stride[1] + x % window.stride[1];
    arguments.offsets[step] = box * arguments.box_pitch +
                              (y * fit.box.width + x / window.stride[1]) * pixel_bytes +
                              channel % arguments.block_channels * 2;
  }
  return true;
}

// As many consumers as there is work and room for, and then as many stages.
bool share_out(const Target& target, Fit& fit) {
  PatchArguments& arguments = fit.arguments;
  const int column_tiles = ceil_div(arguments.filters, fit.columns);
  if (column_tiles > target.multiprocessors) return false;
  const int rounds = ceil_div(arguments.tiles, target.multiprocessors / column_tiles);
  const auto fits = [&](int blocks_each) {
    return (arguments.shared_bytes(fit.columns) + kReservedBytes) * blocks_each <=
           target.shared_bytes_per_block + kReservedBytes;
  };
  arguments.consumers = std::min(rounds, kPatchMaxConsumers);
  arguments.stages = rounds > arguments.consumers ? 2 : 1;
  if (!fits(1)) arguments.stages = 1;
  while (!fits(1) && arguments.consumers > 1) --arguments.consumers;
  if (!fits(1)) return false;
  const int blocks_each = fit.columns < 64 && rounds > kPatchMaxConsumers && fits(2) ? 2 : 1;
  while (arguments.stages < 4 && arguments.stages * arguments.consumers * blocks_each < rounds) {
    ++arguments.stages;
    if (fits(blocks_each)) continue;
    --arguments.stages;
    break;
  }
  fit.blocks = std::min(ceil_div(arguments.tiles, arguments.consumers),
                        blocks_each * target.multiprocessors / column_tiles);

  // The products are bound by reading their operands from shared memory.
  const double products = arguments.steps * (24 + fit.columns / 8.0);
  const double alone = (products + (arguments.stages == 1 && rounds > arguments.consumers ? 1500 : 500)) /
                       (arguments.consumers * blocks_each);
  fit.microseconds = 1.9 + 0.5 * fit.blocks * column_tiles / target.multiprocessors +
                     rounds * (std::max(products, alone) + (rounds > 1 ? 200 : 0)) / 1900;
  return true;
}

Array pack_weights(const ir::Graph& graph, const ConvView& conv, const Fit& fit) {
  const int taps = conv.op.window.size[0] * conv.op.window.size[1];
  const Array packed = Array::full(
      DType::f16, {ceil_div(conv.out.c, fit.columns), int64_t{fit.arguments.steps} * fit.columns * 16}, 0);
  FilterReader reader(graph, graph.nodes[conv.index]);
  for (int first = 0; first < conv.out.c; first += fit.columns) {
    auto* tile =
        reinterpret_cast<uint16_t*>(packed.rows(first / fit.columns, first / fit.columns + 1).data());
    for (int column = 0; column < fit.columns; ++column) {
      const int filter = first + patch_filter(fit.columns, column);
      if (filter >= conv.out.c) continue;
      const uint16_t* from = reader.read(filter);
      const int begin = conv.channel_in_tile(filter, fit.columns);
      for (int i = 0; i < taps * conv.group_channels; ++i) {
        const int k = i / conv.group_channels * fit.channels + begin + i % conv.group_channels;
        tile[(k / 8 * fit.columns + column) * 8 + k % 8] = from[i];
      }
    }
  }
  return packed;
}

Array pack_bias(const ir::Graph& graph, const ConvView& conv, int columns) {
  std::vector<float> bias = graph.constant(graph.nodes[conv.index].inputs[ir::Conv::kBias]).floats();
  bias.resize(round_up(bias.size(), columns));
  const Array packed(DType::f32, {static_cast<int64_t>(bias.size())});
  for (int i = 0; i < bias.size(); ++i)
    packed.values<float>()[i] = bias[i - i % columns + patch_filter(columns, i % columns)];
  return packed;
}

Launcher bind_patch(const Target& target, const ConvView& conv, const Fit& chosen, Binder& binder) {
  Fit fit = chosen;
  const plan::Layout& layout = binder.layout();
  binder.use(conv.input);
  if (conv.residual >= 0) {
    binder.use(conv.residual);
    fit.arguments.residual_pitch = static_cast<int>(layout.pitch(conv.residual));
  }
  fit.arguments.backwards = binder.step_index() % 2 == 1;
  std::string key = fit.name();
  append_weights_key(key, layout.graph, layout.graph.nodes[conv.index]);
  const plan::Buffer weights =
      binder.constants().get("weights " + key, [&] { return pack_weights(layout.graph, conv, fit); });
  const plan::Buffer bias =
      binder.constants().get("bias " + key, [&] { return pack_bias(layout.graph, conv, fit.columns); });

  return [=](const Addresses& addresses, cudaStream_t stream) {
    PatchArguments arguments = fit.arguments;
    arguments.map = box_map(target, addresses.of(conv.input), conv.in, fit.box);
    arguments.weights = weights.get();
    arguments.bias = reinterpret_cast<const float*>(bias.get());
    arguments.output = addresses.of(conv.output);
    if (conv.residual >= 0) arguments.residual_data = addresses.of(conv.residual);
    launch_patch(fit.variant, storage_type(conv.precision), arguments, fit.blocks, stream);
  };
}

}  // namespace

std::optional<Choice> choose_patch(const Target& target, const plan::Layout& layout,
                                   const GemmProblem& problem, double microseconds) {
  const ConvView& conv = problem.last();
  if (problem.sources.size() > 1 || conv.op.window.is_pointwise() || conv.out.c % 8 != 0 ||
      layout.graph.dtype(conv.output) == DType::f32) {
    return {};
  }
  const bool forced = target.forced_variant.starts_with("hopper_");
  std::optional<Fit> best;
  for (int variant = 0; variant < std::size(kPatchColumns); ++variant) {
    Fit fit{.variant = variant, .columns = kPatchColumns[variant]};
    fit.channels = round_up(conv.widest_tile_channels(fit.columns), 16);
    describe_convolution(conv, fit.arguments);
    if (!lay_out_patch(conv.op.window, fit) || !share_out(target, fit)) continue;
    if (forced ? !fit.name().starts_with(target.forced_variant) : fit.microseconds >= microseconds) continue;
    microseconds = fit.microseconds;
    best = fit;
  }
  if (!best) return {};
  return Choice{{{conv.index}, best->name()},
                [=](Binder& binder) { return bind_patch(target, conv, *best, binder); }};
}

}  // namespace darter::cuda
