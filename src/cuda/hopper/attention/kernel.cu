// Attention without a bias as a persistent kernel, with a running softmax.
//
// Shared memory: a ring of two jobs' queries; a ring of stages, each some keys and then their values; a piece
// for each consumer warp, through which its results leave; the barriers of both rings.
// Warps: one thread of warpgroup 0 produces. The other warpgroups each take 64 queries. Where those belong to
// several heads, the heads' stages alternate. Every warp releases every stage, whether or not it reads it. No
// warpgroup overlaps its own products with its softmax, since the others keep the tensor cores busy
// meanwhile.
#include "cuda/hopper/attention/rows.cuh"
#include "cuda/hopper/gemm_parts.cuh"

namespace darter::cuda {
namespace {

template <int kDepthBoxes>
struct Memory {
  static constexpr int kGroups = attention_groups(kDepthBoxes), kWarps = 4 * kGroups;
  static constexpr int kThreads = 128 + 32 * kWarps;
  static constexpr int kQueryStages = 2, kKeyStages = kDepthBoxes == 1 ? 8 : 3;
  static constexpr int kTokenBytes = kDepthBoxes * kBoxBytes;  // Of 64 queries, keys or values.
  static constexpr int kKeysAt = kQueryStages * kGroups * kTokenBytes;
  static constexpr int kPiecesAt = kKeysAt + kKeyStages * 2 * kTokenBytes;
  static constexpr int kBarriersAt = kPiecesAt + kWarps * kPieceBytes;
};

// Where a box of queries lies.
struct Place {
  int all_heads, batch, head, query;

  DARTER_DEVICE Place(const AttentionArguments& arguments, int box) : all_heads(box) {
    query = arguments.head_boxes.peel(all_heads) * kBoxTokens;
    batch = all_heads;
    head = arguments.heads.peel(batch);
  }
};

struct Job {
  int first, boxes;  // There are none past the last job.
  int first_head, heads;

