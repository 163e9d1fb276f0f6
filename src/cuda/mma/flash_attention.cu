// The variants of the attention kernel in flash_block.cuh, and how they join the back end.
#include <numeric>

#include "cuda/choice/families.h"
#include "cuda/common/target.h"
#include "cuda/mma/flash_bias.h"
#include "cuda/mma/flash_block.cuh"

namespace darter::cuda {
namespace {

using namespace flash;  // NOLINT(google-build-using-namespace): this file is its other half.

template <DType kType, int kDepth, int kRowTiles, int kSplits>
__global__ void __launch_bounds__((kSplits > 1 ? 4 * kSplits : kMostWarps) * kWarp,
                                  kDepth > 64 || kSplits > 2 ? 1 : kBlocksAtOnce)
    flash_attention(const __grid_constant__ AttentionOperands args, const __grid_constant__ Grid grid) {
  extern __shared__ __align__(128) std::byte shared[];
  Block<kType, kDepth, kRowTiles, kSplits>(args, grid, shared).run(grid);
}

int grain_of(const ir::Graph& graph, const ir::Node& node) {
  const auto depth = [&](int input) { return graph.shape(node.inputs[input])[3]; };
  return 2 * static_cast<int>(
                 std::gcd(std::gcd(depth(ir::Attention::kKey), depth(ir::Attention::kValue)), kVector));
}

int shared_bytes(int depth, int row_tiles, int queries, int splits, int keys, bool turing = false) {
  const int stage = stage_keys(depth, splits, turing);
  const int ring = std::min(stages(depth, row_tiles), ceil_div(keys, stage)) * 2 * stage;
  const int states =
      queries / 16 * (splits - 1) * state_floats(depth) * kWarp * static_cast<int>(sizeof(float));
  return queries * row_bytes(depth) + std::max(ring * row_bytes(depth), states);
}

template <int kDepth, int kRowTiles, int kWarps, int kSplits>
void enqueue(const Site& site, const PackedBias& bias, const Addresses& addresses, cudaStream_t stream) {
  const AttentionOperands args = AttentionOperands::of(site, addresses);
  const int all_warps = ceil_div(args.queries, 16 * kRowTiles);
  const int query_tiles = ceil_div(all_warps, kWarps);
  const int warps = ceil_div(all_warps, query_tiles);
  const int queries = warps * 16 * kRowTiles;
  launch(args.q.tensor.dtype == DType::f16 ? flash_attention<DType::f16, kDepth, kRowTiles, kSplits>
                                           : flash_attention<DType::bf16, kDepth, kRowTiles, kSplits>,
         {static_cast<unsigned>(args.batches * args.heads * query_tiles),
          static_cast<unsigned>(warps * kSplits * kWarp),
          static_cast<size_t>(shared_bytes(kDepth, kRowTiles, queries, kSplits, args.keys,
                                           current_target().compute_capability < 80))},
         stream, args,
         {query_tiles, args.heads, queries, kQueriesAhead / queries,
          grain_of(site.layout().graph, site.node()), site.backwards(), bias});
}

using Variant = void (*)(const Site&, const PackedBias&, const Addresses&, cudaStream_t);

Candidate flash_step(int node, std::string kernel, Variant variant) {
  return {{{node}, std::move(kernel)}, [=](Binder& binder) -> Launcher {
            const Site site(binder, node);
            const BoundBias bias(binder, site);
            for (int i = 0; site.has_input(i) && (i < ir::Attention::kBias || !bias.buffer); ++i)
              binder.use(site.input(i).id());
            return [=](const Addresses& addresses, cudaStream_t stream) {
              variant(site, bias.packed, addresses, stream);
            };
          }};
}

bool takes(const Card& card, const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::Attention>() == nullptr || !is_short_float(storage_type(node.precision)) ||
      !card.has_tensor_cores_for(node.precision))
    return false;
  const auto suits = [&](int input) {
    const Shape& shape = graph.shape(node.inputs[input]);
    return shape[1] > 0 && shape[3] > 0 && shape[3] <= kDeepest;
  };
  return suits(ir::Attention::kKey) && suits(ir::Attention::kValue);
}

plan::Demand output_demand(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node,
                           int /*index*/) {
  return {plan::Demand::Form::unit_last, grain_of(graph, node), storage_type(node.precision)};
}

plan::Demand input_demand(const Card& card, const ir::Graph& graph, const ir::Node& node, int index) {
  return index == ir::Attention::kBias ? plan::Demand{plan::Demand::Form::any, 4, DType::f32}
                                       : output_demand(card, graph, node, 0);
}

// The first variant that pays is chosen. Splitting the keys does while every block has a multiprocessor to
// itself.
template <int kDepth>
void offer_splits(const Start& start, Candidates& candidates) {
  const Operand q = start.site().input(ir::Attention::kQuery);
  const int keys = start.site().input(ir::Attention::kKey).extent(1);
  const auto add = [&](int queries, int splits, Variant enqueue) {
    if (shared_bytes(kDepth, 1, queries, splits, keys) > start.card.shared_bytes_per_block) return;
    const std::string name =
        "flash_" + std::to_string(kDepth) + "x" + std::to_string(queries) + "_split" + std::to_string(splits);
    const int64_t blocks = q.shape()[0] * q.shape()[2] * ceil_div(q.extent(1), queries);
    candidates.emplace_back(flash_step(start.node, name, enqueue)).pays =
        keys > kKeys * splits / 2 + kKeys && blocks * splits <= 4 * start.card.multiprocessors;
  };
  add(32, 4, enqueue<kDepth, 1, 2, 4>);
  add(64, 4, enqueue<kDepth, 1, 4, 4>);
  add(64, 2, enqueue<kDepth, 1, 4, 2>);
}

Candidates offer(const Start& start) {
  const Site site = start.site();
  const Operand q = site.input(ir::Attention::kQuery);
  const int depth = std::max(q.channels(), site.output().channels());
  if (depth > 64) return {flash_step(start.node, "flash_128x64", enqueue<128, 1, 4, 1>)};
  Candidates candidates;
  if (depth <= 32) {
    offer_splits<32>(start, candidates);
    candidates.push_back(flash_step(start.node, "flash_32x64", enqueue<32, 1, 4, 1>));
    return candidates;
  }
  offer_splits<64>(start, candidates);
  if (!site.has_input(ir::Attention::kBias) && site.op<ir::Attention>().scale > 0 &&
      grain_of(start.layout.graph, site.node()) == kPiece &&
      start.card.blocks_with(shared_bytes(64, 2, 224, 1, site.input(ir::Attention::kKey).extent(1))) > 0) {
    // Larger blocks read the keys less often, once there are enough of them to fill the GPU.
    const int64_t blocks = q.shape()[0] * q.shape()[2] * ceil_div(q.extent(1), 224);
    candidates.emplace_back(flash_step(start.node, "flash_64x224", enqueue<64, 2, kMostWarps, 1>)).pays =
        q.extent(1) > 64 && blocks >= 2 * start.card.multiprocessors;
  }
  candidates.push_back(flash_step(start.node, "flash_64x64", enqueue<64, 1, 4, 1>));
  return candidates;
}

}  // namespace

const Family kFlashAttention{offer, takes, input_demand, output_demand};

}  // namespace darter::cuda
