// A chain of convolutions (see chain.h) as one persistent kernel. A result passes to the next product in
// registers, because a warp's sums pack into just the order that wgmma takes its A in. The middle's result is
// made 64 channels at a time, and each such chunk is at once a step of the tail's K.
//
// Shared memory: a ring of stages, which holds in turn the head's steps, the middle's loaded pixels, and for
// each chunk the middle's and the tail's weights; each consumer warp's ring of pieces; the barriers.
// Warps: one thread of warpgroup 0 produces, and warpgroups 1 and 2 each take 64 of a tile's pixels.
// Barriers: see Ring and PieceRing.
#include "cuda/hopper/chain.h"
#include "cuda/hopper/gemm_parts.cuh"
#include "cuda/hopper/piece.cuh"

namespace darter::cuda {
namespace {

constexpr int kBlock = 384;
constexpr int kConsumerWarps = 8;
constexpr int kPixelBytes = kChainRows * kRowBytes;
constexpr int kChunkBytes = 64 * kRowBytes;

template <int kVariant>
struct Shape {
  static constexpr int kHeadSteps = kChainVariants[kVariant].head_steps;
  static constexpr int kLoadedSteps = kChainVariants[kVariant].loaded_steps;
  static constexpr int kMiddleSteps = kHeadSteps + kLoadedSteps;
  static constexpr int kTailColumns = kChainVariants[kVariant].tail_columns;
  // Without registers for the next chunk while a step of the tail runs.
  static constexpr bool kIsTight = 16 * kMiddleSteps + kTailColumns / 2 > 144;
  static constexpr bool kStoresMiddle = !kChainVariants[kVariant].is_mlp();
  static constexpr Epilogue::Kind kFinish = kChainVariants[kVariant].middle_finish();
  static constexpr Epilogue::Kind kTailFinish = kChainVariants[kVariant].tail_finish();
  static constexpr int kStageBytes = kChainVariants[kVariant].stage_bytes();
};

DARTER_DEVICE int first_pixel(const ChainArguments& arguments, int job) {
  return (arguments.backwards ? arguments.tiles - 1 - job : job) * kChainRows;
}

template <class Shape>
DARTER_DEVICE void produce(const ChainArguments& arguments, uint32_t stages, Ring ring) {
  const GemmArguments& head = arguments.head;
  const GemmArguments& middle = arguments.middle;
  const auto claim = [&](int bytes) {
    ring.wait_until_empty();
    ptx::expect_bytes(ring.full(), bytes);
    return stages + ring.stage * Shape::kStageBytes;
  };
  for (int job = static_cast<int>(blockIdx.x); job < arguments.tiles; job += gridDim.x) {
    if constexpr (Shape::kHeadSteps > 0) {
      constexpr int kWeightBytes = Shape::kHeadSteps * kChunkBytes;
      PixelFeed feed(head, first_pixel(arguments, job), 0);
      for (int step = 0; step < head.steps; ++step, ring.advance()) {
        const uint32_t stage = claim(kPixelBytes + kWeightBytes);
        feed.load_next(stage, ring.full());
        ptx::load_bytes(stage + kPixelBytes, head.weights + step * kWeightBytes, kWeightBytes, ring.full());
      }
    }
    if constexpr (Shape::kLoadedSteps > 0) {
      PixelFeed feed(middle, first_pixel(arguments, job), 0, arguments.loaded_step);
#pragma unroll 1
      for (int step = 0; step < Shape::kLoadedSteps; ++step, ring.advance()) {
        const uint32_t stage = claim(kPixelBytes);
        feed.load_next(stage, ring.full());
      }
    }
    for (int chunk = 0; chunk * 64 < middle.filters; ++chunk) {
      uint32_t stage = claim(Shape::kMiddleSteps * kChunkBytes);
#pragma unroll 1
      for (int i = 0; i < Shape::kMiddleSteps; ++i) {
        const int step =
            i < Shape::kHeadSteps ? arguments.head_step + i : arguments.loaded_step + i - Shape::kHeadSteps;
        ptx::load_bytes(stage + i * kChunkBytes,
                        middle.weights + step * middle.step_bytes + chunk * kChunkBytes, kChunkBytes,
                        ring.full());
      }
      ring.advance();
      stage = claim(Shape::kTailColumns * kRowBytes);
      ptx::load_bytes(stage, arguments.tail.weights + chunk * arguments.tail.step_bytes,
                      Shape::kTailColumns * kRowBytes, ring.full());
      ring.advance();
    }
  }
}

// The pieces through which a warp stores, in the order of their use: a tile's chunks of the middle if they
// are stored, and then its pieces of the tail. A piece's residual is asked for as soon as the store that last
// used its place has read it, which is three pieces ahead. Each place has a barrier, with one phase for each
// residual.
class PieceRing {
 public:
  DARTER_DEVICE PieceRing(const ChainArguments& arguments, uint32_t pieces, uint32_t barriers, int row)
      : arguments_(arguments),
        pieces_(pieces),
        barriers_(barriers),
        row_(row),
        job_(static_cast<int>(blockIdx.x)) {
#pragma unroll 1
    for (int i = 0; i < kChainPieces - 1; ++i) request(i);
  }

