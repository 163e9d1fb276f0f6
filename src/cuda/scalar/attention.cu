// Attention in f32, for any sizes and storage types. The scores are never stored.
//
// A warp takes one query and up to 128 channels of its result. It walks the keys 32 at a time with a running
// maximum and sum: first a lane for each key's score, then a lane for each channel of the values.
#include "cuda/choice/families.h"
#include "cuda/common/attention_operands.h"
#include "cuda/common/indexing.cuh"
#include "cuda/common/team.cuh"

namespace darter::cuda {
namespace {

constexpr int kPerLane = 4;

template <int kWidth>
__device__ __forceinline__ float dot(const AttentionOperands& args, int query, int key) {
  float sum = 0;
#pragma unroll 2
  for (int d = 0; d < args.depth; d += kWidth) {
    float q[kWidth], k[kWidth];
    load_floats<kWidth>(args.q.tensor, query + d, q);
    load_floats<kWidth>(args.k.tensor, key + d, k);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum += q[i] * k[i];
  }
  return sum;
}

__global__ void __launch_bounds__(kThreads)
    scalar_attention(const __grid_constant__ AttentionOperands args, Divisor heads, Divisor queries,
                     Divisor parts, bool vectors) {
  const Member member(kWarp);
  int batch = member.row;
  const int part = parts.peel(batch);
  const int query = queries.peel(batch);
  const int head = heads.peel(batch);
  begin_kernel();
  if (batch >= args.batches) return;
  const int q = args.q.start(batch, head) + query * args.q.token_stride;
  const int bias = args.bias_start(batch, head) + query * args.bias_strides[2];
  const auto channel = [&](int i) { return (part * kPerLane + i) * kWarp + member.rank; };

  float peak = -kInfinity;
  float total = 0;
  float sums[kPerLane] = {};
  for (int first = 0; first < args.keys; first += kWarp) {
    const int key = first + member.rank;
    float score = -kInfinity;
    if (key < args.keys) {
      const int k = args.k.start(batch, head) + key * args.k.token_stride;
      score = args.scale * (vectors ? dot<kVector>(args, q, k) : dot<1>(args, q, k));
      if (args.bias.data != nullptr) score += load_float(args.bias, bias + key * args.bias_strides[3]);
    }
    const float old_peak = peak;
    peak = larger(peak, team_reduce(score, kWarp, Larger{}));
    // While every key so far is masked, infinity must not be taken from itself.
    const float shift = peak == -kInfinity ? 0 : peak;
    const float weight = expf(score - shift);
    const float decay = expf(old_peak - shift);
    total = total * decay + team_reduce(weight, kWarp, Add{});
#pragma unroll
    for (float& sum : sums) sum *= decay;
#pragma unroll 2
    for (int j = 0; j < min(kWarp, args.keys - first); ++j) {
      const float share = __shfl_sync(kAllLanes, weight, j);
      const int v = args.v.start(batch, head) + (first + j) * args.v.token_stride;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        if (channel(i) < args.value_depth) sums[i] += share * load_float(args.v.tensor, v + channel(i));
      }
    }
  }
  const int y = args.y.start(batch, head) + query * args.y.token_stride;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    if (channel(i) < args.value_depth)
      store_float(args.y.tensor, y + channel(i), args.keys > 0 ? sums[i] / total : 0);
  }
}

void enqueue_attention(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const AttentionOperands args = AttentionOperands::of(site, addresses);
  const int parts = ceil_div(args.value_depth, kPerLane * kWarp);
  const int64_t warps = int64_t{args.batches} * args.heads * args.queries * parts;
  launch(scalar_attention, {blocks_for(warps * kWarp), kThreads}, stream, args, args.heads, args.queries,
         parts,
         site.input(ir::Attention::kQuery).has_vectors() && site.input(ir::Attention::kKey).has_vectors());
}

plan::Demand attention_input(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& /*node*/,
                             int index) {
  return {index == ir::Attention::kBias ? plan::Demand::Form::any : plan::Demand::Form::unit_last};
}

Candidate offer_attention(const Start& start) {
  return plain_step(start.node, "scalar_attention", enqueue_attention);
}

}  // namespace

const Family kScalarAttention{only<offer_attention>, takes_every<ir::Attention>, attention_input,
                              demand<plan::Demand::Form::unit_last>};

}  // namespace darter::cuda
