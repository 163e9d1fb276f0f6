// Convolution as an implicit GEMM for small problems, where latency is everything.
//
// A block takes one tile of 64 pixels, and the blocks of a cluster take equal parts of K. Blocks are small,
// so that they start beside the kernel before and have their weights in place by the time that it ends.
// Shared memory: a ring of stages; the inbox, in a cluster; the barriers.
// Warps: 0 to 3 multiply and finish, and one thread of warp 4 produces.
// Barriers: see Ring. In a cluster, each block finishes an equal share of the tile's rows. It gets every
// block's partial sums of those in its inbox, counted in bytes on one barrier, and adds them in the order of
// the ranks.
#include "cuda/hopper/piece.cuh"
#include "cuda/hopper/roles/moments.cuh"
#include "cuda/hopper/roles/scaled_rows.cuh"

namespace darter::cuda {
namespace {

constexpr int kRows = 64;
constexpr int kConsumers = 128;

template <int kColumns>
struct Work {
  static constexpr int kStageBytes = (kRows + kColumns) * kRowBytes;
  static constexpr int kInboxPitch = (kColumns + 8) * 4;  // Padded against bank conflicts.

  int rank, pixel, filter, first_step, steps;
  int share_shift;  // A share has 1 << share_shift rows.
  uint32_t stages, inbox;
  Ring ring;

  DARTER_DEVICE Work(const GemmArguments& arguments, uint32_t shared) : stages(ptx::uniform(shared)) {
    const int cluster_shift = __ffs(arguments.cluster) - 1;
    rank = static_cast<int>(blockIdx.x) & (arguments.cluster - 1);
    pixel = static_cast<int>(blockIdx.x >> cluster_shift) * kRows;
    filter = static_cast<int>(blockIdx.y) * kColumns;
    first_step = arguments.steps * rank >> cluster_shift;
    steps = (arguments.steps * (rank + 1) >> cluster_shift) - first_step;
    share_shift = 6 - cluster_shift;
    inbox = stages + arguments.stages * kStageBytes;
    ring = {inbox + (arguments.cluster > 1 ? kRows * kInboxPitch : 0), arguments.stages};
  }

