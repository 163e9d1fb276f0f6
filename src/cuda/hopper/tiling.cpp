#include "cuda/hopper/tiling.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"

namespace darter::cuda {
namespace {

using Kind = GemmVariant::Kind;

// Two blocks of the split kernel fit a multiprocessor, so that one kernel can start beside another.
constexpr int kSplitSharedBytes = 113 << 10;

// In elements of 16 bits.
int64_t activation_elements(const GemmProblem& problem) {
  int64_t elements = int64_t{problem.pixels()} * problem.filters() * (problem.residual >= 0 ? 2 : 1);
  for (const GemmTerm& term : problem.terms) elements += term.in().pixels() * term.in().c;
  return elements * size_of(problem.last().storage()) / 2;
}

// What a prologue takes for each row of a step.
double scaled_row_us(const GemmProblem& problem) { return problem.scales ? 0.0012 : 0; }

bool gathers(const GemmProblem& problem) { return !problem.terms[0].window().is_pointwise(); }
bool is_smooth(const GemmProblem& problem) { return problem.last().op().activation.fn >= ir::Fn::sigmoid; }

double persistent_microseconds(const Rates::Persistent& rates, const GemmProblem& problem,
                               const Tiling& tiling) {
  const GemmVariant& shape = tiling.shape();
  const int waves = ceil_div(tiling.row_tiles * tiling.column_tiles, tiling.blocks);
  const double step = std::max(
      {shape.rows * shape.columns * rates.step_sum_us,
       gathers(problem) ? shape.rows * rates.step_gathered_row_us : 0, shape.rows * scaled_row_us(problem),
       (shape.rows + (tiling.keeps_weights ? 0 : shape.columns)) * rates.step_loaded_row_us});
  // The bytes from L2 for each product, beside those of a tile of 256 x 256.
  const double traffic =
      (1.0 * kWidestTile / shape.columns + 1.0 * kWidestTile / (shape.rows * tiling.cluster)) / 2;
  const double throttled = std::clamp(
      (waves * problem.steps() * step - rates.throttle_onset_us) / rates.throttle_ramp_us, 0.0, 1.0);
  const double products = problem.steps() * step *
                          (1 + rates.throttle_traffic_share * throttled * (traffic - 1)) *
                          (tiling.deep ? rates.deep_step_factor : 1);
  const double pieces = shape.rows / 64.0 * ceil_div(problem.filters(), kPieceColumns) / tiling.column_tiles;
  const double epilogue = pieces * (is_smooth(problem) ? rates.smooth_piece_us : rates.piece_us) +
                          (tiling.deep ? rates.deep_tile_us : 0);
  const double busy =
      shape.kind == Kind::ping_pong
          ? waves * std::max(products, (products + epilogue + rates.ping_pong_tile_us) / 2) + epilogue
          : waves * (products + rates.cooperative_exposed_share * epilogue + rates.cooperative_tile_us) +
                rates.cooperative_last_share * epilogue;
  const double memory = static_cast<double>(activation_elements(problem)) * rates.memory_element_us;
  // Computing and memory traffic overlap, but not fully where they take about as long.
  return rates.launch_us + rates.cluster_launch_us * (tiling.cluster - 1) +
         std::cbrt(busy * busy * busy + memory * memory * memory);
}

double split_microseconds(const Card& card, const GemmProblem& problem, const Tiling& tiling) {
  const Rates::Split& rates = card.rates.split;
  const int columns = tiling.shape().columns;
  const int steps = ceil_div(problem.steps(), tiling.cluster);
  const double load = 1.0 * tiling.blocks / card.multiprocessors;
  const double waves =
      (std::ceil(load * (tiling.cluster > 2 ? rates.large_cluster_factor : 1)) + std::max(load, 1.0)) / 2;
  const int late_steps = steps - (load <= 1 ? tiling.stages : 0);
  const double epilogue =
      std::ceil(load / 2) *
      (rates.epilogue_us +
       (is_smooth(problem) ? rates.smooth_column_us : rates.column_us) * columns / tiling.cluster);
  const double crowding = tiling.deep && tiling.cluster > 1 && 2 * load > 1 ? rates.crowded_cluster_us : 0;
  return rates.launch_us + rates.load_us * load + rates.cluster_doubling_us * std::log2(tiling.cluster) +
         epilogue + crowding +
         waves * (steps * (rates.step_us + tiling.shape().rows * scaled_row_us(problem)) +
                  late_steps * columns * (tiling.deep ? rates.deep_late_column_us : rates.late_column_us));
}

Tiling persistent_tiling(const Card& card, const GemmProblem& problem, Tiling tiling) {
  const GemmVariant& shape = tiling.shape();
  tiling.row_tiles = round_up(tiling.row_tiles, tiling.cluster);
  tiling.stages =
      std::min(kMaxStages, (card.shared_bytes_per_block - shape.fixed_bytes(tiling.cluster, tiling.deep)) /
                               shape.stage_bytes());
  const int64_t tiles = int64_t{tiling.row_tiles} * tiling.column_tiles;
  tiling.blocks =
      static_cast<int>(std::min<int64_t>(tiles, card.multiprocessors / tiling.cluster * tiling.cluster));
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
  return tiling;
}

Tiling split_tiling(const Card& card, const GemmProblem& problem, Tiling tiling) {
  const GemmVariant& shape = tiling.shape();
  tiling.blocks = tiling.row_tiles * tiling.column_tiles * tiling.cluster;
  const int budget = tiling.deep ? card.shared_bytes_per_block : kSplitSharedBytes;
  const int room =
      std::clamp((budget - shape.fixed_bytes(tiling.cluster)) / shape.stage_bytes(), 3, kMaxStages);
  // The results leave through one stage for each piece across.
  tiling.stages =
      std::clamp(ceil_div(problem.steps(), tiling.cluster), ceil_div(shape.columns, kPieceColumns), room);
  return tiling;
}

}  // namespace

std::string Tiling::name() const {
  constexpr const char* kKinds[] = {"ping_pong", "cooperative", "split"};
  return text("hopper_{}_{}x{}_x{}{}", kKinds[static_cast<int>(shape().kind)], shape().rows, shape().columns,
              cluster, deep ? "_deep" : "");
}

std::vector<Tiling> tilings_of(const Card& card, const GemmProblem& problem) {
  std::vector<Tiling> tilings;
  for (int variant = 0; variant < std::size(kGemmVariants); ++variant) {
    const GemmVariant& shape = kGemmVariants[variant];
    if (problem.last().op().groups > 1 && shape.columns != kGroupedTile) continue;
    if (problem.scales && !shape.plays(GemmRole::scales)) continue;
    Tiling tiling{.variant = variant,
                  .row_tiles = ceil_div(problem.pixels(), shape.rows),
                  .column_tiles = ceil_div(problem.filters(), shape.columns)};
    if (shape.kind != Kind::split) {
      for (; tiling.cluster <= 2; ++tiling.cluster) {
        tilings.push_back(persistent_tiling(card, problem, tiling));
        // A residual needs all the pieces at once.
        if (shape.columns != kWidestTile || problem.residual >= 0) continue;
        Tiling deep = tiling;
        deep.deep = true;
        tilings.push_back(persistent_tiling(card, problem, deep));
      }
    } else if (int64_t{tiling.row_tiles} * tiling.column_tiles <= 16 * card.multiprocessors) {
      for (; tiling.cluster <= std::min(kMaxSplit, problem.steps()); tiling.cluster *= 2) {
        tilings.push_back(split_tiling(card, problem, tiling));
        Tiling deep = tiling;
        deep.deep = true;
        deep = split_tiling(card, problem, deep);
        if (deep.stages > tilings.back().stages && deep.blocks <= card.multiprocessors)
          tilings.push_back(deep);
      }
    }
  }
  return tilings;
}

double microseconds_of(const Card& card, const GemmProblem& problem, const Tiling& tiling) {
  return tiling.shape().kind == Kind::split ? split_microseconds(card, problem, tiling)
                                            : persistent_microseconds(card.rates.persistent, problem, tiling);
}

}  // namespace darter::cuda
