// Convolution in 8 bits, as a persistent implicit GEMM on wgmma.
//
// Shared memory holds a ring of stages, each 128 channels of one tap of the pixels and of the weights; the
// barriers; and for each consumer warp, its tile's scales and biases.
//
// One thread of warpgroup 0 produces. Warpgroups 1 and 2 take alternate tiles, so that one's epilogue hides
// behind the other's products. A warp's sums lie as those of mma.sync do, and leave as they do.
//
// The barriers are Ring's. A parity cannot tell laps apart, so a named barrier passes the ring between the
// consumers.
#include "cuda/hopper/gemm_parts.cuh"
#include "cuda/hopper/integer/gemm.h"
#include "cuda/mma/epilogue.cuh"

namespace darter::cuda {
namespace {

constexpr int kBlock = 384;
constexpr int kProducts = kIntegerRows / 64;
constexpr int kPixelBytes = kIntegerRows * kRowBytes;

// D[64, N] += A[64, 32] B[N, 32]^T, of u8 and i8. See wgmma.cuh.
#define DARTER_I4(i) "+r"(d[i]), "+r"(d[(i) + 1]), "+r"(d[(i) + 2]), "+r"(d[(i) + 3])
#define DARTER_I16(i) DARTER_I4(i), DARTER_I4((i) + 4), DARTER_I4((i) + 8), DARTER_I4((i) + 12)

DARTER_DEVICE void multiply_bytes(int (&d)[32], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k32.s32.u8.s8 {" DARTER_NAMES32 "}, %32, %33, 1;"
               : DARTER_I16(0), DARTER_I16(16)
               : "l"(a), "l"(b));
}

DARTER_DEVICE void multiply_bytes(int (&d)[64], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.s32.u8.s8 {" DARTER_NAMES64 "}, %64, %65, 1;"
               : DARTER_I16(0), DARTER_I16(16), DARTER_I16(32), DARTER_I16(48)
               : "l"(a), "l"(b));
}

struct Tile {
  int pixel, filter;

  DARTER_DEVICE Tile(const IntegerArguments& arguments, int job, int columns) {
    if (arguments.gemm.backwards) job = arguments.gemm.jobs - 1 - job;
    filter = arguments.column_tiles.peel(job) * columns;
    pixel = job * kIntegerRows;
  }
};

// Takes a row of a warp's two tiles of 16 rows to its pixel.
struct PixelOf {
  int first, end;

  DARTER_DEVICE int operator()(int row) const {
    const int pixel = first + row / 16 * 64 + row % 16;
    return pixel < end ? pixel : -1;
  }
};

template <int kColumns>
DARTER_DEVICE void produce(const IntegerArguments& arguments, uint32_t stages, Ring ring) {
  constexpr int kStageBytes = kPixelBytes + kColumns * kRowBytes;
  const GemmArguments& gemm = arguments.gemm;
  for (int job = block_index(); job < gemm.jobs; job += static_cast<int>(gridDim.x)) {
    const Tile tile(arguments, job, kColumns);
    PixelFeed feed(gemm, tile.pixel, 0);
    const std::byte* weights = gemm.weights + tile.filter * kRowBytes;
    for (int step = 0; step < gemm.steps; ++step, weights += gemm.step_bytes, ring.advance()) {
      const uint32_t stage = stages + ring.stage * kStageBytes;
      ring.wait_until_empty();
      ptx::expect_bytes(ring.full(), kStageBytes);
      feed.load_next(stage, ring.full());
      ptx::load_bytes(stage + kPixelBytes, weights, kColumns * kRowBytes, ring.full());
    }
  }
}

