// What the persistent implicit GEMMs, in 16 and in 8 bits, have in common: all but their epilogues.
//
// Shared memory: a ring of stages, each one step of A and of the weights; the pieces of each consumer warp,
// which take the residual in and the results out; the barriers.
// Warps: in warpgroup 0, one thread asks for A and another for the weights, since one would take longer for
// both than a step's products do. Warpgroups 1 and 2 consume: they multiply, then finish and
// store. Barriers: see Ring. Each consumer warp has its own for its residual, so the epilogue needs none
// between warps. The two blocks of a cluster take neighbouring rows of tiles and each load half of the
// weights for both, so a stage is empty only when both have read it.
#pragma once

#include "cuda/hopper/gemm_parts.cuh"
#include "cuda/hopper/piece.cuh"

namespace darter::cuda {

constexpr int kPersistentBlock = 384;
constexpr int kConsumerWarps = 8;

template <int kVariant>
struct PersistentTile {
  static constexpr GemmVariant kShape = kGemmVariants[kVariant];
  static constexpr bool kPingPong = kShape.kind == GemmVariant::Kind::ping_pong;
  static constexpr int kRows = kShape.rows, kColumns = kShape.columns;
  static constexpr int kStageBytes = kShape.stage_bytes();
  // A consumer's share, in products of 64 rows, and in pieces across.
  static constexpr int kProducts = kRows / (kPingPong ? 64 : 128);
  static constexpr int kAcross = kColumns / kPieceColumns;
  static constexpr int kPieces = kProducts * kAcross;
  static constexpr int kWarpBytes = kPieces * kPieceBytes;

  DARTER_DEVICE static bool reuses_pieces(const GemmArguments& arguments) {
    return kColumns == kWidestTile && arguments.reuses_pieces;
  }
  DARTER_DEVICE static int warp_bytes(const GemmArguments& arguments) {
    return reuses_pieces(arguments) ? kWarpBytes / 2 : kWarpBytes;
  }

  int pixel, filter;

  DARTER_DEVICE PersistentTile(const GemmArguments& arguments, int job) {
    if (arguments.backwards) job = arguments.jobs - 1 - job;
    const int band = arguments.band_jobs.divide(job);
    const int within = job - band * arguments.band_jobs.value();
    const int row = arguments.band_columns.divide(within);
    const int rank = static_cast<int>(blockIdx.x) & (arguments.cluster - 1);
    pixel = (row * arguments.cluster + rank) * kRows;
    filter = (within + (band - row) * arguments.band_columns.value()) * kColumns;
  }
};

DARTER_DEVICE int first_job(const GemmArguments& arguments) { return blockIdx.x >> (arguments.cluster - 1); }
DARTER_DEVICE int job_stride(const GemmArguments& arguments) { return gridDim.x >> (arguments.cluster - 1); }

template <class Tile>
DARTER_DEVICE void produce_pixels(const GemmArguments& arguments, uint32_t stages, Ring ring) {
  for (int job = first_job(arguments); job < arguments.jobs; job += job_stride(arguments)) {
    const Tile tile(arguments, job);
    PixelFeed feed(arguments, tile.pixel, tile.filter);
#pragma unroll 1
    for (int left = arguments.steps; left > 0; --left, ring.advance()) {
      ring.wait_until_empty();
      feed.load_next(stages + ring.stage * Tile::kStageBytes, ring.full());
    }
  }
}

// It also says how many bytes a stage will get. Pixels that land before that cannot end the phase.
template <class Tile>
DARTER_DEVICE void produce_weights(const GemmArguments& arguments, uint32_t stages, Ring ring) {
  constexpr int kPixelBytes = Tile::kRows * kRowBytes;
  constexpr int kWeightBytes = Tile::kColumns * kRowBytes;
  bool loads_weights = true;
  for (int job = first_job(arguments); job < arguments.jobs; job += job_stride(arguments)) {
    const std::byte* weights = arguments.weights + Tile(arguments, job).filter * kRowBytes;
#pragma unroll 1
    for (int left = arguments.steps; left > 0; --left, weights += arguments.step_bytes) {
      const uint32_t to = stages + ring.stage * Tile::kStageBytes + kPixelBytes;
      ring.wait_until_empty();
      ptx::expect_bytes(ring.full(), loads_weights ? Tile::kStageBytes : kPixelBytes);
      if (arguments.cluster > 1) {
        const int half = static_cast<int>(blockIdx.x % 2) * (kWeightBytes / 2);
        ptx::load_bytes_for_pair(to + half, weights + half, kWeightBytes / 2, ring.full());
      } else if (loads_weights) {
        ptx::load_bytes(to, weights, kWeightBytes, ring.full());
      }
      ring.advance();
      if (arguments.keeps_weights && ring.stage == 0) loads_weights = false;
    }
  }
  // The other block's consumers arrive on this block's barriers, which must still exist then.
  for (int i = 0; arguments.cluster > 1 && i < ring.stages; ++i, ring.advance()) ring.wait_until_empty();
}

// One consumer warp's walk over its tiles.
template <class Tile>
class Consumer {
 public:
  DARTER_DEVICE Consumer(const GemmArguments& arguments, uint32_t stages, Ring ring, int warp)
      : arguments_(arguments), stages_(stages), ring_(ring), hop_(ring.hop(arguments.steps)), warp_(warp) {
    if (Tile::kPingPong && group() == 1) ring_.skip(hop_);
  }

