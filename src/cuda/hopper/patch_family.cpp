// Fits a convolution to the patch kernel, and binds it.
#include <algorithm>

#include "base/format.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/hopper/patch.h"
#include "cuda/hopper/problem.h"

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

void describe_convolution(const ConvSite& conv, PatchArguments& arguments) {
  const ir::Window& window = conv.window();
  arguments.clips = conv.clips();
  arguments.stride_y = window.stride[0];
  arguments.stride_x = window.stride[1];
  arguments.pad_y = window.pad_begin[0];
  arguments.pad_x = window.pad_begin[1];
  arguments.group_filters = conv.group_filters();
  arguments.group_channels = conv.group_channels();
  arguments.height = static_cast<int>(conv.out().h);
  arguments.width = static_cast<int>(conv.out().w);
  arguments.filters = static_cast<int>(conv.out().c);
  arguments.tiles_across = ceil_div(arguments.width, kPatchSide);
  arguments.tiles_down = ceil_div(arguments.height, kPatchSide);
  arguments.tiles =
      static_cast<int>(conv.out().n) * arguments.tiles_down.value() * arguments.tiles_across.value();
}

bool lay_out_patch(const ir::Window& window, Fit& fit) {
  PatchArguments& arguments = fit.arguments;
  const int64_t steps = int64_t{window.size[0]} * window.size[1] * fit.channels / 16;
  if (round_up(steps, 3) > kPatchMaxSteps) return false;
  arguments.steps = static_cast<int>(round_up(steps, 3));
  const int run = arguments.clips.frames > 0 ? arguments.clips.channels : fit.channels;
  if (run % 16 != 0) return false;
  arguments.block_channels = run % 64 == 0 ? 64 : run % 32 == 0 ? 32 : 16;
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
bool share_out(const Card& card, Fit& fit) {
  PatchArguments& arguments = fit.arguments;
  const int column_tiles = ceil_div(arguments.filters, fit.columns);
  if (column_tiles > card.multiprocessors) return false;
  const int rounds = ceil_div(arguments.tiles, card.multiprocessors / column_tiles);
  const auto fits = [&](int blocks_each) {
    return (arguments.shared_bytes(fit.columns) + kReservedBytes) * blocks_each <=
           card.shared_bytes_per_block + kReservedBytes;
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
                        blocks_each * card.multiprocessors / column_tiles);

  const Rates::Patch& rates = card.rates.patch;
  const double products = arguments.steps * (rates.step_us + fit.columns * rates.step_column_us);
  const double wait = arguments.stages == 1 && rounds > arguments.consumers ? rates.unbuffered_wait_us
                                                                            : rates.buffered_wait_us;
  const double alone = (products + wait) / (arguments.consumers * blocks_each);
  fit.microseconds = rates.launch_us + rates.load_us * fit.blocks * column_tiles / card.multiprocessors +
                     rounds * (std::max(products, alone) + (rounds > 1 ? rates.tile_us : 0));
  return true;
}

Array pack_weights(const ConvSite& conv, const Fit& fit) {
  const int taps = conv.window().size[0] * conv.window().size[1];
  const Array packed = Array::full(
      DType::f16, {ceil_div(conv.out().c, fit.columns), int64_t{fit.arguments.steps} * fit.columns * 16}, 0);
  const int channels = conv.group_channels();
  FilterReader reader(conv);
  for (int first = 0; first < conv.out().c; first += fit.columns) {
    auto* tile =
        reinterpret_cast<uint16_t*>(packed.rows(first / fit.columns, first / fit.columns + 1).data());
    for (int column = 0; column < fit.columns; ++column) {
      const int filter = first + patch_filter(fit.columns, column);
      if (filter >= conv.out().c) continue;
      const uint16_t* from = reader.narrowed(filter);
      const int begin = channel_in_tile(conv, filter, fit.columns);
      for (int i = 0; i < taps * channels; ++i) {
        const int k = i / channels * fit.channels + begin + i % channels;
        tile[(k / 8 * fit.columns + column) * 8 + k % 8] = from[i];
      }
    }
  }
  return packed;
}

Array pack_bias(const ConvSite& conv, int columns) {
  std::vector<float> bias = conv.bias().floats();
  bias.resize(round_up(bias.size(), columns));
  const Array packed(DType::f32, {static_cast<int64_t>(bias.size())});
  for (int i = 0; i < bias.size(); ++i)
    packed.values<float>()[i] = bias[i - i % columns + patch_filter(columns, i % columns)];
  return packed;
}

Launcher bind_patch(const Card& card, const ConvSite& conv, const Fit& fit, Binder& binder) {
  binder.use(conv.source().id());
  const plan::Buffer weights =
      derived_weights(binder, conv, fit.name(), [&] { return pack_weights(conv, fit); });
  const plan::Buffer bias = derived_constant(binder, fit.name() + " bias", {conv.bias()},
                                             [&] { return pack_bias(conv, fit.columns); });
  const BoundEpilogue epilogue(binder, conv, bias, conv.residual());

  return [=, backwards = binder.backwards()](const Addresses& addresses, cudaStream_t stream) {
    PatchArguments arguments = fit.arguments;
    arguments.map = box_map(card, conv.source().at(addresses).data, conv.in(), fit.box);
    arguments.weights = weights.get();
    arguments.epilogue = epilogue.at(addresses);
    arguments.backwards = backwards;
    launch_patch(fit.variant, conv.storage(), arguments, fit.blocks, stream);
  };
}

Candidates offer(const Start& start) {
  return start.site().node().as<ir::Conv>() ? hopper_patches_for(start.card, ConvSite(start.site()))
                                            : Candidates{};
}

}  // namespace

Candidates hopper_patches_for(const Card& card, const ConvSite& conv) {
  if (!is_laid_out_for_gemm(card, conv) || conv.window().is_pointwise() || conv.sizes().k % 8 != 0 ||
      conv.output().dtype() == DType::f32)
    return {};
  Candidates candidates;
  for (int variant = 0; variant < std::size(kPatchColumns); ++variant) {
    Fit fit{.variant = variant, .columns = kPatchColumns[variant]};
    fit.channels = round_up(widest_tile_channels(conv, fit.columns), 16);
    describe_convolution(conv, fit.arguments);
    if (!lay_out_patch(conv.window(), fit) || !share_out(card, fit)) continue;
    candidates.push_back({{{conv.index()}, fit.name()},
                          [=](Binder& binder) { return bind_patch(card, conv, fit, binder); },
                          fit.microseconds});
  }
  return candidates;
}

const Family kHopperPatch{offer};

}  // namespace darter::cuda