  DARTER_DEVICE uint32_t inbox_barrier() const { return ring.barriers + Ring::kBarrierBytes; }
};

template <int kColumns>
DARTER_DEVICE void produce(const GemmArguments& arguments, const Work<kColumns>& work) {
  constexpr int kStageBytes = Work<kColumns>::kStageBytes;
  const auto weights = [&](int step) {
    return arguments.weights + int64_t{work.first_step + step} * arguments.step_bytes +
           work.filter * kRowBytes;
  };
  const auto load_weights = [&](int step, const Ring& ring) {
    ptx::expect_bytes(ring.full(), arguments.pixel_bytes + kColumns * kRowBytes);
    ptx::load_bytes(work.stages + ring.stage * kStageBytes + kRows * kRowBytes, weights(step),
                    kColumns * kRowBytes, ring.full());
  };

  Ring ring = work.ring;
  for (int step = 0; step < work.steps; ++step, ring.advance()) {
    if (step < ring.stages) {
      load_weights(step, ring);
    } else if (work.pixel == 0) {
      ptx::prefetch_to_l2(weights(step), kColumns * kRowBytes);
    }
  }
  PixelFeed feed(arguments, work.pixel, work.filter, work.first_step);
  wait_for_inputs();

  ring = work.ring;
  for (int step = 0; step < work.steps; ++step, ring.advance()) {
    if (step >= ring.stages) {
      ring.wait_until_empty();
      load_weights(step, ring);
    }
    feed.load_next(work.stages + ring.stage * kStageBytes, ring.full());
  }
}

template <DType kType, GemmRole kRole, int kColumns>
DARTER_DEVICE void multiply(const GemmArguments& arguments, const Work<kColumns>& work,
                            float (&sums)[kColumns / 2]) {
  Ring ring = work.ring;
  uint32_t previous = 0;
  const int row = ptx::warp_index() * kPieceRows;
  ScaledRows<kType> scaled;
  if constexpr (kRole == GemmRole::scales) scaled.start(arguments, work.pixel + row, work.first_step);
  wgmma::pin(sums);
  __builtin_assume(work.steps > 0);
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step, ring.advance()) {
    const uint32_t stage = work.stages + ring.stage * Work<kColumns>::kStageBytes;
    ring.wait_until_full();
    if constexpr (kRole == GemmRole::scales) {
      scaled.apply(arguments.prologue, stage + row * kRowBytes, work.first_step + step);
      ptx::publish_shared();
      __syncwarp();
    }
    multiply_step<kType>(sums, stage, stage + kRows * kRowBytes);
    wgmma::wait<1>();
    ptx::arrive_if(previous, step > 0 && ptx::lane_index() == 0);
    previous = ring.empty();
  }
  wgmma::wait<0>();
  wgmma::pin(sums);
}

// Returns when the inbox is complete.
template <int kColumns>
DARTER_DEVICE void exchange(const Work<kColumns>& work, const float (&sums)[kColumns / 2]) {
  constexpr int kPitch = Work<kColumns>::kInboxPitch;
  const int lane = ptx::lane_index();
  const int upper_row = static_cast<int>(threadIdx.x) / 32 * 16 + lane / 4;
  // Neighbouring lanes trade halves, so that each has 16 bytes of one row to send.
  const bool odd = lane % 2 == 1;
  const int row = upper_row + (odd ? 8 : 0);
  const int owner = row >> work.share_shift;
  const int slot = row + ((work.rank - owner) << work.share_shift);
  const uint32_t to = ptx::in_block(work.inbox + slot * kPitch + lane % 4 / 2 * 16, owner);
  const uint32_t barrier = ptx::in_block(work.inbox_barrier(), owner);
#pragma unroll
  for (int i = 0; i < kColumns / 2; i += 4) {
    float4 value{sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
    const float x = __shfl_xor_sync(~0U, ptx::select(odd, value.x, value.z), 1);
    const float y = __shfl_xor_sync(~0U, ptx::select(odd, value.y, value.w), 1);
    value = {ptx::select(odd, x, value.x), ptx::select(odd, y, value.y), ptx::select(odd, value.z, x),
             ptx::select(odd, value.w, y)};
    ptx::send(to + i * 8, value, barrier);
  }
  ptx::wait_for_cluster(work.inbox_barrier(), 0);
}

// Rows are aligned, so the pair at an odd end still lies within its row's pitch.
DARTER_DEVICE const uint32_t* residual_pairs(const GemmArguments& arguments, int pixel, int filter) {
  return reinterpret_cast<const uint32_t*>(residual_at(arguments, pixel, filter));
}

DARTER_DEVICE void store_pair(const GemmArguments& arguments, int pixel, int filter, uint32_t pair) {
  std::byte* to = bytes_of(arguments.epilogue.y) + 2 * (int64_t{pixel} * arguments.epilogue.y_pitch + filter);
  if (filter + 1 < arguments.filters) {
    *reinterpret_cast<uint32_t*>(to) = pair;
  } else {
    *reinterpret_cast<uint16_t*>(to) = static_cast<uint16_t>(pair);
  }
}

// Without a cluster. A narrow tile goes straight from the registers, and a wide one through pieces, which
// take the place of the warp's own rows of A.
template <DType kType, GemmRole kRole, int kColumns>
DARTER_DEVICE void consume_whole(const GemmArguments& arguments, const Work<kColumns>& work, int warp) {
  const int pixel = work.pixel + warp * kPieceRows;
  float sums[kColumns / 2];
  uint32_t pairs[kColumns / 4];
  start_sums<kRole>(arguments, sums, work.filter);
  const int row = min(pixel + ptx::lane_index() / 4, arguments.pixels - 1);
  const int filter = work.filter + ptx::lane_index() % 4 * 2;
  const uint32_t* residual[] = {residual_pairs(arguments, row, filter),
                                residual_pairs(arguments, min(row + 8, arguments.pixels - 1), filter)};
  wait_for_inputs();
  if (arguments.epilogue.has_residual()) {
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i)
      pairs[i] = filter + i / 2 * 8 < arguments.filters ? residual[i % 2][i / 2 * 4] : 0;
  }
  if constexpr (kRole == GemmRole::normalises) prefetch_moments(arguments, pixel);
  multiply<kType, kRole>(arguments, work, sums);
  if constexpr (kRole == GemmRole::normalises) normalise(arguments, sums, pixel, work.filter);
  if (kRole == GemmRole::plain && arguments.epilogue.is_wide()) {
    finish_wide<kType>(arguments.epilogue, sums, pairs);
    store_wide(arguments, sums, pixel, work.filter);
    return;
  }
  with_kind_of<kRole>(arguments.epilogue, [&]<Epilogue::Kind kKind>() {
    finish_pairs<kType, kKind>(arguments.epilogue, sums, pairs);
  });
  if constexpr (kRole == GemmRole::leaves_moments)
    leave_moments(arguments, sums, pixel, static_cast<int>(blockIdx.y));
  if constexpr (kColumns < kPieceColumns) {
    for_pairs_inside<kColumns / 4>(arguments, pixel, work.filter,
                                   [&](int i, int y, int x) { store_pair(arguments, y, x, pairs[i]); });
  } else {
    const auto piece = [&](int i) {
      return work.stages + i * Work<kColumns>::kStageBytes + warp * kPieceBytes;
    };
#pragma unroll
    for (int i = 0; i < kColumns / kPieceColumns; ++i) write_piece(piece(i), pairs + 16 * i);
    ptx::publish_shared();
    __syncwarp();
    if (!ptx::elect()) return;
#pragma unroll
    for (int i = 0; i < kColumns / kPieceColumns; ++i) {
      ptx::store_tile(arguments.output_map, work.filter + i * kPieceColumns, pixel, piece(i));
    }
    ptx::commit_stores();
    ptx::wait_for_store_reads();
  }
}

// A thread finishes four neighbouring filters in every so many rows of the block's share.
template <DType kType, GemmRole kRole, int kColumns>
DARTER_DEVICE void consume_part(const GemmArguments& arguments, const Work<kColumns>& work) {
  constexpr int kAcross = kColumns / 4;
  constexpr int kPitch = Work<kColumns>::kInboxPitch;
  const int column = static_cast<int>(threadIdx.x) % kAcross * 4;
  const int filter = work.filter + column;
  const int first_pixel = work.pixel + (work.rank << work.share_shift);
  const int rows =
      filter < arguments.filters ? min(1 << work.share_shift, arguments.pixels - first_pixel) : 0;
  const auto residual_of = [&](int row) {
    if (!arguments.epilogue.has_residual() || row >= rows) return uint2{};
    const uint32_t* from = residual_pairs(arguments, first_pixel + row, filter);
    return uint2{from[0], filter + 2 < arguments.filters ? from[1] : 0};
  };
  const float4 bias = __ldg(reinterpret_cast<const float4*>(arguments.epilogue.bias + filter));
  float sums[kColumns / 2];
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) sums[i] = 0;

