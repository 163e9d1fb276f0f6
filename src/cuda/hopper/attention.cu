// Attention without a bias as a persistent kernel, with a running softmax, for problems that fill the GPU.
//
// Shared memory: a ring of two jobs' queries; a ring of stages, each some keys and then their values; a piece
// for each consumer warp, through which its results leave; the barriers of both rings.
// Warps: one thread of warpgroup 0 produces. Four warpgroups each take 64 queries and read every stage. None
// overlaps its own products with its softmax, since the other three keep the tensor cores busy meanwhile.
#include "cuda/common/activation.cuh"
#include "cuda/hopper/attention.h"
#include "cuda/hopper/gemm_parts.cuh"
#include "cuda/hopper/piece.cuh"

namespace darter::cuda {
namespace {

constexpr int kConsumerWarps = kJobQueries / kPieceRows;
constexpr int kBlockThreads = 128 + 32 * kConsumerWarps;
constexpr int kStageKeys = kBoxTokens;
constexpr int kQueryStages = 2, kKeyStages = 8;
constexpr int kQueryBytes = kJobQueries * kRowBytes, kKeyBytes = kStageKeys * kRowBytes;
constexpr int kKeysAt = kQueryStages * kQueryBytes;
constexpr int kPiecesAt = kKeysAt + kKeyStages * 2 * kKeyBytes;
constexpr int kBarriersAt = kPiecesAt + kConsumerWarps * kPieceBytes;

struct QueryBlock {
  int batch, head, query;

  DARTER_DEVICE QueryBlock(const AttentionArguments& arguments, int job) {
    if (arguments.backwards) job = arguments.jobs - 1 - job;
    const int all_heads = arguments.head_jobs.divide(job);
    query = (job - all_heads * arguments.head_jobs.value()) * kJobQueries;
    batch = arguments.heads.divide(all_heads);
    head = all_heads - batch * arguments.heads.value();
  }
};

DARTER_DEVICE void produce(const AttentionArguments& arguments, uint32_t shared, Ring queries, Ring keys) {
  for (int index = blockIdx.x; index < arguments.jobs; index += gridDim.x, queries.advance()) {
    const QueryBlock job(arguments, index);
    queries.wait_until_empty();
    const int rows = min(kJobQueries, round_up(arguments.queries - job.query, kBoxTokens));
    ptx::expect_bytes(queries.full(), rows * kRowBytes);
    for (int row = 0; row < rows; row += kBoxTokens) {
      ptx::load_box(shared + queries.stage * kQueryBytes + row * kRowBytes, arguments.q, 0, job.query + row,
                    job.head, job.batch, queries.full());
    }
    for (int key = 0; key < arguments.keys; key += kStageKeys, keys.advance()) {
      const uint32_t stage = shared + kKeysAt + keys.stage * 2 * kKeyBytes;
      keys.wait_until_empty();
      ptx::expect_bytes(keys.full(), 2 * kKeyBytes);
      ptx::load_box(stage, arguments.k, 0, key, job.head, job.batch, keys.full());
      ptx::load_box(stage + kKeyBytes, arguments.v, 0, key, job.head, job.batch, keys.full());
    }
  }
}

template <class Combine>
DARTER_DEVICE float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}

// The two rows of results in which a lane has a share. Element i of a product lies in row i / 2 % 2.
template <DType kType>
class Rows {
 public:
  // Takes in the first `count` keys of a stage. `factor` turns a score into units of log 2.
  template <int kKeys>
  DARTER_DEVICE void attend(uint32_t queries, uint32_t stage, int count, float factor) {
    float scores[kKeys / 2] = {};
    wgmma::pin(scores);
    multiply_step<kType>(scores, queries, stage);
    wgmma::wait<0>();
    wgmma::pin(scores);
    if (count < kKeys) {
      const int left = count - ptx::lane_index() % 4 * 2;
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i)
        scores[i] = ptx::select(i / 4 * 8 + i % 2 < left, scores[i], -INFINITY);
    }
    soften(scores, factor);

    uint32_t weights[kKeys / 4];
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      weights[i] = ptx::opaque(pack_pair<kType>(scores[2 * i], scores[2 * i + 1]));
    }
    const uint64_t values = wgmma::swizzled(stage + kKeyBytes);
    wgmma::pin(sums_);
    wgmma::begin();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      wgmma::multiply<kType, true>(sums_, weights + key / 4, wgmma::advanced(values, key * kRowBytes));
    }
    wgmma::commit();
    wgmma::wait<0>();
    wgmma::pin(sums_);
  }

  DARTER_DEVICE void write(uint32_t piece) const {
    uint32_t pairs[16];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float share = reciprocal_fast(across_row(totals_[row], [](float a, float b) { return a + b; }));
#pragma unroll
      for (int i = row; i < 16; i += 2)
        pairs[i] = pack_pair<kType>(sums_[2 * i] * share, sums_[2 * i + 1] * share);
    }
    write_piece(piece, pairs);
  }

 private:
  // Turns scores into weights relative to each row's peak so far, and scales the earlier sums to match.
  template <int kCount>
  DARTER_DEVICE void soften(float (&scores)[kCount], float factor) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float highest = -INFINITY;