template <int kCount>
DARTER_DEVICE void start(const IntegerArguments& arguments, int (&sums)[kProducts][kCount], int filter,
                         PixelOf pixel_of) {
#pragma unroll
  for (int i = 0; i < kProducts * kCount; ++i) sums[i / kCount][i % kCount] = 0;
  if (arguments.starts == nullptr) return;
  filter += ptx::lane_index() % 4 * kVector;
#pragma unroll
  for (int row = 0; row < 2 * kProducts; ++row) {
    int pixel = max(pixel_of(8 * row + ptx::lane_index() / 4), 0);
    const int across = arguments.columns.kind_of(arguments.gemm.width.peel(pixel));
    const int kind =
        arguments.rows.kind_of(arguments.gemm.height.peel(pixel)) * arguments.column_kinds + across;
    const int* starts = arguments.starts + kind * arguments.gemm.filters + filter;
#pragma unroll
    for (int j = 0; j < kCount / 4; j += 2) {
      if (filter + j / 4 * kOrderedFilters >= arguments.gemm.filters) continue;
      const int4 four = __ldg(reinterpret_cast<const int4*>(starts + filter_at(8 * j)));
      int* to = &sums[row / 2][4 * j + row % 2 * 2];
      to[0] = four.x, to[1] = four.y, to[4] = four.z, to[5] = four.w;
    }
  }
}

template <int kCount>
DARTER_DEVICE void pin(int (&sums)[kProducts][kCount]) {
#pragma unroll
  for (int i = 0; i < kProducts * kCount; ++i)
    asm volatile("" : "+r"(sums[i / kCount][i % kCount])::"memory");
}

template <int kSlices, int kCount>
DARTER_DEVICE void multiply(int (&sums)[kProducts][kCount], int steps, uint32_t stages, Ring& ring,
                            int next_turn) {
  uint32_t previous = 0;
  pin(sums);
  // With a path around the loop, ptxas would wait for each product before it starts the next.
  __builtin_assume(steps > 0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const uint32_t stage = stages + ring.stage * (kPixelBytes + 2 * kCount * kRowBytes);
    const uint64_t a = wgmma::swizzled(stage), b = wgmma::swizzled(stage + kPixelBytes);
    ring.wait_until_full();
    wgmma::begin();
#pragma unroll
    for (int k = 0; k < 32 * kSlices; k += 32) {
#pragma unroll
      for (int i = 0; i < kProducts; ++i)
        multiply_bytes(sums[i], wgmma::advanced(a, i * 64 * kRowBytes + k), wgmma::advanced(b, k));
    }
    wgmma::commit();
    wgmma::wait<1>();
    if (step > 0 && ptx::lane_index() == 0) ptx::arrive(previous);
    previous = ring.empty();
  }
  if (next_turn > 0) ptx::signal_threads(next_turn, 256);
  wgmma::wait<0>();
  pin(sums);
  if (ptx::lane_index() == 0) ptx::arrive(previous);
}

// The sums of 64 columns, as the epilogue takes them.
template <int kCount, class Finish>
DARTER_DEVICE void finish_half(const int (&sums)[kProducts][kCount], int half, Finish&& finish) {
  WarpSums<kProducts, 8> part;
#pragma unroll
  for (int i = 0; i < kProducts * 32; ++i)
    part[i / 32][i % 32 / 4][i % 4] = __int_as_float(sums[i / 32][32 * half + i % 32]);
  finish(part);
}

