// Convolution in 8 bits, as a persistent implicit GEMM. A step is 128 channels of one tap.
//
// Where the residual and the result are both u8, a warp's tiles take the two halves of its pieces in turn.
// The next tile's residual is then on its way during this one's epilogue.
#include "cuda/hopper/integer/epilogue.cuh"
#include "cuda/hopper/persistent.cuh"

namespace darter::cuda {
namespace {

// D[64, N] += A[64, 32] B[N, 32]^T, of u8 and i8. See wgmma.cuh.
#define DARTER_I4(i) "+r"(d[i]), "+r"(d[(i) + 1]), "+r"(d[(i) + 2]), "+r"(d[(i) + 3])
#define DARTER_I16(i) DARTER_I4(i), DARTER_I4((i) + 4), DARTER_I4((i) + 8), DARTER_I4((i) + 12)
#define DARTER_I32(i) DARTER_I16(i), DARTER_I16((i) + 16)
#define DARTER_I64(i) DARTER_I32(i), DARTER_I32((i) + 32)
#define DARTER_I128(i) DARTER_I64(i), DARTER_I64((i) + 64)
#define DARTER_DEFINE_BYTES(n, count, operands)                                                              \
  DARTER_DEVICE void multiply_bytes(int(&d)[count], uint64_t a, uint64_t b) {                                \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.s32.u8.s8 {" DARTER_NAMES##count "}, " operands \
                                                                                              ", 1;"         \
                 : DARTER_I##count(0)                                                                        \
                 : "l"(a), "l"(b));                                                                          \
  }
DARTER_DEFINE_BYTES(64, 32, "%32, %33")
DARTER_DEFINE_BYTES(128, 64, "%64, %65")
DARTER_DEFINE_BYTES(256, 128, "%128, %129")

template <int kProducts, int kCount>
DARTER_DEVICE void start(const IntegerTerm& term, int pitch, int (&sums)[kProducts][kCount], int first_pixel,
                         int filter) {
#pragma unroll
  for (int i = 0; i < kProducts * kCount; ++i) sums[i / kCount][i % kCount] = 0;
  if (term.starts == nullptr) return;
#pragma unroll
  for (int row = 0; row < 2 * kProducts; ++row) {
    int pixel = first_pixel + row / 2 * 64 + row % 2 * 8 + ptx::lane_index() / 4;
    const int across = term.columns.kind_of(term.width.peel(pixel));
    const int kind = term.rows.kind_of(term.height.peel(pixel)) * term.column_kinds + across;
    const int* starts = term.starts + kind * pitch + filter + ptx::lane_index() % 4 * kLaneFilters;
#pragma unroll
    for (int j = 0; j < kCount / 8; ++j) {
      const int4 four = __ldg(reinterpret_cast<const int4*>(starts + j / 4 * kPieceColumns + j % 4 * 4));
      int* to = &sums[row / 2][8 * j + row % 2 * 2];
      to[0] = four.x, to[1] = four.y, to[4] = four.z, to[5] = four.w;
    }
  }
}

template <int kDepth, int kProducts, int kCount>
DARTER_DEVICE void queue_step(int (&sums)[kProducts][kCount], uint32_t pixels, uint32_t weights) {
  const uint64_t a = wgmma::swizzled(pixels), b = wgmma::swizzled(weights);
  wgmma::begin();
#pragma unroll
  for (int k = 0; k < kDepth; k += 32) {
#pragma unroll
    for (int i = 0; i < kProducts; ++i)
      multiply_bytes(sums[i], wgmma::advanced(a, i * 64 * kRowBytes + k), wgmma::advanced(b, k));
  }
}

template <int kProducts, int kCount>
DARTER_DEVICE void finish(const IntegerTerm& term, const Epilogue& epilogue,
                          const int (&sums)[kProducts][kCount], uint32_t pieces, int filter) {
  constexpr int kAcross = kCount / IntegerPiece::kValues;
  auto* const places = static_cast<std::byte*>(__cvta_shared_to_generic(pieces));
  with_recipe(
      term.form, epilogue, [&](const IntegerRecipe& recipe) __attribute__((always_inline)) {
#pragma unroll
        for (int across = 0; across < kAcross; ++across) {
          const IntegerPiece piece(term, epilogue, filter + across * kPieceColumns);
#pragma unroll
          for (int i = 0; i < kProducts; ++i)
            piece.finish(recipe, &sums[i][IntegerPiece::kValues * across],
                         places + (i * kAcross + across) * kPieceBytes);
        }
      });
}

// Calls copy(piece, column, row) for each of a warp's pieces. A tensor map of u8 counts pairs of columns.
template <class Tile, class Copy>
DARTER_DEVICE void for_each_piece(DType dtype, uint32_t pieces, int pixel, int filter, Copy copy) {
#pragma unroll
  for (int i = 0; i < Tile::kPieces; ++i) {
    const int column = filter + i % Tile::kAcross * kPieceColumns;
    copy(pieces + i * kPieceBytes, dtype == DType::u8 ? column / 2 : column, pixel + i / Tile::kAcross * 64);
  }
}

template <int kDepth, class Tile>
DARTER_DEVICE void consume(const IntegerArguments& arguments, Consumer<Tile> consumer) {
  const GemmArguments& gemm = arguments.gemm;
  const Epilogue& epilogue = gemm.epilogue;
  const bool loads_residual = epilogue.has_residual() && arguments.term_count == 1;
  const bool alternates =
      loads_residual && epilogue.residual.dtype == DType::u8 && epilogue.y.dtype == DType::u8;
  const auto pieces_at = [&](int parity) {
    return consumer.pieces() + (alternates ? parity * kPieceBytes / 2 : 0);
  };
  const auto ask_for_residual = [&](int job, int parity) {
    if (job >= gemm.jobs || !ptx::elect()) return;
    const Tile tile(gemm, job);
    const DType dtype = epilogue.residual.dtype;
    ptx::wait_for_store_reads();
    ptx::expect_bytes(consumer.residual_barrier(), Tile::kWarpBytes / (dtype == DType::u8 ? 2 : 1));
    for_each_piece<Tile>(dtype, pieces_at(parity), consumer.pixel(tile), tile.filter,
                         [&](uint32_t piece, int column, int row) {
                           ptx::load_tile(piece, gemm.residual_map, column, row, consumer.residual_barrier());
                         });
  };

#pragma unroll 1
  for (int job = consumer.first(), parity = 0; job < gemm.jobs; job = consumer.after(job), parity ^= 1) {
    const Tile tile(gemm, job);
    const int pixel = consumer.pixel(tile);
    if (alternates ? job == consumer.first() : loads_residual) ask_for_residual(job, parity);
#pragma unroll 1
    for (int index = 0; index < arguments.term_count; ++index) {
      const IntegerTerm& term = arguments.terms[index];
      if (const int line = 32 * ptx::lane_index(); line < 2 * Tile::kColumns)
        ptx::prefetch_to_l1(term.factors + 2 * tile.filter + line);
      int sums[Tile::kProducts][Tile::kColumns / 2];
      start(term, arguments.starts_pitch, sums, pixel, tile.filter);
      if (index == 0) consumer.start_tile(job);
      consumer.multiply(job, gemm.sources[index].steps, index + 1 == arguments.term_count, sums,
                        [&](int /*step*/, uint32_t pixels, uint32_t weights) {
                          queue_step<kDepth>(sums, pixels, weights);
                        });
      if (loads_residual) {
        ptx::wait(consumer.residual_barrier(), parity);
      } else {
        ptx::wait_for_store_reads();
      }
      __syncwarp();
      if (alternates) ask_for_residual(consumer.after(job), parity ^ 1);
      finish(term, epilogue, sums, pieces_at(parity), tile.filter);
    }
    ptx::publish_shared();
    __syncwarp();
    if (ptx::elect()) {
      for_each_piece<Tile>(
          epilogue.y.dtype, pieces_at(parity), pixel, tile.filter,
          [&](uint32_t piece, int column, int row) { ptx::store_tile(gemm.output_map, column, row, piece); });
    }
    __syncwarp();
  }
  ptx::wait_for_store_reads();
}

template <int kVariant, int kDepth>
__global__ void __launch_bounds__(kPersistentBlock, 1)
    integer_gemm(const __grid_constant__ IntegerArguments arguments) {
  run_persistent<PersistentTile<kVariant>, 240>(arguments.gemm,
                                                [&](auto consumer) { consume<kDepth>(arguments, consumer); });
}

}  // namespace

void launch_integer_gemm(int variant, bool half_steps, const IntegerArguments& arguments, int blocks,
                         cudaStream_t stream) {
  dispatch_variant<std::size(kGemmVariants)>(variant, DType::f16, [&]<DType /*kType*/, int kVariant>() {
    constexpr GemmVariant kShape = kGemmVariants[kVariant];
    if constexpr (has_integer_kernel(kShape)) {
      constexpr int kLeastDepth = kShape.columns == kWidestTile ? kRowBytes : kRowBytes / 2;
      launch(half_steps ? integer_gemm<kVariant, kLeastDepth> : integer_gemm<kVariant, kRowBytes>,
             persistent_launch(kShape, arguments.gemm, blocks), stream, arguments);
    }
  });
}

}  // namespace darter::cuda