  DARTER_DEVICE Job(const AttentionArguments& arguments, int index, int groups) {
    const int whole = min(index, arguments.whole_jobs);
    first = whole * groups + (index - whole) * arguments.last_job_boxes;
    boxes = min(index < arguments.whole_jobs ? groups : arguments.last_job_boxes, arguments.boxes - first);
    if (arguments.backwards) first = arguments.boxes - first - boxes;
    first_head = arguments.head_boxes.divide(first);
    heads = arguments.head_boxes.divide(first + boxes - 1) - first_head + 1;
  }
};

template <int kDepthBoxes>
DARTER_DEVICE void produce(const AttentionArguments& arguments, uint32_t shared, Ring queries, Ring keys) {
  using Sizes = Memory<kDepthBoxes>;
  const auto load = [](uint32_t to, const CUtensorMap& map, int token, int head, int batch, uint32_t full) {
#pragma unroll
    for (int box = 0; box < kDepthBoxes; ++box)
      ptx::load_box(to + box * kBoxBytes, map, box * kStepChannels, token, head, batch, full);
  };
  for (int index = blockIdx.x;; index += gridDim.x, queries.advance()) {
    const Job job(arguments, index, Sizes::kGroups);
    if (job.boxes <= 0) return;
    queries.wait_until_empty();
    ptx::expect_bytes(queries.full(), job.boxes * Sizes::kTokenBytes);
#pragma unroll 1
    for (int i = 0; i < job.boxes; ++i) {
      const Place place(arguments, job.first + i);
      load(shared + (queries.stage * Sizes::kGroups + i) * Sizes::kTokenBytes, arguments.q, place.query,
           place.head, place.batch, queries.full());
    }
    for (int key = 0; key < arguments.keys; key += kBoxTokens) {
#pragma unroll 1
      for (int i = 0; i < job.heads; ++i, keys.advance()) {
        int batch = job.first_head + i;
        const int head = arguments.heads.peel(batch);
        const uint32_t stage = shared + Sizes::kKeysAt + keys.stage * 2 * Sizes::kTokenBytes;
        keys.wait_until_empty();
        ptx::expect_bytes(keys.full(), 2 * Sizes::kTokenBytes);
        load(stage, arguments.k, key, head, batch, keys.full());
        load(stage + Sizes::kTokenBytes, arguments.v, key, head, batch, keys.full());
      }
    }
  }
}

// Gives the first warpgroup what the others found. It passes through the unused part of the queries' ring.
template <class Sizes, class Rows>
DARTER_DEVICE void join_keys(Rows& rows, std::byte* memory, int group) {
  constexpr int kGroupVectors = 128 * Rows::kStateVectors;
  static_assert(Sizes::kTokenBytes + (Sizes::kGroups - 1) * kGroupVectors * sizeof(float4) <= Sizes::kKeysAt);
  float4* const states = reinterpret_cast<float4*>(memory + Sizes::kTokenBytes) + threadIdx.x % 128;
  if (group > 0) rows.leave(states + (group - 1) * kGroupVectors);
  ptx::sync_threads(1, 32 * Sizes::kWarps);
#pragma unroll 1
  for (int other = 0; group == 0 && other < Sizes::kGroups - 1; ++other)
    rows.take(states + other * kGroupVectors);
}

// A trip through the warp's piece gives each lane 16 neighbouring channels of its two rows.
template <class Rows>
DARTER_DEVICE void store_rounded(const RoundedHeads& to, const Rows& rows, int box, const Place& place,
                                 int first_query, uint4* piece) {
  const int lane = ptx::lane_index(), left = to.depth - box * kStepChannels;
  const int first_channel = place.head * to.depth + box * kStepChannels;
  uint32_t words[2][4];
  rows.round(to.rounding, to.rounding.factors + first_channel, to.rounding.factors == nullptr ? 0 : left, box,
             words);
  __syncwarp();
#pragma unroll
  for (int row = 0; row < 2; ++row)
    ptx::store_matrices(ptx::shared_address(piece + row * kWarp + lane % 8 * 4 + lane / 8), words[row]);
  __syncwarp();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const uint4 mixed = piece[row * kWarp + lane];
    const int query = first_query + 8 * row + lane / 4, channel = lane % 4 * kRoundedChannels;
    if (query >= to.queries || channel >= left) continue;
    *reinterpret_cast<uint4*>(to.y +
                              ((place.batch * to.queries + query) * to.pitch + first_channel + channel)) = {
        __byte_perm(mixed.x, mixed.y, 0x5410), __byte_perm(mixed.z, mixed.w, 0x5410),
        __byte_perm(mixed.x, mixed.y, 0x7632), __byte_perm(mixed.z, mixed.w, 0x7632)};
  }
}

template <DType kType, int kDepthBoxes, bool kRounds>
DARTER_DEVICE void consume(const AttentionArguments& arguments, std::byte* memory, Ring queries, Ring keys,
                           int warp) {
  using Sizes = Memory<kDepthBoxes>;
  const auto release = [](Ring& ring) {
    __syncwarp();
    ptx::arrive_if(ring.empty(), ptx::lane_index() == 0);
    ring.advance();
  };
  const uint32_t shared = ptx::uniform(ptx::shared_address(memory)),
                 piece = shared + Sizes::kPiecesAt + warp * kPieceBytes;
  const int group = warp / 4, box = arguments.splits_keys ? 0 : group;
  const float factor = arguments.scale * kLog2E;
  for (int index = blockIdx.x;; index += gridDim.x) {
    const Job job(arguments, index, Sizes::kGroups);
    if (job.boxes <= 0) break;
    const Place place(arguments, job.first + box);
    const uint32_t own_queries = shared + (queries.stage * Sizes::kGroups + box) * Sizes::kTokenBytes;
    // The stages that are this warpgroup's come at a fixed distance.
    const int period = arguments.splits_keys ? Sizes::kGroups : job.heads;
    const int stages = ceil_div(arguments.keys, kBoxTokens) * job.heads;
    int next = arguments.splits_keys ? group : box < job.boxes ? place.all_heads - job.first_head : stages;
    int left = arguments.keys - (arguments.splits_keys ? group * kBoxTokens : 0);
    AttentionRows<kType, kDepthBoxes> rows;
    queries.wait_until_full();
#pragma unroll 1
    for (int i = 0; i < stages; ++i) {
      const uint32_t stage = shared + Sizes::kKeysAt + keys.stage * 2 * Sizes::kTokenBytes;
      keys.wait_until_full();
      if (i == next) {
        // A class token leaves many models just past a whole stage.
        left <= 16 ? rows.template attend<16>(own_queries, stage, left, factor)
                   : rows.template attend<kBoxTokens>(own_queries, stage, left, factor);
        next += period;
        left -= arguments.splits_keys ? Sizes::kGroups * kBoxTokens : kBoxTokens;
      }
      release(keys);
    }
    release(queries);

    if (arguments.splits_keys) join_keys<Sizes>(rows, memory, group);
    if (group >= job.boxes) continue;
#pragma unroll
    for (int part = 0; part < kDepthBoxes; ++part) {
      const int query = place.query + warp % 4 * kPieceRows;
      if constexpr (kRounds) {
        store_rounded(arguments.rounded, rows, part, place, query,
                      reinterpret_cast<uint4*>(memory + (piece - shared)));
      } else {
        ptx::wait_for_store_reads();
        __syncwarp();
        rows.write(piece, part);
        ptx::publish_shared();
        __syncwarp();
        if (ptx::elect()) {
          ptx::store_box(arguments.y, part * kStepChannels, query, place.head, place.batch, piece);
          ptx::commit_stores();
        }
      }
    }
  }
  ptx::wait_for_store_reads();
}

template <DType kType, int kDepthBoxes, bool kRounds>
__global__ void __launch_bounds__(Memory<kDepthBoxes>::kThreads, 1)
    attention(const __grid_constant__ AttentionArguments arguments) {
  using Sizes = Memory<kDepthBoxes>;
  extern __shared__ __align__(1024) std::byte memory[];
  const uint32_t shared = ptx::uniform(ptx::shared_address(memory));
  const Ring queries{shared + Sizes::kBarriersAt, Sizes::kQueryStages};
  const Ring keys{queries.barriers + Ring::kBarrierBytes, Sizes::kKeyStages};
  const int warp = ptx::warp_index();
  if (warp == 0) {
    queries.init(Sizes::kWarps);
    keys.init(Sizes::kWarps);
    ptx::publish_barriers();
  } else if (warp == 1 && ptx::elect()) {
    ptx::prefetch_map(arguments.q);
    ptx::prefetch_map(arguments.k);
    ptx::prefetch_map(arguments.v);
    if (!kRounds) ptx::prefetch_map(arguments.y);
  }
  __syncthreads();
  release_dependents();
  wait_for_inputs();

  if (warp < 4) {
    ptx::give_up_registers<32>();
    if (warp == 0 && ptx::elect()) produce<kDepthBoxes>(arguments, shared, queries, keys);
  } else {
    ptx::claim_registers<kDepthBoxes == 1 ? 112 : 160>();
    consume<kType, kDepthBoxes, kRounds>(arguments, memory, queries, keys, warp - 4);
  }
}

template <int kDepthBoxes, bool kRounds>
void launch_for_depth(DType dtype, const AttentionArguments& arguments, int blocks, cudaStream_t stream) {
  using Sizes = Memory<kDepthBoxes>;
  launch(dtype == DType::f16 ? attention<DType::f16, kDepthBoxes, kRounds>
                             : attention<DType::bf16, kDepthBoxes, kRounds>,
         {dim3(blocks), dim3(Sizes::kThreads), Sizes::kBarriersAt + 2 * Ring::kBarrierBytes}, stream,
         arguments);
}

}  // namespace

void launch_attention(DType dtype, const AttentionArguments& arguments, int blocks, cudaStream_t stream) {
  const bool rounds = arguments.rounded.y != nullptr;
  (arguments.depth_boxes == 1
       ? (rounds ? launch_for_depth<1, true> : launch_for_depth<1, false>)
       : (rounds ? launch_for_depth<2, true> : launch_for_depth<2, false>))(dtype, arguments, blocks, stream);
}

}  // namespace darter::cuda
