// Convolution in 16 bits as a persistent implicit GEMM, for problems that fill the GPU.
#include "cuda/hopper/persistent.cuh"
#include "cuda/hopper/roles/moments.cuh"
#include "cuda/hopper/roles/scaled_rows.cuh"

namespace darter::cuda {
namespace {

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
      ptx::commit_stores();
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

template <DType kType, GemmRole kRole, class Tile>
DARTER_DEVICE void consume(const GemmArguments& arguments, Consumer<Tile> consumer) {
  const uint32_t pieces = consumer.pieces(), residual_barrier = consumer.residual_barrier();
  const bool loads_residual = arguments.epilogue.has_residual() && arguments.upsample_shift == 0;
  for (int job = consumer.first(), parity = 0; job < arguments.jobs; job = consumer.after(job), parity ^= 1) {
    const Tile tile(arguments, job);
    const int pixel = consumer.pixel(tile);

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

    consumer.start_tile(job);
    consumer.multiply(job, arguments.steps, true, sums, [&](int step, uint32_t pixels, uint32_t weights) {
      if constexpr (kRole == GemmRole::scales) {
#pragma unroll
        for (int i = 0; i < Tile::kProducts; ++i)
          scaled[i].apply(arguments.prologue, pixels + (64 * i + pixel - tile.pixel) * kRowBytes, step);
        ptx::publish_shared();
        __syncwarp();
      }
      const uint64_t a = wgmma::swizzled(pixels), b = wgmma::swizzled(weights);
      wgmma::begin();
#pragma unroll
      for (int k = 0; k < kRowBytes; k += 32) {
#pragma unroll
        for (int i = 0; i < Tile::kProducts; ++i) {
          wgmma::multiply<kType>(sums[i], wgmma::advanced(a, i * 64 * kRowBytes + k), wgmma::advanced(b, k));
        }
      }
    });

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
__global__ void __launch_bounds__(kPersistentBlock, 1)
    persistent_gemm(const __grid_constant__ GemmArguments arguments) {
  run_persistent<PersistentTile<kVariant>>(
      arguments, [&](auto consumer)
                     __attribute__((always_inline)) { consume<kType, kRole>(arguments, consumer); });
}

}  // namespace

void launch_persistent_gemm(int variant, DType dtype, const GemmArguments& arguments, int blocks,
                            cudaStream_t stream) {
  dispatch_gemm(variant, dtype, arguments.role, [&]<DType kType, int kVariant, GemmRole kRole>() {
    constexpr GemmVariant kShape = kGemmVariants[kVariant];
    if constexpr (kShape.kind != GemmVariant::Kind::split && kShape.plays(kRole))
      launch(persistent_gemm<kType, kVariant, kRole>, persistent_launch(kShape, arguments, blocks), stream,
             arguments);
  });
}

}  // namespace darter::cuda
