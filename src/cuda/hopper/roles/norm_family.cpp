// A linear layer that adds to a residual stream, the Norm of that stream and the linear layer that reads it,
// as two GEMMs. See RowMoments.
#include <algorithm>

#include "cuda/choice/choose.h"
#include "cuda/choice/families.h"
#include "cuda/hopper/gemm_arguments.h"

namespace darter::cuda {
namespace {

constexpr int kMostParts = 64;

struct Pair {
  Card card;
  GemmProblem first, second;
};

int part_columns(const Tiling& tiling) {
  return tiling.shape().kind == GemmVariant::Kind::split ? tiling.shape().columns : kPieceColumns;
}

// A value that only its own step sees is given no memory, and the second GEMM reads this one from there.
bool is_seen_later(const Operand& value, const plan::Layout& layout, int node) {
  const auto reads_it = [&](const ir::Node& other) {
    return std::ranges::any_of(other.inputs, [&](ir::ValueId id) {
      return value.shares_buffer_with({layout, id});
    });
  };
  return !value.is_in_arena() ||
         std::any_of(layout.graph.nodes.begin() + node + 1, layout.graph.nodes.end(), reads_it);
}

std::optional<Pair> find_pair(const Start& start) {
  const auto& [card, layout, node, taken, variant] = start;
  if (node + 2 >= taken.size() || taken[node + 1] || taken[node + 2]) return std::nullopt;
  const Site norm(layout, node + 1);
  if (!norm.node().as<ir::Norm>() || !is_laid_out_for_gemm(card, start.site()) ||
      !is_laid_out_for_gemm(card, {layout, node + 2})) {
    return std::nullopt;
  }
  const GemmTerm first(layout, node), second(ConvSite(layout, node + 2).reading_through(node + 1));
  const Operand x = norm.input();
  const bool suits = GemmProblem::of(first).can_play(GemmRole::leaves_moments) &&
                     GemmProblem::of(second).can_play(GemmRole::normalises) && first.op().groups == 1 &&
                     are_same_elements(first.output(), x) && first.sizes().k == x.channels() &&
                     x.dtype() == second.storage() && second.window().is_pointwise() &&
                     second.op().groups == 1 && are_same_elements(norm.output(), second.input()) &&
                     second.sizes().c == x.channels() && norm.only_reader() == node + 2 &&
                     is_seen_later(x, layout, node + 2);
  // A second layer that starts a fusion of its own saves more that way.
  if (!suits || best_of(candidates_at({card, layout, node + 2, taken}), {}).step.nodes.size() > 1)
    return std::nullopt;
  return Pair{card, GemmProblem::of(first), GemmProblem::of(second)};
}

Candidate candidate_for(const std::shared_ptr<const Pair>& pair, const Tiling& first, const Tiling& second) {
  const GemmTerm& last = pair->second.last();
  const auto& op = Site(last.layout(), last.lead()).op<ir::Norm>();
  const float per_channel = 1 / static_cast<float>(pair->first.filters());
  const RowMoments moments{nullptr, pair->first.filters() / part_columns(first), per_channel,
                           op.centred ? per_channel : 0, op.epsilon};
  const auto bind = [=](Binder& binder) -> Launcher {
    return [=, writer = bind_gemm(pair->card, pair->first, first, binder, binder.backwards()),
            reader = bind_gemm(pair->card, pair->second, second, binder, !binder.backwards())](
               const Addresses& addresses, cudaStream_t stream) {
      RowMoments placed = moments;
      placed.sums = reinterpret_cast<float2*>(addresses.scratch());
      writer(addresses, {placed}, stream);
      reader(addresses, {placed}, stream);
    };
  };
  return {
      {{pair->first.last().index(), last.lead(), last.index()},
       first.name() + "+norm+" + second.name(),
       sizeof(float2) * moments.parts * pair->first.pixels()},
      bind,
      microseconds_of(pair->card, pair->first, first) + microseconds_of(pair->card, pair->second, second)};
}

Candidates offer(const Start& start) {
  const std::optional<Pair> found = find_pair(start);
  if (!found) return {};
  const auto pair = std::make_shared<const Pair>(*found);
  const std::vector<Tiling> seconds = tilings_of(start.card, pair->second);
  const Tiling fastest = std::ranges::min(
      seconds, {}, [&](const Tiling& tiling) { return microseconds_of(start.card, pair->second, tiling); });
  Candidates candidates;
  for (const Tiling& first : tilings_of(start.card, pair->first)) {
    const int filters = pair->first.filters();
    if (filters % part_columns(first) != 0 || filters / part_columns(first) > kMostParts) continue;
    // Where a variant is asked for by name, both sides run it.
    const auto same = std::ranges::find(seconds, first.name(), &Tiling::name);
    const bool is_asked_for = first.name() == start.variant && same != seconds.end();
    candidates.push_back(candidate_for(pair, first, is_asked_for ? *same : fastest));
  }
  return candidates;
}

}  // namespace

const Family kHopperNorm{offer};

}  // namespace darter::cuda