  // Finishes the values into `pairs`, and writes them to the next place.
  template <DType kType, Epilogue::Kind kKind>
  DARTER_DEVICE void finish(const Epilogue& epilogue, float (&values)[32], uint32_t (&pairs)[16]) {
    if constexpr (kKind == Epilogue::Kind::add_and_clamp) {
      ptx::wait(barriers_ + 8 * place_, parities_ >> place_ & 1);
      parities_ ^= 1 << place_;
      read_piece(pairs, pieces_ + place_ * kPieceBytes);
    }
    finish_pairs<kType, kKind>(epilogue, values, pairs);
    write_piece(pieces_ + place_ * kPieceBytes, pairs);
  }

  DARTER_DEVICE void store(const GemmArguments& gemm, int filter, int pixel) {
    ptx::publish_shared();
    __syncwarp();
    if (ptx::elect()) {
      ptx::store_tile(gemm.output_map, filter, pixel + row_, pieces_ + place_ * kPieceBytes);
      ptx::commit_stores();
    }
    ptx::wait_for_store_reads<1>();
    request((place_ + kChainPieces - 1) % kChainPieces);
    place_ = (place_ + 1) % kChainPieces;
  }

 private:
  DARTER_DEVICE void request(int place) {
    const int stored =
        arguments_.middle.epilogue.y.data == nullptr ? 0 : (arguments_.middle.filters + 63) & ~63;
    const GemmArguments& gemm = column_ < stored ? arguments_.middle : arguments_.tail;
    if (gemm.epilogue.has_residual() && job_ < arguments_.tiles && ptx::elect()) {
      ptx::expect_bytes(barriers_ + 8 * place, kPieceBytes);
      ptx::load_tile(pieces_ + place * kPieceBytes, gemm.residual_map,
                     column_ < stored ? column_ : column_ - stored, first_pixel(arguments_, job_) + row_,
                     barriers_ + 8 * place);
    }
    __syncwarp();
    column_ += kPieceColumns;
    if (column_ < stored + arguments_.tail.filters) return;
    column_ = 0;
    job_ += static_cast<int>(gridDim.x);
  }

