// Convolution in 8 bits, as a persistent implicit GEMM. A step is 128 channels of one tap. Sums of 8-bit
// floats stay in the tensor cores, which keep about 13 bits of them: far more than their operands have.
//
// Where the residual and the result are both u8, a warp's tiles take the two rooms of its pieces in turn.
// The next tile's residual is then on its way during this one's epilogue.
#include "cuda/hopper/integer/epilogue.cuh"
#include "cuda/hopper/integer/products.cuh"
#include "cuda/hopper/persistent.cuh"

namespace darter::cuda {
namespace {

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

template <int kDepth, bool kF8, int kProducts, int kCount>
DARTER_DEVICE void queue_step(int (&sums)[kProducts][kCount], uint32_t pixels, uint32_t weights) {
  const uint64_t a = wgmma::swizzled(pixels), b = wgmma::swizzled(weights);
  wgmma::begin();
#pragma unroll
  for (int k = 0; k < kDepth; k += 32) {
#pragma unroll
    for (int i = 0; i < kProducts; ++i)
      multiply_bytes<kF8>(sums[i], wgmma::advanced(a, i * 64 * kRowBytes + k), wgmma::advanced(b, k));
  }
}

// A warp's pieces. Each holds 16-bit floats of its own, or u8 in one of two rooms. Those are the two pieces
// of a pair, or the halves of a piece that has no neighbour.
template <class Tile>
struct Pieces {
  static constexpr int kShared = Tile::kAcross > 1 ? 2 : 1;  // The pieces whose u8 make one row.
  uint32_t first;
  int residual_room, result_room;

  DARTER_DEVICE uint32_t at(int piece, DType dtype, int room) const {
    if (dtype != DType::u8) return first + piece * kPieceBytes;
    return first + (piece - piece % kShared) * kPieceBytes + room * kShared * kPieceBytes / 2;
  }

  DARTER_DEVICE IntegerPlaces places(int piece) const {
    const auto pointer = [](uint32_t address) {
      return static_cast<std::byte*>(__cvta_shared_to_generic(address));
    };
    return {pointer(at(piece, DType::f16, 0)), pointer(at(piece, DType::u8, residual_room)),
            pointer(at(piece, DType::u8, result_room)), kShared * kPieceColumns, piece % kShared * 4};
  }

  // Calls copy(address, column, row) for each box. A tensor map of u8 counts pairs of columns.
  template <class Copy>
  DARTER_DEVICE void for_each_box(DType dtype, int room, int pixel, int filter, Copy copy) const {
#pragma unroll
    for (int i = 0; i < Tile::kPieces; ++i) {
      if (dtype == DType::u8 && i % kShared > 0) continue;
      const int column = filter + i % Tile::kAcross * kPieceColumns;
      copy(at(i, dtype, room), dtype == DType::u8 ? column / 2 : column, pixel + i / Tile::kAcross * 64);
    }
  }
};

template <bool kF8, class Tile>
DARTER_DEVICE void finish(const IntegerTerm& term, const Epilogue& epilogue,
                          const int (&sums)[Tile::kProducts][Tile::kColumns / 2], const Pieces<Tile>& pieces,
                          int filter) {
  with_recipe(
      term.form, epilogue, [&](IntegerRecipe recipe) __attribute__((always_inline)) {
        recipe.f8 = kF8;
#pragma unroll
        for (int across = 0; across < Tile::kAcross; ++across) {
          const IntegerPiece piece(term, epilogue, filter + across * kPieceColumns);
#pragma unroll
          for (int i = 0; i < Tile::kProducts; ++i)
            piece.finish(recipe, &sums[i][IntegerPiece::kValues * across],
                         pieces.places(i * Tile::kAcross + across));
        }
      });
}

template <int kDepth, bool kF8, class Tile>
DARTER_DEVICE void consume(const IntegerArguments& arguments, Consumer<Tile> consumer) {
  const GemmArguments& gemm = arguments.gemm;
  const Epilogue& epilogue = gemm.epilogue;
  const bool loads_residual = epilogue.has_residual() && arguments.term_count == 1;
  const bool alternates =
      loads_residual && epilogue.residual.dtype == DType::u8 && epilogue.y.dtype == DType::u8;
  // Beside floats, u8 takes the room in which no result meets a residual that is yet to be read.
  const auto pieces_at = [&](int parity) {
    return Pieces<Tile>{consumer.pieces(), alternates ? parity : 1, alternates ? parity : 0};
  };
  const auto ask_for_residual = [&](int job, int parity) {
    if (job >= gemm.jobs || !ptx::elect()) return;
    const Tile tile(gemm, job);
    const DType dtype = epilogue.residual.dtype;
    const Pieces<Tile> pieces = pieces_at(parity);
    ptx::wait_for_store_reads();
    ptx::expect_bytes(consumer.residual_barrier(), Tile::kWarpBytes / (dtype == DType::u8 ? 2 : 1));
    pieces.for_each_box(dtype, pieces.residual_room, consumer.pixel(tile), tile.filter,
                        [&](uint32_t to, int column, int row) {
                          ptx::load_tile(to, gemm.residual_map, column, row, consumer.residual_barrier());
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
                          queue_step<kDepth, kF8>(sums, pixels, weights);
                        });
      if (loads_residual) {
        ptx::wait(consumer.residual_barrier(), parity);
      } else {
        ptx::wait_for_store_reads();
      }
      __syncwarp();
      if (alternates) ask_for_residual(consumer.after(job), parity ^ 1);
      finish<kF8>(term, epilogue, sums, pieces_at(parity), tile.filter);
    }
    ptx::publish_shared();
    __syncwarp();
    if (ptx::elect()) {
      const Pieces<Tile> pieces = pieces_at(parity);
      pieces.for_each_box(
          epilogue.y.dtype, pieces.result_room, pixel, tile.filter,
          [&](uint32_t from, int column, int row) { ptx::store_tile(gemm.output_map, column, row, from); });
      ptx::commit_stores();
    }
    __syncwarp();
  }
  ptx::wait_for_store_reads();
}

template <int kVariant, int kDepth, bool kF8 = false>
__global__ void __launch_bounds__(kPersistentBlock, 1)
    integer_gemm(const __grid_constant__ IntegerArguments arguments) {
  run_persistent<PersistentTile<kVariant>, 240>(
      arguments.gemm, [&](auto consumer)
                          __attribute__((always_inline)) { consume<kDepth, kF8>(arguments, consumer); });
}

}  // namespace

void launch_integer_gemm(int variant, IntegerSteps steps, const IntegerArguments& arguments, int blocks,
                         cudaStream_t stream) {
  dispatch_variant<std::size(kGemmVariants)>(variant, DType::f16, [&]<DType /*kType*/, int kVariant>() {
    constexpr GemmVariant kShape = kGemmVariants[kVariant];
    if constexpr (has_integer_kernel(kShape, false)) {
      constexpr int kLeastDepth = kShape.columns == kWidestTile ? kRowBytes : kRowBytes / 2;
      launch(steps == IntegerSteps::f8 ? integer_gemm<kVariant, kRowBytes, has_integer_kernel(kShape, true)>
             : steps == IntegerSteps::halves ? integer_gemm<kVariant, kLeastDepth>
                                             : integer_gemm<kVariant, kRowBytes>,
             persistent_launch(kShape, arguments.gemm, blocks), stream, arguments);
    }
  });
}

}  // namespace darter::cuda