#pragma unroll
      for (int i = 2 * row; i < kCount; i += 4) highest = fmaxf(highest, fmaxf(scores[i], scores[i + 1]));
      const float peak =
          fmaxf(peaks_[row], factor * across_row(highest, [](float a, float b) { return fmaxf(a, b); }));
      // Infinity must not be taken from itself.
      const float shift = peak == -INFINITY ? 0 : peak;
      const float decay = exp2_fast(peaks_[row] - shift);
      peaks_[row] = peak;
      totals_[row] *= decay;
#pragma unroll
      for (int j = 0; j < 16; ++j) sums_[j / 2 * 4 + 2 * row + j % 2] *= decay;
#pragma unroll
      for (int j = 0; j < kCount / 2; ++j) {
        float& score = scores[j / 2 * 4 + 2 * row + j % 2];
        totals_[row] += score = exp2_fast(fmaf(score, factor, -shift));
      }
    }
  }

  float peaks_[2] = {-INFINITY, -INFINITY};
  float totals_[2] = {};  // Of this lane's columns alone, until the end.
  float sums_[kDeepestHead / 2] = {};
};

template <DType kType>
DARTER_DEVICE void consume(const AttentionArguments& arguments, uint32_t shared, Ring queries, Ring keys,
                           int warp) {
  const auto release = [](Ring& ring) {
    __syncwarp();
    if (ptx::lane_index() == 0) ptx::arrive(ring.empty());
    ring.advance();
  };
  const int first_row = warp / 4 * kBoxTokens;
  const uint32_t piece = shared + kPiecesAt + warp * kPieceBytes;
  const float factor = arguments.scale * kLog2E;
  for (int index = blockIdx.x; index < arguments.jobs; index += gridDim.x) {
    const QueryBlock job(arguments, index);
    const bool has_queries = job.query + first_row < arguments.queries;
    const uint32_t own_queries = shared + queries.stage * kQueryBytes + first_row * kRowBytes;
    Rows<kType> rows;
    queries.wait_until_full();
#pragma unroll 1
    for (int left = arguments.keys; left > 0; left -= kStageKeys) {
      const uint32_t stage = shared + kKeysAt + keys.stage * 2 * kKeyBytes;
      keys.wait_until_full();
      // A class token leaves many models just past a whole stage.
      if (has_queries && left <= 16) {
        rows.template attend<16>(own_queries, stage, left, factor);
      } else if (has_queries) {
        rows.template attend<kStageKeys>(own_queries, stage, left, factor);
      }
      release(keys);
    }
    release(queries);

    const int query = job.query + warp * kPieceRows;
    if (query >= arguments.queries) continue;
    ptx::wait_for_store_reads();
    __syncwarp();
    rows.write(piece);
    ptx::publish_shared();
    __syncwarp();
    if (ptx::elect()) ptx::store_box(arguments.y, 0, query, job.head, job.batch, piece);
  }
  ptx::wait_for_store_reads();
}

template <DType kType>
__global__ void __launch_bounds__(kBlockThreads, 1)
    attention(const __grid_constant__ AttentionArguments arguments) {
  extern __shared__ __align__(1024) std::byte memory[];
  const uint32_t shared = ptx::shared_address(memory);
  const Ring queries{shared + kBarriersAt, kQueryStages};
  const Ring keys{queries.barriers + Ring::kBarrierBytes, kKeyStages};
  const int warp = ptx::warp_index();
  if (warp == 0) {
    queries.init(kConsumerWarps);
    keys.init(kConsumerWarps);
    ptx::publish_barriers();
  }
  __syncthreads();
  release_dependents();
  wait_for_inputs();

  if (warp < 4) {
    ptx::give_up_registers<24>();
    if (warp == 0 && ptx::elect()) produce(arguments, shared, queries, keys);
  } else {
    ptx::claim_registers<112>();
    consume<kType>(arguments, shared, queries, keys, warp - 4);
  }
}

}  // namespace

void launch_attention(DType dtype, const AttentionArguments& arguments, int blocks, cudaStream_t stream) {
  launch(dtype == DType::f16 ? attention<DType::f16> : attention<DType::bf16>,
         {dim3(blocks), dim3(kBlockThreads), kBarriersAt + 2 * Ring::kBarrierBytes}, stream, arguments);
}

}  // namespace darter::cuda