  const ChainArguments& arguments_;
  uint32_t pieces_, barriers_;
  int row_;
  uint32_t place_ = 0, parities_ = 0;
  int job_, column_ = 0;  // Of the next request.
};

// For the whole warp, whose products have read the stage.
DARTER_DEVICE void release(uint32_t empty) {
  if (ptx::lane_index() == 0) ptx::arrive(empty, 32);
}

template <DType kType, class Shape>
DARTER_DEVICE void run_head(const GemmArguments& head, uint32_t stages, Ring& ring, int consumer,
                            uint32_t (&results)[Shape::kMiddleSteps][16]) {
  float sums[32 * Shape::kHeadSteps];
  start_from_bias(sums, head.epilogue.bias);
  wgmma::pin(sums);
  uint32_t previous = 0;
  __builtin_assume(head.steps > 0);
#pragma unroll 1
  for (int step = 0; step < head.steps; ++step, ring.advance()) {
    const uint32_t stage = stages + ring.stage * Shape::kStageBytes;
    ring.wait_until_full();
    multiply_step<kType>(sums, stage + consumer * 64 * kRowBytes, stage + kPixelBytes);
    wgmma::wait<1>();
    if (step > 0) release(previous);
    previous = ring.empty();
  }
  wgmma::wait<0>();
  wgmma::pin(sums);
  release(previous);
#pragma unroll
  for (int i = 0; i < Shape::kHeadSteps; ++i) {
    float values[32];
    take_piece(values, sums, i);
    finish_pairs<kType, Epilogue::Kind::clamp>(head.epilogue, values, results[i]);
  }
}

template <DType kType, int kCount>
DARTER_DEVICE void multiply_piece(float (&sums)[kCount], const uint32_t (&pairs)[16], uint32_t weights) {
#pragma unroll
  for (int k = 0; k < 4; ++k)
    wgmma::multiply<kType>(sums, pairs + 4 * k, wgmma::advanced(wgmma::swizzled(weights), 32 * k));
}

template <DType kType, class Shape>
DARTER_DEVICE void consume(const ChainArguments& arguments, uint32_t stages, Ring ring, int warp) {
  const GemmArguments& middle = arguments.middle;
  PieceRing pieces(arguments, stages + ring.stages * Shape::kStageBytes + warp * kChainPieces * kPieceBytes,
                   ring.barriers + Ring::kBarrierBytes + 8 * kChainPieces * warp, warp * kPieceRows);
  const auto next_stage = [&] {
    ring.wait_until_full();
    return stages + ring.stage * Shape::kStageBytes;
  };
  for (int job = static_cast<int>(blockIdx.x); job < arguments.tiles; job += gridDim.x) {
    const int pixel = first_pixel(arguments, job);

    // ---- The middle's A.
    uint32_t inputs[Shape::kMiddleSteps][16];
    if constexpr (Shape::kHeadSteps > 0)
      run_head<kType, Shape>(arguments.head, stages, ring, warp / 4, inputs);
#pragma unroll
    for (int i = Shape::kHeadSteps; i < Shape::kMiddleSteps; ++i, ring.advance()) {
      read_piece(inputs[i], next_stage() + warp * kPieceBytes);
      ptx::publish_shared();  // The copy engine's next write must not overtake these plain reads.
      ptx::arrive(ring.empty());
    }

    // ---- A chunk of the middle, then its step of the tail, which runs on behind the next chunk.
    float tail[Shape::kTailColumns / 2];
    float chunk[32];
    start_from_bias(tail, arguments.tail.epilogue.bias);
    start_from_bias(chunk, middle.epilogue.bias);
    wgmma::pin(tail);
    wgmma::pin(chunk);
    uint32_t tail_stage = 0;
    __builtin_assume(middle.filters > 0);
#pragma unroll 1
    for (int filter = 0; filter < middle.filters; filter += 64) {
      uint32_t stage = next_stage();
      wgmma::begin();
#pragma unroll
      for (int i = 0; i < Shape::kMiddleSteps; ++i)
        multiply_piece<kType>(chunk, inputs[i], stage + i * kChunkBytes);
      wgmma::commit();
      wgmma::wait<0>();
      wgmma::pin(chunk);
      if (filter > 0) release(tail_stage);
      release(ring.empty());
      ring.advance();

      uint32_t pairs[16];
      if constexpr (Shape::kStoresMiddle) {
        pieces.finish<kType, Shape::kFinish>(middle.epilogue, chunk, pairs);
      } else {
        finish_pairs<kType, Shape::kFinish>(middle.epilogue, chunk, pairs);
      }

      stage = next_stage();
      wgmma::begin();
      multiply_piece<kType>(tail, pairs, stage);
      wgmma::commit();
      tail_stage = ring.empty();
      ring.advance();
      if constexpr (!Shape::kIsTight) start_from_bias(chunk, middle.epilogue.bias + filter + 64);
      if constexpr (Shape::kStoresMiddle) pieces.store(middle, filter, pixel);
      if constexpr (Shape::kIsTight) {
        wgmma::wait<0>();
        wgmma::pin(tail);
        start_from_bias(chunk, middle.epilogue.bias + filter + 64);
      }
      wgmma::pin(chunk);
    }
    wgmma::wait<0>();
    wgmma::pin(tail);
    release(tail_stage);
    // ptxas 13.0 may give away the registers of an A that only wgmma reads, while a loop still needs them.
    // This use, which never runs, keeps them.
    if (ring.stages < 0) {
#pragma unroll
      for (const auto& input : inputs) write_piece(stages, input);
    }

    // ---- The tail's results.
#pragma unroll
    for (int i = 0; i < Shape::kTailColumns / kPieceColumns; ++i) {
      if (i * kPieceColumns >= arguments.tail.filters) break;
      float values[32];
      uint32_t pairs[16];
      take_piece(values, tail, i);
      pieces.finish<kType, Shape::kTailFinish>(arguments.tail.epilogue, values, pairs);
      pieces.store(arguments.tail, i * kPieceColumns, pixel);
    }
  }
  ptx::wait_for_store_reads();
}

template <DType kType, int kVariant>
__global__ void __launch_bounds__(kBlock, 1) chain(const __grid_constant__ ChainArguments arguments) {
  using Shape = Shape<kVariant>;
  extern __shared__ __align__(1024) std::byte shared[];
  const uint32_t stages = ptx::uniform(ptx::shared_address(shared));
  const Ring ring{
      stages + arguments.stages * Shape::kStageBytes + kConsumerWarps * kChainPieces * kPieceBytes,
      arguments.stages};
  const int warp = ptx::warp_index();
  if (warp == 0) {
    static_assert(kConsumerWarps * kChainPieces == 32);
    ring.init(32 * kConsumerWarps);
    ptx::init_barrier(ring.barriers + Ring::kBarrierBytes + 8 * ptx::lane_index(), 1);
    ptx::publish_barriers();
  }
  __syncthreads();
  release_dependents();
  wait_for_inputs();

  if (warp < 4) {
    ptx::give_up_registers<24>();
    if (warp == 0 && ptx::elect()) produce<Shape>(arguments, stages, ring);
  } else {
    ptx::claim_registers<240>();
    consume<kType, Shape>(arguments, stages, ring, warp - 4);
  }
}

}  // namespace

void launch_chain(int variant, DType dtype, const ChainArguments& arguments, int blocks,
                  cudaStream_t stream) {
  dispatch_variant<std::size(kChainVariants)>(variant, dtype, [&]<DType kType, int kVariant>() {
    const size_t shared_bytes = arguments.stages * Shape<kVariant>::kStageBytes + ChainVariant::fixed_bytes();
    launch(chain<kType, kVariant>, {dim3(blocks), dim3(kBlock), shared_bytes}, stream, arguments);
  });
}

}  // namespace darter::cuda