  wait_for_inputs();
  int row = static_cast<int>(threadIdx.x) / kAcross;
  uint2 residual = residual_of(row);
  if constexpr (kRole == GemmRole::normalises)
    prefetch_moments(arguments, first_pixel + ptx::warp_index() * kPieceRows);
  __syncwarp();
  multiply<kType, kRole>(arguments, work, sums);
  exchange(work, sums);

#pragma unroll 1
  for (; row < rows; row += kConsumers / kAcross) {
    uint32_t pairs[] = {residual.x, residual.y};
    residual = residual_of(row + kConsumers / kAcross);
    const float factor = kRole == GemmRole::normalises ? row_factor(arguments, first_pixel + row, 1) : 1;
    float values[4] = {};
#pragma unroll
    for (int rank = 0; rank < kMaxSplit; ++rank) {
      const uint32_t from = work.inbox + (row + (rank << work.share_shift)) * kPitch + column * 4;
      const float4 part =
          rank < arguments.cluster ? *static_cast<const float4*>(__cvta_shared_to_generic(from)) : float4{};
      values[0] += part.x;
      values[1] += part.y;
      values[2] += part.z;
      values[3] += part.w;
    }
    values[0] = fmaf(values[0], factor, bias.x);
    values[1] = fmaf(values[1], factor, bias.y);
    values[2] = fmaf(values[2], factor, bias.z);
    values[3] = fmaf(values[3], factor, bias.w);
    if (kRole == GemmRole::plain && arguments.epilogue.is_wide()) {
      finish_wide<kType>(arguments.epilogue, values, pairs);
      float* to = static_cast<float*>(arguments.epilogue.y.data) +
                  int64_t{first_pixel + row} * arguments.epilogue.y_pitch + filter;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (filter + i < arguments.filters) to[i] = values[i];
      }
    } else {
      with_kind_of<kRole>(arguments.epilogue, [&]<Epilogue::Kind kKind>() {
        finish_pairs<kType, kKind>(arguments.epilogue, values, pairs);
      });
      store_pair(arguments, first_pixel + row, filter, pairs[0]);
      if (filter + 2 < arguments.filters) store_pair(arguments, first_pixel + row, filter + 2, pairs[1]);
      if constexpr (kRole == GemmRole::leaves_moments) {
        const RowMoments& moments = arguments.moments;
        float2 own{};
#pragma unroll
        for (const float value : values) own = {own.x + value, fmaf(value, value, own.y)};
        own = team_sum(own, kAcross);
        if (column == 0) moments.sums[(first_pixel + row) * moments.parts + blockIdx.y] = own;
      }
    }
  }
}

