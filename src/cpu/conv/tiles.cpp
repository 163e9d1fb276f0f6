#include "cpu/conv/tiles.h"

#include <cmath>

#include "cpu/conv/packing.h"

namespace darter::cpu {
namespace {

TiledAxis tiled(const Axis& axis, Tiling tiling) {
  const int64_t period = tiling.outputs * axis.dilation;
  return {axis, tiling, axis.output / period * axis.dilation + std::min(axis.output % period, axis.dilation)};
}

// Even runs, since two short ones take fewer products than a full one and a single tap.
std::vector<Run> runs_of(const TiledAxis& axis) {
  std::vector<Run> runs;
  for (int64_t phase = 0; phase < std::min(axis.stride, axis.size); ++phase) {
    const Split taps = Split::at_most(ceil_div(axis.size - phase, axis.stride), axis.tiling.taps);
    for (int64_t i = 0; i < taps.parts; ++i)
      runs.push_back({phase + taps[i].begin * axis.stride, taps[i].size()});
  }
  return runs;
}

// In multiply-adds of one vector. The weights come from memory once a run, while the products go on.
constexpr double kFetch = 12;  // Of one vector of weights.

double direct_cost(const Layer& layer, int64_t lanes) {
  // The taps of a line that lie in the padding are skipped.
  const Axis& axis = layer.vertical;
  int64_t live_lines = 0;
  for (int64_t tap = 0; tap < axis.size; ++tap)
    live_lines += axis.dilation == 1
                      ? axis.output
                      : std::max<int64_t>(axis.output - std::abs(tap * axis.dilation - axis.pad), 0);
  const auto weights =
      static_cast<double>(layer.horizontal.size * layer.channels * ceil_div(layer.filters, lanes));
  const auto rows = static_cast<double>(layer.images * live_lines * layer.horizontal.output);
  return weights * std::max(rows, kFetch * static_cast<double>(axis.size)) / (layer.bf16 ? 2 : 1);
}

double cost_of(const Layer& layer, int64_t lanes, const Tiles& tiles) {
  constexpr double kTransform = 7;  // Of one vector of one point, with storing it and loading it again.
  const auto weights =
      static_cast<double>(tiles.products() * layer.channels * ceil_div(layer.filters, lanes));
  const auto count = static_cast<double>(tiles.count);
  const int64_t vectors =
      std::ssize(tiles.pieces) * ceil_div(layer.channels, lanes) + ceil_div(layer.filters, lanes);
  // Several pieces grow the weights up to ninefold, and so past the last cache.
  const double fetch = tiles.pieces.size() > 1 ? 2.5 * static_cast<double>(lanes) : kFetch;
  // Pieces read the input several times, and a tile along one axis has few points to share its set-up.
  const bool is_plain =
      tiles.pieces.size() == 1 && tiles.vertical.tiling.taps > 1 && tiles.horizontal.tiling.taps > 1;
  const double transforms = count * static_cast<double>(tiles.points() * vectors) * kTransform;
  return (weights * std::max(count, fetch) + transforms) * (is_plain ? 1 : 1.1);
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
  const auto tiles = static_cast<double>(Tiles(layer, {side, 3}, {side, 3}).count);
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

Tiles::Tiles(const Layer& layer, Tiling down, Tiling across)
    : vertical(tiled(layer.vertical, down)),
      horizontal(tiled(layer.horizontal, across)),
      count(layer.images * vertical.tiles * horizontal.tiles),
      pieces_before{0} {
  // In this order, the pieces that reach the last row of points are neighbours, and so are those that reach
  // the last column.
  int64_t ends[4];
  for (int kind = 0; kind < 4; ++kind) {
    const bool is_tall = kind == 1 || kind == 2, is_wide = kind < 2;
    for (const Run& rows : runs_of(vertical)) {
      for (const Run& columns : runs_of(horizontal)) {
        if ((rows.count == down.taps) == is_tall && (columns.count == across.taps) == is_wide)
          pieces.push_back({rows, columns});
      }
    }
    ends[kind] = std::ssize(pieces);
  }
  for (int row = 1; row <= down.points(); ++row) {
    for (int column = 1; column <= across.points(); ++column) {
      const bool last_row = row == down.points(), last_column = column == across.points();
      pieces_at.push_back({last_row ? ends[0] : 0, ends[last_column ? 1 : last_row ? 2 : 3]});
      pieces_before.push_back(pieces_before.back() + pieces_at.back().size());
    }
  }
}

std::optional<Tiles> choose_tiles(const Preparation& preparation, const Layer& layer) {
  const Kernels& kernels = preparation.machine.kernels;
  const auto in_both = [&](auto holds) { return holds(layer.vertical) && holds(layer.horizontal); };
  if (layer.channels < 8 || layer.taps() == 1 || (kernels.has_matrices && (layer.bf16 || layer.op.integer)))
    return std::nullopt;
  if (layer.op.integer) {
    if (!in_both([](const Axis& axis) { return axis.size == 3 && axis.stride == 1 && axis.dilation == 1; }))
      return std::nullopt;
    const int side = choose_integer_tile(kernels, layer);
    return side == 0 ? std::nullopt : std::optional(Tiles(layer, {side, 3}, {side, 3}));
  }
  if (!in_both([](const Axis& axis) { return axis.stride == 1 || axis.dilation == 1; })) return std::nullopt;

  // Some run must be full, or the last point would have nothing to sum.
  const auto fits = [](const Axis& axis, Tiling tiling) {
    return std::ranges::any_of(runs_of(tiled(axis, tiling)),
                               [&](Run run) { return run.count == tiling.taps; });
  };
  constexpr Tiling kTilings[] = {{1, 1}, {2, 2}, {4, 2}, {2, 3}, {4, 3}};
  std::optional<Tiles> best;
  double least = direct_cost(layer, kernels.lanes);
  for (const Tiling down : kTilings) {
    for (const Tiling across : kTilings) {
      if (down.taps * across.taps == 1 || !fits(layer.vertical, down) || !fits(layer.horizontal, across))
        continue;
      Tiles tiles(layer, down, across);
      const double cost = cost_of(layer, kernels.lanes, tiles);
      if (cost >= least) continue;
      least = cost;
      best = std::move(tiles);
    }
  }
  return best;
}

}  // namespace darter::cpu
