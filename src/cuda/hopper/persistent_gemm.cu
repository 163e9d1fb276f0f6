// Convolution as a persistent implicit GEMM, for problems that fill the GPU.
//
// Shared memory: a ring of stages, each one step of A and of the weights; the pieces of each consumer warp,
// which take the residual in and the results out; the barriers.
// Warps: one thread of warpgroup 0 produces. Warpgroups 1 and 2 consume: they multiply, then finish and
// store. Barriers: see Ring. Each consumer warp has its own for its residual, so the epilogue needs none
// between warps. The two blocks of a cluster take neighbouring rows of tiles and each load half of the
// weights for both, so a stage is empty only when both have read it.
#include "cuda/hopper/piece.cuh"
#include "cuda/hopper/roles/moments.cuh"
#include "cuda/hopper/roles/scaled_rows.cuh"

namespace darter::cuda {
namespace {

constexpr int kBlock = 384;
constexpr int kConsumerWarps = 8;

template <int kVariant>
struct Tile {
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

  DARTER_DEVICE Tile(const GemmArguments& arguments, int job) {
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
DARTER_DEVICE void produce(const GemmArguments& arguments, uint32_t stages, Ring ring) {
  constexpr int kPixelBytes = Tile::kRows * kRowBytes;
  constexpr int kWeightBytes = Tile::kColumns * kRowBytes;
  bool loads_weights = true;
  for (int job = first_job(arguments); job < arguments.jobs; job += job_stride(arguments)) {
    const Tile tile(arguments, job);
    PixelFeed feed(arguments, tile.pixel, tile.filter);
    const std::byte* weights = arguments.weights + tile.filter * kRowBytes;
    for (int step = 0; step < arguments.steps; ++step, weights += arguments.step_bytes) {
      const uint32_t stage = stages + ring.stage * Tile::kStageBytes;
      ring.wait_until_empty();
      ptx::expect_bytes(ring.full(), loads_weights ? Tile::kStageBytes : kPixelBytes);
      feed.load_next(stage, ring.full());
      if (arguments.cluster > 1) {
        const int half = static_cast<int>(blockIdx.x % 2) * (kWeightBytes / 2);
        ptx::load_bytes_for_pair(stage + kPixelBytes + half, weights + half, kWeightBytes / 2, ring.full());
      } else if (loads_weights) {
        ptx::load_bytes(stage + kPixelBytes, weights, kWeightBytes, ring.full());
      }
      ring.advance();
      if (arguments.keeps_weights && ring.stage == 0) loads_weights = false;
    }
  }
  // The other block's consumers arrive on this block's barriers, which must still exist then.
  for (int i = 0; arguments.cluster > 1 && i < ring.stages; ++i, ring.advance()) ring.wait_until_empty();
}

// Finishes a warp's sums in its pieces, which hold the residual if there is one, and stores them.
template <DType kType, class Tile, GemmRole kRole>
DARTER_DEVICE void finish_tile(const GemmArguments& arguments,
                               const float (&sums)[Tile::kProducts][Tile::kColumns / 2], uint32_t pieces,
                               int pixel, int filter) {
  constexpr int kHalf = Tile::kPieces / 2;
  const bool in_halves = Tile::reuses_pieces(arguments);
  const auto for_each_piece = [&](auto function) {
#pragma unroll
    for (int i = 0; i < Tile::kPieces; ++i) {
      const int column = filter + i % Tile::kAcross * kPieceColumns;
      if (i % Tile::kAcross > 0 && column >= arguments.filters) continue;
      float values[32];
      take_piece(values, sums[i / Tile::kAcross], i % Tile::kAcross);
      const int place = i >= kHalf && in_halves ? i - kHalf : i;
      function(i, values, pieces + place * kPieceBytes, pixel + i / Tile::kAcross * 64, column);
    }
  };
  if (kRole == GemmRole::plain && arguments.epilogue.is_wide()) {
    for_each_piece([&](int /*i*/, float(&values)[32], uint32_t piece, int row, int column) {
      uint32_t pairs[16];
      if (arguments.epilogue.has_residual()) read_piece(pairs, piece);
      finish_wide<kType>(arguments.epilogue, values, pairs);
      store_wide(arguments, values, row, column);
    });
    return;
  }
  int stored = 0;
  const auto store_until = [&](int end) {
    ptx::publish_shared();
    __syncwarp();
    if (ptx::elect()) {
      for_each_piece([&](int i, float(&)[32], uint32_t piece, int row, int column) {
        if (i >= stored && i < end) ptx::store_tile(arguments.output_map, column, row, piece);
      });
    }
    stored = end;
  };
  with_kind_of<kRole>(arguments.epilogue, [&]<Epilogue::Kind kKind>() {
    for_each_piece([&](int i, float(&values)[32], uint32_t piece, int row, int column) {
      uint32_t pairs[16];
      if (i == kHalf && in_halves) store_until(kHalf);
      if (has_residual<kKind>(arguments.epilogue)) read_piece(pairs, piece);
      finish_pairs<kType, kKind>(arguments.epilogue, values, pairs);
      if constexpr (kRole == GemmRole::leaves_moments)
        leave_moments(arguments, values, row, column / kPieceColumns);
      if (i == kHalf && in_halves) {
        ptx::wait_for_store_reads();
        __syncwarp();
      }
      write_piece(piece, pairs);
    });
  });
  store_until(Tile::kPieces);
}

template <DType kType, class Tile, GemmRole kRole>
DARTER_DEVICE void consume(const GemmArguments& arguments, uint32_t stages, Ring ring, int warp) {
  const int consumer = warp / 4;
  const uint32_t pieces = stages + ring.stages * Tile::kStageBytes + warp * Tile::warp_bytes(arguments);
  const uint32_t residual_barrier = ring.barriers + Ring::kBarrierBytes + 8 * warp;
  const bool loads_residual = arguments.epilogue.has_residual() && arguments.upsample_shift == 0;
  const int first_row = Tile::kPingPong ? 0 : consumer * 64 * Tile::kProducts;
  const int stride = job_stride(arguments);
  const auto release = [&](uint32_t empty) {
    if (arguments.cluster == 1) {
      if (ptx::lane_index() == 0) ptx::arrive(empty);
    } else if (ptx::lane_index() < 2) {
      ptx::arrive_in_block(empty, ptx::lane_index());
    }
  };

  const Ring::Hop hop = ring.hop(arguments.steps);
  int job = first_job(arguments);
  if (Tile::kPingPong && consumer == 1) {
    job += stride;
    ring.skip(hop);
  }
  for (int parity = 0; job < arguments.jobs; job += Tile::kPingPong ? 2 * stride : stride, parity ^= 1) {
    const Tile tile(arguments, job);
    const int pixel = tile.pixel + first_row + warp % 4 * kPieceRows;

    // ---- Ask for the residual, which arrives while the products run.
    if (arguments.upsample_shift > 0) {
      ptx::wait_for_store_reads();
      __syncwarp();
#pragma unroll 1
      for (int i = 0; i < Tile::kPieces; ++i) {
        gather_residual(arguments, pieces + i * kPieceBytes, pixel + i / Tile::kAcross * 64,
                        tile.filter + i % Tile::kAcross * kPieceColumns);
      }
      __syncwarp();
    } else if (loads_residual && ptx::elect()) {
      ptx::wait_for_store_reads();
      ptx::expect_bytes(residual_barrier, Tile::kWarpBytes);
#pragma unroll
      for (int i = 0; i < Tile::kPieces; ++i) {
        ptx::load_tile(pieces + i * kPieceBytes, arguments.residual_map,
                       tile.filter + i % Tile::kAcross * kPieceColumns, pixel + i / Tile::kAcross * 64,
                       residual_barrier);
      }
    }
    float sums[Tile::kProducts][Tile::kColumns / 2];
    ScaledRows<kType> scaled[Tile::kProducts];
#pragma unroll
    for (int i = 0; i < Tile::kProducts; ++i) {
      start_sums<kRole>(arguments, sums[i], tile.filter);
      if constexpr (kRole == GemmRole::normalises) prefetch_moments(arguments, pixel + 64 * i);
      if constexpr (kRole == GemmRole::scales) scaled[i].start(arguments, pixel + 64 * i, 0);
    }

    // ---- Multiply. A parity cannot tell laps apart, so a ping-pong consumer waits for its turn at the ring.
    if (Tile::kPingPong && job != first_job(arguments)) ptx::sync_threads(1 + consumer, 256);
    uint32_t previous = 0;
#pragma unroll
    for (auto& product : sums) wgmma::pin(product);
#pragma unroll 1
    for (int step = 0; step < arguments.steps; ++step, ring.advance()) {
      const uint32_t stage = stages + ring.stage * Tile::kStageBytes;
      const uint64_t a = wgmma::swizzled(stage + first_row * kRowBytes);
      const uint64_t b = wgmma::swizzled(stage + Tile::kRows * kRowBytes);
      ring.wait_until_full();
      if constexpr (kRole == GemmRole::scales) {
#pragma unroll
        for (int i = 0; i < Tile::kProducts; ++i)
          scaled[i].apply(arguments.prologue, stage + (64 * i + warp % 4 * kPieceRows) * kRowBytes, step);
        ptx::publish_shared();
        __syncwarp();
      }
      wgmma::begin();
#pragma unroll
      for (int k = 0; k < kRowBytes; k += 32) {
#pragma unroll
        for (int i = 0; i < Tile::kProducts; ++i) {
          wgmma::multiply<kType>(sums[i], wgmma::advanced(a, i * 64 * kRowBytes + k), wgmma::advanced(b, k));
        }
      }
      wgmma::commit();
      wgmma::wait<1>();
      if (step > 0) release(previous);
      previous = ring.empty();
    }
    if (Tile::kPingPong && job + stride < arguments.jobs) ptx::signal_threads(2 - consumer, 256);
    wgmma::wait<0>();
#pragma unroll
    for (auto& product : sums) wgmma::pin(product);
    release(previous);
    if (Tile::kPingPong) ring.skip(hop);

    // ---- Finish and store.
    if constexpr (kRole == GemmRole::normalises) {
#pragma unroll
      for (int i = 0; i < Tile::kProducts; ++i) normalise(arguments, sums[i], pixel + 64 * i, tile.filter);
    }
    if (loads_residual) {
      ptx::wait(residual_barrier, parity);
    } else {
      ptx::wait_for_copies();
      ptx::wait_for_store_reads();
      __syncwarp();
    }
    finish_tile<kType, Tile, kRole>(arguments, sums, pieces, pixel, tile.filter);
    __syncwarp();
  }
  ptx::wait_for_store_reads();
}

template <DType kType, int kVariant, GemmRole kRole>
__global__ void __launch_bounds__(kBlock, 1)
    persistent_gemm(const __grid_constant__ GemmArguments arguments) {
  using Tile = Tile<kVariant>;
  extern __shared__ __align__(1024) std::byte shared[];
  const uint32_t stages = ptx::shared_address(shared);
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
  } else if (warp == 2 && lane < arguments.steps && blockIdx.x < 2 * arguments.band_columns.value()) {
    // The first weights come from memory while the kernel before this one finishes.
    const Tile tile(arguments, first_job(arguments));
    ptx::prefetch_to_l2(arguments.weights + int64_t{lane} * arguments.step_bytes + tile.filter * kRowBytes,
                        Tile::kColumns * kRowBytes);
  }
  __syncwarp();
  arguments.cluster > 1 ? ptx::sync_cluster() : __syncthreads();
  release_dependents();
  wait_for_inputs();

  if (warp < 4) {
    ptx::give_up_registers<40>();
    if (warp == 0 && ptx::elect()) produce<Tile>(arguments, stages, ring);
  } else {
    ptx::claim_registers<232>();
    consume<kType, Tile, kRole>(arguments, stages, ring, warp - 4);
  }
}

}  // namespace

void launch_persistent_gemm(int variant, DType dtype, const GemmArguments& arguments, int blocks,
                            cudaStream_t stream) {
  dispatch_gemm(variant, dtype, arguments.role, [&]<DType kType, int kVariant, GemmRole kRole>() {
    constexpr GemmVariant kShape = kGemmVariants[kVariant];
    if constexpr (kShape.kind != GemmVariant::Kind::split && kShape.plays(kRole)) {
      const size_t shared_bytes = arguments.stages * kShape.stage_bytes() +
                                  kShape.fixed_bytes(arguments.cluster, arguments.reuses_pieces);
      launch(persistent_gemm<kType, kVariant, kRole>,
             {dim3(blocks), dim3(kBlock), shared_bytes, arguments.cluster}, stream, arguments);
    }
  });
}

}  // namespace darter::cuda
