#include "cuda/hopper/patch/fit.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/hopper/problem.h"

namespace darter::cuda {
namespace {

// Each block also takes 1 KiB of a multiprocessor's shared memory for itself.
constexpr int kReservedBytes = 1 << 10;

void describe_convolution(const ConvSite& conv, const ImageView& out, PatchFit& fit) {
  PatchArguments& arguments = fit.arguments;
  const ir::Window& window = conv.window();
  arguments.clips = conv.clips();
  arguments.stride_y = window.stride[0];
  arguments.stride_x = window.stride[1];
  arguments.pad_y = window.pad_begin[0];
  arguments.pad_x = window.pad_begin[1];
  arguments.group_filters = conv.group_filters();
  arguments.group_channels = conv.group_channels();
  arguments.height = static_cast<int>(out.h);
  arguments.width = static_cast<int>(out.w);
  arguments.filters = static_cast<int>(out.c);
  arguments.tiles_across = ceil_div(arguments.width, kPatchSide);
  arguments.tiles_down = ceil_div(arguments.height, fit.products * kPatchSide);
  arguments.tiles = static_cast<int>(out.n) * arguments.tiles_down.value() * arguments.tiles_across.value();
}

bool choose_channels(const ConvSite& conv, PatchFit& fit) {
  PatchArguments& arguments = fit.arguments;
  if (conv.op().integer) {
    // The copy engine's time goes by rows, and it fills what a wide block has left over with zeros.
    fit.channels =
        fit.image.c == 8 && !conv.window().is_pointwise() ? 8 : static_cast<int>(round_up(fit.image.c, 16));
    arguments.block_channels = std::min(static_cast<int>(std::bit_ceil<unsigned>(fit.channels)), 64);
  } else {
    fit.channels = round_up(widest_tile_channels(conv, fit.columns), 16);
    const int run = arguments.clips.frames > 0 ? arguments.clips.channels : fit.channels;
    if (run % 16 != 0) return false;
    arguments.block_channels = run % 64 == 0 ? 64 : run % 32 == 0 ? 32 : 16;
  }
  arguments.blocks = ceil_div(fit.channels, arguments.block_channels);
  return true;
}

bool lay_out_patch(const ir::Window& window, PatchFit& fit) {
  PatchArguments& arguments = fit.arguments;
  const int64_t taps = int64_t{window.size[0]} * window.size[1], steps = ceil_div(taps * fit.channels, 16);
  if (round_up(steps, 3) > kPatchMaxSteps) return false;
  arguments.steps = static_cast<int>(round_up(steps, 3));
  fit.box = {
      arguments.block_channels, kPatchSide + (window.size[1] - 1) * window.dilation[1] / window.stride[1],
      (fit.products * kPatchSide - 1) * window.stride[0] + (window.size[0] - 1) * window.dilation[0] + 1,
      window.stride[1]};
  if (fit.box.width > 32 || fit.box.height > 32 * fit.products) return false;
  const int pixel_bytes = 2 * arguments.block_channels;
  arguments.box_bytes = fit.box.width * fit.box.height * pixel_bytes;
  arguments.box_pitch = round_up(arguments.box_bytes, 1024);
  arguments.line_bytes = window.stride[0] * fit.box.width * pixel_bytes;
  const auto offset_of = [&](int tap, int channel = 0) {
    const int y = tap / window.size[1] * window.dilation[0];
    const int x = tap % window.size[1] * window.dilation[1];
    const int box = channel / arguments.block_channels * window.stride[1] + x % window.stride[1];
    return (box * arguments.box_pitch + (y * fit.box.width + x / window.stride[1]) * pixel_bytes) / 16 +
           channel % arguments.block_channels / 8;
  };
  fit.taps.resize(taps);
  std::iota(fit.taps.begin(), fit.taps.end(), 0);
  // The distance within a pair cannot be negative.
  if (arguments.pairs_taps()) std::ranges::sort(fit.taps, {}, offset_of);
  for (int step = 0; step < steps; ++step) {
    const int index = step * 16 / fit.channels;
    int& offset = arguments.offsets[step] = offset_of(fit.taps[index], step * 16 % fit.channels);
    if (arguments.pairs_taps() && index + 1 < taps) offset += (offset_of(fit.taps[index + 1]) - offset) << 16;
  }
  return true;
}

int column_tiles_of(const PatchFit& fit) { return ceil_div(fit.arguments.filters, fit.columns); }

// The tiles of each multiprocessor.
int rounds_of(const Card& card, const PatchFit& fit) {
  return ceil_div(fit.arguments.tiles, card.multiprocessors / column_tiles_of(fit));
}

// As many consumers as there is work and room for, and then as many stages.
bool share_out(const Card& card, const PatchVariant& variant, PatchFit& fit) {
  PatchArguments& arguments = fit.arguments;
  const int column_tiles = column_tiles_of(fit);
  if (column_tiles > card.multiprocessors) return false;
  const int rounds = rounds_of(card, fit);
  const auto fits = [&](int blocks_each) {
    return (arguments.shared_bytes(fit.columns) + kReservedBytes) * blocks_each <=
           card.shared_bytes_per_block + kReservedBytes;
  };
  arguments.consumers = std::min(rounds, variant.consumers);
  arguments.stages = rounds > arguments.consumers ? 2 : 1;
  if (!fits(1)) arguments.stages = 1;
  while (!fits(1) && arguments.consumers > 1) --arguments.consumers;
  if (!fits(1)) return false;
  const int blocks_each = fit.blocks_each =
      rounds > variant.consumers && fits(variant.blocks) ? variant.blocks : 1;
  while (arguments.stages < 4 && arguments.stages * arguments.consumers * blocks_each < rounds) {
    ++arguments.stages;
    if (fits(blocks_each)) continue;
    --arguments.stages;
    break;
  }
  fit.blocks = std::min(ceil_div(arguments.tiles, arguments.consumers),
                        blocks_each * card.multiprocessors / column_tiles);
  return true;
}

double microseconds_of(const Card& card, const ConvSite& conv, const PatchFit& fit) {
  const PatchArguments& arguments = fit.arguments;
  const int rounds = rounds_of(card, fit);
  const Rates::Patch& rates = card.rates.patch;
  const double products =
      fit.products * arguments.steps * (rates.step_us + fit.columns * rates.step_column_us);
  const double wait = arguments.stages == 1 && rounds > arguments.consumers ? rates.unbuffered_wait_us
                                                                            : rates.buffered_wait_us;
  double tile = std::max(products, (products + wait) / (arguments.consumers * fit.blocks_each));
  if (conv.op().integer) {
    const double column = rates.integer_column_us + (conv.residual() >= 0 ? rates.residual_column_us : 0);
    const auto bytes = static_cast<double>(2 * fit.image.c * fit.box.width * fit.box.step * fit.box.height);
    tile = std::max(tile, bytes * rates.integer_byte_us) + rates.integer_tile_us +
           fit.products * fit.columns * column;
  } else if (rounds > 1) {
    tile += rates.tile_us;
  }
  return rates.launch_us + rates.load_us * fit.blocks * column_tiles_of(fit) / card.multiprocessors +
         rounds * tile;
}

}  // namespace

std::optional<PatchFit> fit_patch(const Card& card, const ConvSite& conv, const PatchVariant& variant) {
  PatchFit fit{.columns = variant.columns,
               .products = variant.products,
               .image = conv.op().integer ? in_pairs(conv.in()) : conv.in()};
  ImageView out = conv.out();
  if (conv.window().is_pointwise()) {
    // Its one row of pixels is folded, so that a tile is a run of them.
    if (out.w % kPatchSide != 0) return std::nullopt;
    fit.image.h = out.h = out.w / kPatchSide;
    fit.image.w = out.w = kPatchSide;
  }
  describe_convolution(conv, out, fit);
  if (!choose_channels(conv, fit) || !lay_out_patch(conv.window(), fit) || !share_out(card, variant, fit))
    return std::nullopt;
  fit.microseconds = microseconds_of(card, conv, fit);
  return fit;
}

}  // namespace darter::cuda
