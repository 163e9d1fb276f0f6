// 3 x 3 convolution by Winograd's F(m x m, 3 x 3), which takes (m + 2)^2 products for m^2 outputs, not 9 m^2.
//
// A task takes a block of tiles and some panels of one group's filters. It transforms the block's input into
// [point][tile][channel]. For each panel it then makes one matrix product for each point, into
// [point][tile][filter], and transforms that into output pixels. Both buffers stay in the cache.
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
        input_pitch_(round_up(layer.channels, preparation.machine.kernels.lanes)),
        sums_pitch_(std::min<int64_t>(round_up(layer.filters, preparation.machine.kernels.lanes),
                                      preparation.machine.kernels.panel)) {
    // Each block streams all the weights. Unless they stay in the cache, it needs more tiles to hide that
    // behind.
    const int64_t fewest =
        int64_t{kTileRows} * (panels_.bytes() < preparation.machine.cache_bytes * 3 / 4 ? 2 : 4);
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
    kernels.winograd_input(input, layer_.x.source(frame).from(0, group * layer_.channels));

    WinogradTiles sums = input;
    sums.points = {frame.scratch + (points_ + 1) * input_point_pitch_, sums_pitch_};
    sums.point_pitch = sums_point_pitch_;
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      sums.channels = panels_.filters(panel).size();
      // The last panel's sums of each point replace the input of the point before, which was read just now.
      if (panel + 1 == panels.end) {
        sums.points.data = frame.scratch;
        sums.point_pitch = input_point_pitch_;
      }
      Product product{.a = {input.points.data, input_pitch_},
                      .rows = block.size(),
                      .depth = layer_.channels,
                      .b = panels_.weights(group, panel),
                      .columns = round_up(sums.channels, kernels.lanes),
                      .prefetch = true,
                      .c = sums.points};
      for (int64_t point = 0; point < points_; ++point) {
        kernels.multiply(product);
        product.a.data += input_point_pitch_;
        product.b += product.depth * product.columns;
        product.c.data += sums.point_pitch;
      }
      const int64_t filter = group * layer_.filters + panels_.filters(panel).begin;
      kernels.winograd_output(sums, layer_.epilogue(frame, panels_.bias()).from(0, filter),
                              layer_.y.destination(frame).from(0, filter));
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

}  // namespace

int choose_winograd_tile(const Preparation& preparation, const Layer& layer) {
  const auto suits = [](const Axis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!suits(layer.vertical) || !suits(layer.horizontal) || layer.channels < 8) return 0;
  const auto cost = [&](int side) { return cost_of(layer, preparation.machine.kernels.lanes, side); };
  return std::min({0, 2, 4}, [&](int a, int b) { return cost(a) < cost(b); });
}

Operation prepare_winograd(Preparation& preparation, const Layer& layer, int tile) {
  const Winograd winograd(preparation, layer, tile);
  return {text("winograd_{0}x{0}", tile), winograd.tasks(), winograd.scratch_floats(), winograd};
}

}  // namespace darter::cpu
