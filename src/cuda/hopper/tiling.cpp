#include "cuda/hopper/tiling.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/format.h"

namespace darter::cuda {
namespace {

using Kind = GemmVariant::Kind;

// Two blocks of the split kernel fit a multiprocessor, so that one kernel can start beside another.
constexpr int kSplitSharedBytes = 113 << 10;

// The estimates are in microseconds. Their constants are fitted to the measured times of every
// variant on the layers of the models in bench/gpu_models.py.

double memory_microseconds(const GemmProblem& problem) {
  const ImageView& out = problem.last().out;
  int64_t elements = out.pixels() * out.c * (problem.residual == ir::Residual::none ? 1 : 2);
  for (const ConvView& source : problem.sources) elements += source.in.pixels() * source.in.c;
  return static_cast<double>(elements) * 5e-7;
}

bool gathers(const GemmProblem& problem) { return !problem.sources[0].op.window.is_pointwise(); }
bool is_smooth(const GemmProblem& problem) { return problem.last().op.activation.fn >= ir::Fn::sigmoid; }

double persistent_microseconds(const GemmProblem& problem, const Tiling& tiling) {
  const GemmVariant& shape = tiling.shape();
  const int waves = ceil_div(tiling.row_tiles * tiling.column_tiles, tiling.blocks);
  const double step =
      std::max({shape.rows * shape.columns * 1.98e-5, gathers(problem) ? shape.rows * 2.2e-3 : 0,
                (shape.rows + (tiling.keeps_weights ? 0 : shape.columns)) * 1.15e-3});
  // A long kernel runs at the card's power limit, so what it loads from L2 costs it clock rate.
  const double traffic = 128.0 / shape.columns + 128.0 / (shape.rows * tiling.cluster);
  const double throttled = std::clamp(waves * problem.steps() * step / 100 - 0.25, 0.0, 1.0);
  const double products =
      problem.steps() * step * (1 + 0.25 * throttled * (traffic - 1)) * (tiling.deep ? 0.98 : 1);
  const double pieces = shape.rows / 64.0 * ceil_div(problem.filters(), kPieceColumns) / tiling.column_tiles;
  const double finish = pieces * (is_smooth(problem) ? 0.54 : 0.35) + (tiling.deep ? 0.5 : 0);
  const double busy = shape.kind == Kind::ping_pong
                          ? waves * std::max(products, (products + finish + 0.46) / 2) + finish
                          : waves * (products + 0.47 * finish + 0.33) + finish / 4;
  // It fills its multiprocessors, so it starts only when the kernel before it has ended.
  return 2.6 + 0.13 * (tiling.cluster - 1) +
         std::cbrt(std::pow(busy, 3) + std::pow(memory_microseconds(problem), 3));
}

double split_microseconds(const Target& target, const GemmProblem& problem, const Tiling& tiling) {
  const GemmVariant& shape = tiling.shape();
  const int steps = ceil_div(problem.steps(), tiling.cluster);
  const double load = 1.0 * tiling.blocks / target.multiprocessors;
  // Large clusters do not fit the odd multiprocessors at the end of each group of them.
  const double waves = (std::ceil(load * (tiling.cluster > 2 ? 1.1 : 1)) + std::max(load, 1.0)) / 2;
  const int late_weights = steps - (load <= 1 ? tiling.stages : 0);
  const double finish =
      std::ceil(load / 2) * (0.3 + (is_smooth(problem) ? 0.009 : 0.004) * shape.columns / tiling.cluster);
  // A cluster waits until there is room for all its blocks at once.
  const double crowding = tiling.deep && tiling.cluster > 1 && load > 0.5 ? 0.5 : 0;
  return 1.44 + 0.5 * load + 0.75 * std::log2(tiling.cluster) + finish + crowding +
         waves * (steps * 0.068 + late_weights * shape.columns * (tiling.deep ? 1.5e-3 : 2.6e-3));
}

Tiling persistent_tiling(const Target& target, const GemmProblem& problem, Tiling tiling) {
  const GemmVariant& shape = tiling.shape();
  tiling.row_tiles = round_up(tiling.row_tiles, tiling.cluster);
  tiling.stages =
      std::min(kMaxStages, (target.shared_bytes_per_block - shape.fixed_bytes(tiling.cluster, tiling.deep)) /
                               shape.stage_bytes());
  const int64_t tiles = int64_t{tiling.row_tiles} * tiling.column_tiles;
  tiling.blocks =
      static_cast<int>(std::min<int64_t>(tiles, target.multiprocessors / tiling.cluster * tiling.cluster));
  // A block that stays in one column of tiles, with a ring of whole tiles, meets the same weights in each
  // stage.
  const int spare_blocks = tiling.blocks % tiling.column_tiles;
  if (tiling.cluster == 1 && problem.steps() <= tiling.stages && tiling.column_tiles <= 16 &&
      spare_blocks <= 4 && tiles > tiling.blocks && tiling.blocks > spare_blocks) {
    tiling.keeps_weights = true;
    tiling.blocks -= spare_blocks;
    tiling.stages -= tiling.stages % problem.steps();
  } else {
    // More blocks than fill every wave would end no sooner. Equal waves stay in step, so the blocks that
    // share an operand ask L2 for it at the same time.
    const int64_t waves = ceil_div<int64_t>(tiles, tiling.blocks);
    tiling.blocks = round_up(static_cast<int>(ceil_div(tiles, waves)), tiling.cluster);
  }
  tiling.microseconds = persistent_microseconds(problem, tiling);
  return tiling;
}

Tiling split_tiling(const Target& target, const GemmProblem& problem, Tiling tiling) {
  const GemmVariant& shape = tiling.shape();
  tiling.blocks = tiling.row_tiles * tiling.column_tiles * tiling.cluster;
  const int budget = tiling.deep ? target.shared_bytes_per_block : kSplitSharedBytes;
  const int room =
      std::clamp((budget - shape.fixed_bytes(tiling.cluster)) / shape.stage_bytes(), 3, kMaxStages);
  // The results leave through one stage for each piece across.
  tiling.stages =
      std::clamp(ceil_div(problem.steps(), tiling.cluster), ceil_div(shape.columns, kPieceColumns), room);
  tiling.microseconds = split_microseconds(target, problem, tiling);
  return tiling;
}

}  // namespace

std::string Tiling::name() const {
  constexpr const char* kKinds[] = {"ping_pong", "cooperative", "split"};
  return text("hopper_{}_{}x{}_x{}{}", kKinds[static_cast<int>(shape().kind)], shape().rows, shape().columns,
              cluster, deep ? "_deep" : "");
}

std::vector<Tiling> tilings_of(const Target& target, const GemmProblem& problem) {
  std::vector<Tiling> tilings;
  for (int variant = 0; variant < std::size(kGemmVariants); ++variant) {
    const GemmVariant& shape = kGemmVariants[variant];
    if (problem.last().op.groups > 1 && shape.columns != kGroupedTile) continue;
    Tiling tiling{.variant = variant,
                  .row_tiles = ceil_div(problem.pixels(), shape.rows),
                  .column_tiles = ceil_div(problem.filters(), shape.columns)};
    if (shape.kind != Kind::split) {
      for (; tiling.cluster <= 2; ++tiling.cluster) {
        tilings.push_back(persistent_tiling(target, problem, tiling));
        // A residual needs all the pieces at once.
        if (shape.columns != kWidestTile || problem.residual != ir::Residual::none) continue;
        Tiling deep = tiling;
        deep.deep = true;
        tilings.push_back(persistent_tiling(target, problem, deep));
      }
    } else if (int64_t{tiling.row_tiles} * tiling.column_tiles <= 16 * target.multiprocessors) {
      for (; tiling.cluster <= std::min(kMaxSplit, problem.steps()); tiling.cluster *= 2) {
        tilings.push_back(split_tiling(target, problem, tiling));
        Tiling deep = tiling;
        deep.deep = true;
        deep = split_tiling(target, problem, deep);
        if (deep.stages > tilings.back().stages && deep.blocks <= target.multiprocessors)
          tilings.push_back(deep);
      }
    }
  }
  return tilings;
}

Tiling choose_tiling(const Target& target, const GemmProblem& problem) {
  const std::vector<Tiling> tilings = tilings_of(target, problem);
  const auto rank = [&](const Tiling& tiling) {
    // One name may start another, so the whole name comes first.
    const std::string name = target.forced_variant.empty() ? "" : tiling.name();
    return std::tuple(!name.starts_with(target.forced_variant), name != target.forced_variant,
                      tiling.microseconds);
  };
  return *std::min_element(tilings.begin(), tilings.end(),
                           [&](const Tiling& a, const Tiling& b) { return rank(a) < rank(b); });
}

}  // namespace darter::cuda
