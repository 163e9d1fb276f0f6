// 3 x 3 convolution by Winograd's F(m x m, 3 x 3), which takes (m + 2)^2 products for m^2 outputs, not 9 m^2.
//
// A task takes a block of tiles and some panels of one group's filters. It transforms the block's input into
// [point][tile][channel]. For each panel it then makes one matrix product for each point, into
// [point][tile][filter], and transforms that into output pixels. Both buffers stay in the cache.
#include <cmath>

#include "base/format.h"
#include "cpu/conv/packing.h"

namespace darter::cpu {
namespace {

int64_t tile_count(const Layer& layer, int side) {
  return layer.images * ceil_div(layer.vertical.output, side) * ceil_div(layer.horizontal.output, side);
}

// An odd number of cache lines, so that the points of one tile do not compete for a cache set.
int64_t staggered(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

class Winograd {
 public:
  Winograd(Preparation& preparation, const Layer& layer, int side)
      : layer_(layer),
        side_(side),
        points_(int64_t{side + 2} * (side + 2)),
        panels_(Panels::winograd(preparation, layer, side)),
        input_pitch_(round_up(channel_words(layer), preparation.machine.kernels.lanes)),
        sums_pitch_(std::min<int64_t>(round_up(layer.filters, preparation.machine.kernels.lanes),
                                      preparation.machine.kernels.panel)) {
    // Each block streams all the weights. Unless they stay in the cache, it needs more tiles to hide that
    // behind.
    const bool cached = panels_.bytes() < preparation.machine.cache_bytes * 3 / 4;
    const int64_t fewest = int64_t{kTileRows} * (cached ? 2 : 4) * layer.word_channels;
    const int64_t tile_bytes = points_ * (input_pitch_ + sums_pitch_) * 4;
    const int64_t fitting = preparation.machine.cache_bytes / 3 / tile_bytes / kTileRows * kTileRows;
    const int64_t tiles = tile_count(layer, side);
    const int64_t blocks = std::max<int64_t>(tiles / std::clamp(fitting, fewest, 2 * fewest), 1);
    blocks_ =
        Split::into(tiles, blocks < preparation.threads ? blocks : round_up(blocks, preparation.threads));
    // Threads that share a block each transform its input, so the panels are split no further than needed.
    panel_runs_ =
        Split::into(panels_.count(), ceil_div<int64_t>(preparation.threads, blocks_.parts * layer.op.groups));

    input_point_pitch_ = staggered(blocks_.largest() * std::max(input_pitch_, sums_pitch_));
    sums_point_pitch_ = staggered(blocks_.largest() * sums_pitch_);
  }

  int64_t tasks() const { return blocks_.parts * layer_.op.groups * panel_runs_.parts; }
  int64_t scratch_floats() const { return (points_ + 1) * input_point_pitch_ + points_ * sums_point_pitch_; }

  void operator()(const Frame& frame, int64_t task) const {
    const Kernels& kernels = frame.kernels;
    const Range panels = panel_runs_[take(task, panel_runs_.parts)];
    const int64_t group = take(task, layer_.op.groups);
    const Range block = blocks_[task];

    const WinogradTiles input{side_,
                              layer_.vertical,
                              layer_.horizontal,
                              block.begin,
                              block.size(),
                              layer_.channels,
                              {frame.scratch + input_point_pitch_, input_pitch_},
                              input_point_pitch_};
    const Source x = layer_.x.source(frame).from(0, layer_.x_words(group * layer_.channels));
    layer_.op.integer ? kernels.integer_winograd_input(input, x, layer_.word_zero)
                      : kernels.winograd_input(input, x);

    WinogradTiles sums = input;
    sums.points = {frame.scratch + (points_ + 1) * input_point_pitch_, sums_pitch_};
    sums.point_pitch = sums_point_pitch_;
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      sums.channels = panels_.filters(panel).size();
      sums.points.pitch = round_up(sums.channels, kernels.lanes);
      // The last panel's sums of each point replace the input of the point before, which was read just now.
      if (panel + 1 == panels.end) {
        sums.points.data = frame.scratch;
        sums.point_pitch = input_point_pitch_;
      }
      Product product{.a = {input.points.data, input_pitch_},
                      .rows = block.size(),
                      .depth = channel_words(layer_),
                      .b = panels_.weights(group, panel),
                      .columns = sums.points.pitch,
                      .prefetch = true,
                      .c = sums.points};
      for (int64_t point = 0; point < points_; ++point) {
        (layer_.op.integer ? kernels.multiply_pairs : kernels.multiply)(product);
        product.a.data += input_point_pitch_;
        product.b += product.depth * product.columns;
        product.c.data += sums.point_pitch;
      }
      const int64_t filter = group * layer_.filters + panels_.filters(panel).begin;
      if (layer_.op.integer) {
        kernels.integer_winograd_output(sums, panels_.starts() + filter,
                                        panels_.finishing(layer_.integer_epilogue(frame), group, panel));
      } else {
        kernels.winograd_output(sums, layer_.epilogue(frame, panels_.bias()).from(0, filter),
                                layer_.y.destination(frame).from(0, filter));
      }
    }
  }

 private:
  Layer layer_;
  int side_;
  int64_t points_;
  Panels panels_;
  int64_t input_pitch_, sums_pitch_, input_point_pitch_, sums_point_pitch_;
  Split blocks_, panel_runs_;
};

// In multiply-adds of one vector; a side of zero is the direct convolution. The weights come from memory once
// a run, while the products go on.
double cost_of(const Layer& layer, int64_t lanes, int side) {
  constexpr double kFetch = 12;     // Of one vector of weights.
  constexpr double kTransform = 7;  // Of one vector of one point, with storing it and loading it again.
  const auto weights = static_cast<double>(layer.channels * ceil_div(layer.filters, lanes));
  if (side == 0) {
    const auto pixels = static_cast<double>(layer.images * layer.output_pixels());
    return 9 * weights * std::max(pixels, kFetch) / (layer.bf16 ? 2 : 1);
  }
  const auto tiles = static_cast<double>(tile_count(layer, side));
  const auto vectors = static_cast<double>(ceil_div(layer.channels, lanes) + ceil_div(layer.filters, lanes));
  return (side + 2) * (side + 2) * (weights * std::max(tiles, kFetch) + tiles * vectors * kTransform);
}

// The same in 8 bits, where the weights grow to twice the bytes and the products of pairs do half the work.
double integer_cost_of(const Layer& layer, const Kernels& kernels, int side) {
  const double fetch = kernels.lanes * 2.0;
  constexpr double kTransform = 7;
  // Without VNNI a product takes two or three instructions, which three units share, or two for long vectors.
  const double instruction = kernels.quads >= Quads::exact ? 0 : kernels.lanes > 8 ? 1 : 2.0 / 3;
  const double pairs = std::max(2 * instruction, 1.0), quads = std::max(3 * instruction, 1.0);
  const auto filters = static_cast<double>(ceil_div(layer.filters, kernels.lanes));
  if (side == 0) {
    const auto pixels = static_cast<double>(layer.images * layer.output_pixels());
    return 9 * static_cast<double>(channel_words(layer)) * filters *
           std::max(pixels * (layer.word_channels == 4 ? quads : pairs), fetch);
  }
  const auto tiles = static_cast<double>(tile_count(layer, side));
  const double words = static_cast<double>(layer.channels) / 2;
  const double vectors = std::ceil(words / kernels.lanes) + filters;
  return (side + 2) * (side + 2) *
         (words * filters * std::max(tiles * pairs, fetch) + tiles * vectors * kTransform);
}

int choose_integer_tile(const Kernels& kernels, const Layer& layer) {
  // NEON has no fast product of pairs.
  if (kernels.quads == Quads::both_signed || layer.channels % 4 != 0) return 0;
  const auto cost = [&](int side) {
    // The bits of a sum that the transform keeps, without its sign.
    const int bits = side == 4 ? 25 : 29;
    const bool fits = side == 0 || layer.bounds->one_sign * UINT8_MAX < int64_t{1} << bits;
    return fits ? integer_cost_of(layer, kernels, side) : HUGE_VAL;
  };
  return std::min({0, 2, 4}, [&](int a, int b) { return cost(a) < cost(b); });
}

}  // namespace

int choose_winograd_tile(const Preparation& preparation, const Layer& layer) {
  const auto suits = [](const Axis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!suits(layer.vertical) || !suits(layer.horizontal) || layer.channels < 8) return 0;
  if (layer.op.integer) return choose_integer_tile(preparation.machine.kernels, layer);
  const auto cost = [&](int side) { return cost_of(layer, preparation.machine.kernels.lanes, side); };
  return std::min({0, 2, 4}, [&](int a, int b) { return cost(a) < cost(b); });
}

Operation prepare_winograd(Preparation& preparation, const Layer& layer, int tile) {
  Layer own = layer;
  own.word_channels = 1;
  if (layer.op.integer) {
    own.word_channels = 2;
    own.word_zero = layer.op.integer->x_zero;
  }
  const Winograd winograd(preparation, own, tile);
  return {text("winograd_{0}x{0}{1}", tile, layer.op.integer ? "_int8" : ""), winograd.tasks(),
          winograd.scratch_floats(), winograd};
}

}  // namespace darter::cpu