// A residual in floats is too large to be held while the products run.
template <int kColumns, int kSlices, bool kFloatResidual>
DARTER_DEVICE void consume(const IntegerArguments& arguments, uint32_t stages, Ring ring, int warp) {
  constexpr int kTilesAhead = kFloatResidual ? 1 : kProducts;
  using Finish = Finisher<DType::u8, kProducts, 8, kTilesAhead, PixelOf, !kFloatResidual>;
  const GemmArguments& gemm = arguments.gemm;
  const int consumer = warp / 4, stride = static_cast<int>(gridDim.x);
  const uint32_t tables = ring.barriers + Ring::kBarrierBytes + warp * kIntegerTableBytes;
  const Ring::Hop hop = ring.hop(gemm.steps);
  if (consumer == 1) ring.skip(hop);
#pragma unroll 1
  for (int job = block_index() + consumer * stride; job < gemm.jobs; job += 2 * stride, ring.skip(hop)) {
    const Tile tile(arguments, job, kColumns);
    const PixelOf pixel_of{tile.pixel + warp % 4 * 16, gemm.pixels};
    // The stream of results would push them out of L1 between one use and the next.
    __syncwarp();
    if (const int own = 4 * ptx::lane_index(); own < min(kColumns, gemm.filters - tile.filter)) {
      ptx::copy_async(tables + 4 * own, gemm.epilogue.scale + tile.filter + own);
      ptx::copy_async(tables + 4 * (kColumns + own), gemm.epilogue.bias + tile.filter + own);
    }
    Epilogue epilogue = gemm.epilogue;
    epilogue.scale = static_cast<const float*>(__cvta_shared_to_generic(tables)) - tile.filter;
    epilogue.bias = epilogue.scale + kColumns;
    const auto finisher = [&](int half) {
      const int first = tile.filter + 64 * half;
      return Finish(epilogue, {first, gemm.filters - first, true}, pixel_of);
    };
    int sums[kProducts][kColumns / 2];
    start(arguments, sums, tile.filter, pixel_of);
    auto first_half = finisher(0);
    if (job != block_index()) ptx::sync_threads(1 + consumer, 256);
    multiply<kSlices>(sums, gemm.steps, stages, ring, job + stride < gemm.jobs ? 2 - consumer : 0);
    ptx::wait_for_copies();
    __syncwarp();
    if constexpr (kColumns == 64) {
      finish_half(sums, 0, first_half);
    } else if constexpr (kFloatResidual) {
      finish_half(sums, 0, first_half);
      finish_half(sums, 1, finisher(1));
    } else {
      auto second_half = finisher(1);
      finish_half(sums, 0, first_half);
      finish_half(sums, 1, second_half);
    }
  }
}

template <int kColumns, int kSlices, bool kFloatResidual>
__global__ void __launch_bounds__(kBlock, 1)
    integer_gemm(const __grid_constant__ IntegerArguments arguments) {
  extern __shared__ __align__(1024) std::byte shared[];
  const uint32_t stages = ptx::shared_address(shared);
  const Ring ring{stages + arguments.gemm.stages * (kPixelBytes + kColumns * kRowBytes),
                  arguments.gemm.stages};
  const int warp = ptx::warp_index();
  if (warp == 0) {
    ring.init(4);
    ptx::publish_barriers();
  } else if (warp == 1 && ptx::lane_index() == 0) {
    ptx::prefetch_map(arguments.gemm.sources[0].map);
  }
  __syncthreads();
  release_dependents();
  wait_for_inputs();
  if (warp < 4) {
    ptx::give_up_registers<24>();
    if (warp == 0 && ptx::elect()) produce<kColumns>(arguments, stages, ring);
  } else {
    ptx::claim_registers<240>();
    consume<kColumns, kSlices, kFloatResidual>(arguments, stages, ring, warp - 4);
  }
}

template <int kColumns>
auto* kernel_for(const IntegerArguments& arguments) {
  const Epilogue& epilogue = arguments.gemm.epilogue;
  if (epilogue.has_residual() && !epilogue.residual_grid) return integer_gemm<kColumns, 4, true>;
  return arguments.slices <= 2 ? integer_gemm<kColumns, 2, false> : integer_gemm<kColumns, 4, false>;
}

}  // namespace

void launch_integer_gemm(int columns, const IntegerArguments& arguments, int blocks, cudaStream_t stream) {
  const size_t shared_bytes =
      arguments.gemm.stages * (kPixelBytes + columns * kRowBytes) + kIntegerFixedBytes;
  launch(columns == 64 ? kernel_for<64>(arguments) : kernel_for<128>(arguments),
         {dim3(blocks), dim3(kBlock), shared_bytes}, stream, arguments);
}

}  // namespace darter::cuda