template <DType kType, GemmRole kRole, int kColumns>
__global__ void __launch_bounds__(kConsumers + 32)
    split_gemm(const __grid_constant__ GemmArguments arguments) {
  extern __shared__ __align__(1024) std::byte shared[];
  release_dependents();
  const Work<kColumns> work(arguments, ptx::shared_address(shared));
  const int warp = ptx::warp_index();
  if (warp == 4) {
    work.ring.init(4);
    if (ptx::lane_index() == 0) {
      ptx::prefetch_map(arguments.sources[work.first_step >= arguments.sources[0].steps ? 1 : 0].map);
      if (kColumns >= kPieceColumns && !arguments.epilogue.is_wide()) ptx::prefetch_map(arguments.output_map);
      ptx::init_barrier(work.inbox_barrier(), 1);
      ptx::expect_bytes(work.inbox_barrier(), kRows * kColumns * 4);
    }
    ptx::publish_barriers();
    __syncwarp();
  }
  arguments.cluster > 1 ? ptx::sync_cluster() : __syncthreads();

  if (warp < 4) {
    arguments.cluster > 1 ? consume_part<kType, kRole>(arguments, work)
                          : consume_whole<kType, kRole>(arguments, work, warp);
  } else if (ptx::elect()) {
    produce(arguments, work);
  }
}

}  // namespace

void launch_split_gemm(int variant, DType dtype, const GemmArguments& arguments, cudaStream_t stream) {
  dispatch_gemm(variant, dtype, arguments.role, [&]<DType kType, int kVariant, GemmRole kRole>() {
    constexpr GemmVariant kShape = kGemmVariants[kVariant];
    if constexpr (kShape.kind == GemmVariant::Kind::split) {
      const dim3 grid((arguments.pixels + kRows - 1) / kRows * arguments.cluster,
                      (arguments.filters + kShape.columns - 1) / kShape.columns);
      const size_t shared_bytes =
          arguments.stages * kShape.stage_bytes() + kShape.fixed_bytes(arguments.cluster);
      launch(split_gemm<kType, kRole, kShape.columns>,
             {grid, dim3(kConsumers + 32), shared_bytes, arguments.cluster}, stream, arguments);
    }
  });
}

}  // namespace darter::cuda