  DARTER_DEVICE int first() const {
    return first_job(arguments_) + (Tile::kPingPong ? group() * job_stride(arguments_) : 0);
  }
  DARTER_DEVICE int after(int job) const { return job + (Tile::kPingPong ? 2 : 1) * job_stride(arguments_); }
  // The first of the warp's rows in the tile. Those of each further product lie 64 on.
  DARTER_DEVICE int pixel(const Tile& tile) const {
    return tile.pixel + first_row() + warp_ % 4 * kPieceRows;
  }
  DARTER_DEVICE uint32_t pieces() const {
    return stages_ + ring_.stages * Tile::kStageBytes + warp_ * Tile::warp_bytes(arguments_);
  }
  DARTER_DEVICE uint32_t residual_barrier() const { return ring_.barriers + Ring::kBarrierBytes + 8 * warp_; }

  // A parity cannot tell laps apart, so a ping-pong consumer waits for its turn at the ring.
  DARTER_DEVICE void start_tile(int job) const {
    if (Tile::kPingPong && job != first_job(arguments_)) ptx::sync_threads(1 + group(), 256);
  }

  // Calls queue(step, a, b) with the addresses of the warpgroup's operands in so many stages, and waits for
  // the products that it queues into `sums`.
  template <class Sums, class Queue>
  DARTER_DEVICE void multiply(int job, int steps, bool ends_tile, Sums& sums, Queue queue) {
    // A lone warp issues slowly. With a few more branches here, a step would take longer than its products.
    // Lane i tells block i of the cluster that a stage is empty.
    const int lane = ptx::opaque(ptx::lane_index());
    const uint32_t to_own_block = ptx::in_block(stages_, lane & (arguments_.cluster - 1)) - stages_;
    const bool is_releaser = lane < arguments_.cluster;
    uint32_t previous = 0;
    bool releases = false;
#pragma unroll
    for (auto& product : sums) wgmma::pin(product);
    // With a path around the loop, ptxas may wait for each product before it starts the next.
    __builtin_assume(steps > 0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const uint32_t stage = stages_ + ring_.stage * Tile::kStageBytes, empty = ring_.empty();
      ring_.wait_until_full();
      queue(step, stage + first_row() * kRowBytes, stage + Tile::kRows * kRowBytes);
      wgmma::commit();
      ring_.advance();
      wgmma::wait<1>();
      ptx::arrive_if(previous, releases);
      previous = empty + to_own_block;
      releases = is_releaser;
    }
    if (Tile::kPingPong && ends_tile && job + job_stride(arguments_) < arguments_.jobs)
      ptx::signal_threads(2 - group(), 256);
    wgmma::wait<0>();
#pragma unroll
    for (auto& product : sums) wgmma::pin(product);
    ptx::arrive_if(previous, releases);
    if (Tile::kPingPong && ends_tile) ring_.skip(hop_);
  }

 private:
  DARTER_DEVICE int group() const { return warp_ / 4; }
  DARTER_DEVICE int first_row() const { return Tile::kPingPong ? 0 : group() * 64 * Tile::kProducts; }

  const GemmArguments& arguments_;
  uint32_t stages_;
  Ring ring_;
  Ring::Hop hop_;
  int warp_;
};

// The body of a kernel. Each consumer warp calls consume(Consumer<Tile>).
template <class Tile, int kConsumerRegisters = 232, class Consume>
DARTER_DEVICE void run_persistent(const GemmArguments& arguments, Consume consume) {
  extern __shared__ __align__(1024) std::byte shared[];
  const uint32_t stages = ptx::uniform(ptx::shared_address(shared));
  const Ring ring{
      stages + arguments.stages * Tile::kStageBytes + kConsumerWarps * Tile::warp_bytes(arguments),
      arguments.stages};
  const int warp = ptx::warp_index();
  const int lane = ptx::lane_index();

  if (warp == 0) {
    ring.init((Tile::kPingPong ? 4 : 8) * arguments.cluster);
    if (lane < kConsumerWarps) ptx::init_barrier(ring.barriers + Ring::kBarrierBytes + 8 * lane, 1);
    ptx::publish_barriers();
  } else if (warp == 1 && lane == 0) {
    ptx::prefetch_map(arguments.sources[0].map);
    if (!arguments.epilogue.is_wide()) ptx::prefetch_map(arguments.output_map);
  } else if (warp == 2 && arguments.stages + lane < arguments.steps &&
             blockIdx.x < 2 * arguments.band_columns.value()) {
    // The weights beyond the ring's come from memory while the kernel before this one finishes.
    const Tile tile(arguments, first_job(arguments));
    ptx::prefetch_to_l2(
        arguments.weights + int64_t{arguments.stages + lane} * arguments.step_bytes + tile.filter * kRowBytes,
        Tile::kColumns * kRowBytes);
  }
  __syncwarp();
  arguments.cluster > 1 ? ptx::sync_cluster() : __syncthreads();
  release_dependents();

  if (warp < 4) {
    ptx::give_up_registers<504 - 2 * kConsumerRegisters>();
    if (warp == 0) {
      wait_for_inputs();
      if (ptx::elect()) produce_pixels<Tile>(arguments, stages, ring);
    } else if (warp == 1 && ptx::elect()) {
      produce_weights<Tile>(arguments, stages, ring);
    }
  } else {
    ptx::claim_registers<kConsumerRegisters>();
    const Consumer<Tile> consumer(arguments, stages, ring, warp - 4);
    wait_for_inputs();
    consume(consumer);
  }
}

inline LaunchShape persistent_launch(const GemmVariant& shape, const GemmArguments& arguments, int blocks) {
  const size_t shared_bytes =
      arguments.stages * shape.stage_bytes() + shape.fixed_bytes(arguments.cluster, arguments.reuses_pieces);
  return {dim3(blocks), dim3(kPersistentBlock), shared_bytes, arguments.cluster};
}

}  // namespace darter::cuda
