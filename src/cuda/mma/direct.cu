// Convolution with the fewest instructions between its input's arrival and its last store.
//
// Layout: fragments come straight from global memory, a vector for each lane. That permutes a chunk's depth,
// in the same way for both operands. The weights are the left operand, since a vector of one pixel is then
// two right ones as it lies. The first weights and addresses are there before the input is. Warps: two, four
// or eight share a tile and split its depth. They leave their sums in shared memory as quads, two filters of
// two pixels, and then each finishes some of the quads. Barriers: one, after the sums.
#include "cuda/common/fast_activation.cuh"
#include "cuda/common/prologue.cuh"
#include "cuda/mma/direct.h"

namespace darter::cuda {
namespace {

// Spelled out, since the compiler takes several times the instructions for it.
__device__ __forceinline__ uint4 load_or_zero(const uint4* from, bool real) {
  uint4 bits{};
  asm volatile("{ .reg .pred real; setp.ne.u32 real, %5, 0; @real ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
               : "l"(from), "r"(static_cast<int>(real)));
  return bits;
}

template <DType kType, int kTile, DirectRole kRole>
class Warp {
 public:
  __device__ __forceinline__ explicit Warp(const DirectArguments& args) : args_(args) {
    int tile = (block_index() * kDirectWarps + warp_) >> args.split_shift;
    first_filter_ = args.filter_tiles.peel(tile) * kShape.filters;
    first_pixel_ = tile * kShape.pixels;
    const int chunk = split() * args.split_chunks;
    left_ = first_pixel_ < args.pixels ? min(args.split_chunks, args.chunks - chunk) : 0;
    piece_ = 4 * chunk + lane() % 4;
    weights_ = args.weights + ((first_filter_ / kPackedFilters * args.chunks + chunk) * kChunkVectors +
                               first_filter_ % kPackedFilters * 4 + lane());
    first_factor_ = args.prologue.image_pixels.divide(first_pixel_) * args.prologue.factor_pitch / kVector;
#pragma unroll
    for (int row = 0; row < kRows; ++row) locate(row);
  }

  __device__ __forceinline__ void run() {
    // ---- All that does not depend on the input.
    const Epilogue& epilogue = args_.epilogue;
    release_dependents();
    int offsets[kSlots][kRows];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slot < left_) fetch_weights(slot, slot);
      aim(slot, offsets[slot]);
#pragma unroll
      for (int& offset : offsets[slot]) {
        if constexpr (kRole == DirectRole::window) asm volatile("" : "+r"(offset));
      }
    }
    const int filter = first_filter_ + split() % kGroups * kGroupFilters + lane() / 4 * 2;
    const float2 bias = *reinterpret_cast<const float2*>(epilogue.bias + min(filter, args_.filters - 2));
    prefetch_later_weights();
    wait_for_inputs();

    // ---- The products. Each slot is filled again as soon as it has been used.
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) fetch_x(slot, slot, offsets[slot]);
    uint32_t residuals[kTurns][2] = {};
    if (epilogue.has_residual() && filter < args_.filters) {
#pragma unroll
      for (int i = 0; i < 2 * kTurns; ++i) {
        const int quad = split() + (i / 2 << args_.split_shift), pixel = pixel_of(quad) + i % 2;
        if (quad < kQuads && pixel < args_.pixels)
          residuals[i / 2][i % 2] = pair_at(epilogue.residual, pixel * epilogue.residual_pitch + filter);
      }
    }
#pragma unroll 1
    for (; left_ > 0; left_ -= kSlots, piece_ += 4 * kSlots, weights_ += kSlots * kChunkVectors) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (slot >= left_) break;
        multiply(slot);
        if (slot + kSlots >= left_) continue;
        aim(slot + kSlots, offsets[slot]);
        fetch_x(slot, slot + kSlots, offsets[slot]);
        fetch_weights(slot, slot + kSlots);
      }
    }

    // ---- The splits meet.
    __shared__ Exchange exchange;
    leave(exchange);
    __syncthreads();
    if (filter >= args_.filters) return;
#pragma unroll 1
    for (int quad = split(); quad < kQuads; quad += 1 << args_.split_shift) {
      finish(exchange, quad, filter, bias, residuals[0]);
#pragma unroll
      for (int i = 2; i < 2 * kTurns; ++i) residuals[i / 2 - 1][i % 2] = residuals[i / 2][i % 2];
    }
  }

 private:
  static constexpr DirectTile kShape = kDirectTiles[kTile];
  static constexpr int kSlots = kShape.chunks_in(kRole),
                       kChunkVectors = kPackedFilters * kChunkDepth / kVector;
  static constexpr int kRows = kShape.pixels / 8, kGroups = kShape.filters / kGroupFilters;  // Of a lane.
  // A warp's quads all have the same filters, since the groups divide the splits.
  static constexpr int kQuads = kRows * kGroups, kTurns = kQuads / 2;

  struct Exchange {
    float4 sums[kDirectWarps][kQuads][kWarp];
    alignas(16) float2 moments[kDirectWarps][kRows][8];
  };

  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % kWarp); }
  __device__ __forceinline__ int split() const { return warp_ & ((1 << args_.split_shift) - 1); }
  __device__ __forceinline__ static uint32_t& pair_at(const Tensor& tensor, int index) {
    return reinterpret_cast<uint32_t&>(element<uint16_t>(tensor, index));
  }
  // The first of the lane's two.
  __device__ __forceinline__ int pixel_of(int quad) const {
    return first_pixel_ + static_cast<int>(static_cast<unsigned>(quad) / kGroups) * 8 + lane() % 4 * 2;
  }

  __device__ __forceinline__ void locate(int row) {
    int pixel = min(first_pixel_ + 8 * row + lane() / 4, args_.pixels - 1);
    if constexpr (kRole == DirectRole::window) {
      lefts_[row] = args_.result_columns.peel(pixel) * args_.window.stride[1] - args_.window.pad_begin[1];
      tops_[row] = args_.result_rows.peel(pixel) * args_.window.stride[0] - args_.window.pad_begin[0];
      pixel = (pixel * args_.height + tops_[row]) * args_.width + lefts_[row];
    }
    corners_[row] = pixel * args_.x_pitch;
  }

  // Here and below, a chunk is counted from the one in the first slot.
  // Where the lane's vectors of it lie in x. Under a window, -1 stands for zeros.
  __device__ __forceinline__ void aim(int chunk, int (&offsets)[kRows]) const {
    if constexpr (kRole == DirectRole::window) {
      int down = piece_ + 4 * chunk;
      const unsigned height = is_real(chunk) ? args_.height : 0;
      const int piece = args_.tap_pieces.peel(down);
      const int across = args_.window_columns.peel(down) * args_.window.dilation[1];
      down *= args_.window.dilation[0];
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const bool inside = static_cast<unsigned>(tops_[row] + down) < height &&
                            static_cast<unsigned>(lefts_[row] + across) < args_.width;
        offsets[row] = inside ? corners_[row] + (down * args_.width + across) * args_.x_pitch + piece : -1;
      }
    } else {
#pragma unroll
      for (int row = 0; row < kRows; ++row) offsets[row] = corners_[row] + piece_;
    }
  }
  __device__ __forceinline__ bool is_real(int chunk) const {
    return chunk < left_ && piece_ + 4 * chunk < args_.pieces;
  }

  // ptxas would move read-only loads behind the wait for the input.
  __device__ __forceinline__ void fetch_weights(int slot, int chunk) {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) filters_[slot][i] = weights_[chunk * kChunkVectors + i * kWarp];
  }

  __device__ __forceinline__ void prefetch_later_weights() const {
    constexpr int kLanes = 16 * kGroups;  // For a chunk, with 64 bytes each.
#pragma unroll 1
    for (int chunk = kSlots + lane() / kLanes; chunk < left_; chunk += kWarp / kLanes)
      ptx::prefetch_sector_to_l2(weights_ + (chunk * kChunkVectors + lane() % kLanes * 4 - lane()));
  }

  __device__ __forceinline__ void fetch_x(int slot, int chunk, const int (&offsets)[kRows]) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      x_[slot][row] = kRole == DirectRole::window
                          ? load_or_zero(args_.x + offsets[row], offsets[row] >= 0)
                          : load_or_zero(args_.x + offsets[row] + 4 * chunk, is_real(chunk));
    }
    if constexpr (kRole == DirectRole::scales) {
      const Prologue& prologue = args_.prologue;
      const int piece = piece_ + 4 * chunk;
      factors_[slot] =
          load_or_zero(static_cast<const uint4*>(prologue.factors) + first_factor_ + piece, is_real(chunk));
      shifts_[slot] = load_or_zero(static_cast<const uint4*>(prologue.shifts) + piece,
                                   is_real(chunk) && prologue.shifts != nullptr);
    }
  }

  __device__ __forceinline__ void multiply(int slot) {
    if constexpr (kRole == DirectRole::scales) {
#pragma unroll
      for (uint4& x : x_[slot]) x = scale_vector<kType>(x, factors_[slot], shifts_[slot], args_.prologue);
    }
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      const int half = i / kRows, row = i % kRows;
      const uint4& x = x_[slot][row];
      const uint32_t right[] = {half == 0 ? x.x : x.z, half == 0 ? x.y : x.w};
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const uint4& left = filters_[slot][2 * group + half];
        ptx::multiply_add<kType>(sums_[row * kGroups + group], {left.x, left.y, left.z, left.w}, right);
      }
      if constexpr (kRole == DirectRole::normalises) {
        // The upper rows give each pixel's squares on their diagonal, and the lower rows its sum.
        const uint32_t ones = pack_pair<kType>(1, 1);
        ptx::multiply_add<kType>(moments_[row], {right[0], ones, right[1], ones}, right);
      }
    }
  }

  __device__ __forceinline__ void leave(Exchange& exchange) const {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad)
      exchange.sums[warp_][quad][lane()] = {sums_[quad][0], sums_[quad][1], sums_[quad][2], sums_[quad][3]};
    if (lane() % 4 != lane() / 8) return;
#pragma unroll
    for (int row = 0; row < kRows && kRole == DirectRole::normalises; ++row) {
      const float* own = moments_[row];
      exchange.moments[warp_][row][lane() / 4] =
          lane() / 4 % 2 == 0 ? float2{own[2], own[0]} : float2{own[3], own[1]};
    }
  }

  // The sum of one entry of each split, which lie `spacing` apart.
  __device__ __forceinline__ float4 over_splits(const float4* first, int spacing) const {
    float4 sum = first[0];
#pragma unroll
    for (int other = 1; other < kDirectWarps; ++other) {
      if (other >= 2 && args_.split_shift < (other < 4 ? 2 : 3)) continue;
      const float4 term = first[other * spacing];
      sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
    }
    return sum;
  }

  __device__ __forceinline__ void finish(const Exchange& exchange, int quad, int filter, const float2& bias,
                                         const uint32_t (&residual)[2]) const {
    const Epilogue& epilogue = args_.epilogue;
    const float4 sum = over_splits(&exchange.sums[warp_ - split()][quad][lane()], kQuads * kWarp);
    float factors[] = {1, 1};
    if constexpr (kRole == DirectRole::normalises) {
      const float4 moments = over_splits(
          reinterpret_cast<const float4*>(exchange.moments[warp_ - split()][quad / kGroups]) + lane() % 4,
          kRows * 4);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float mean = (i == 0 ? moments.x : moments.z) * args_.per_channel_of_mean;
        const float variance = fmaf(i == 0 ? moments.y : moments.w, args_.per_channel, -mean * mean);
        factors[i] = rsqrtf(larger(variance, 0.0F) + args_.epsilon);
      }
    }
    float values[] = {fmaf(sum.x, factors[0], bias.x), fmaf(sum.z, factors[0], bias.y),
                      fmaf(sum.y, factors[1], bias.x), fmaf(sum.w, factors[1], bias.y)};
    const auto add_residual = [&](ir::Residual when) {
      if (epilogue.order != when) return;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        values[2 * i] += unpack_pair<kType>(residual[i]).x;
        values[2 * i + 1] += unpack_pair<kType>(residual[i]).y;
      }
    };
    add_residual(ir::Residual::before);
    activate_fast(epilogue.activation, values);
    add_residual(ir::Residual::after);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int index = (pixel_of(quad) + i) * epilogue.y_pitch + filter;
      if (pixel_of(quad) + i >= args_.pixels) continue;
      if (epilogue.is_wide()) {
        reinterpret_cast<float2&>(element<float>(epilogue.y, index)) = {values[2 * i], values[2 * i + 1]};
      } else {
        pair_at(epilogue.y, index) = pack_pair<kType>(values[2 * i], values[2 * i + 1]);
      }
    }
  }

  const DirectArguments& args_;
  // The compiler can see that a shuffle gives every lane the same.
  const int warp_ = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarp), 0);
  int first_pixel_, first_filter_, first_factor_;
  // From the chunk in the first slot on.
  const uint4* weights_;
  int piece_, left_;
  int corners_[kRows], lefts_[kRows], tops_[kRows];  // Of the pixels that the lane loads.
  uint4 x_[kSlots][kRows], filters_[kSlots][2 * kGroups], factors_[kSlots], shifts_[kSlots];
  float sums_[kQuads][4] = {}, moments_[kRows][4] = {};
};

// With two blocks on a multiprocessor, the next layer's can load their weights while this one's run.
template <DType kType, int kTile, DirectRole kRole>
__global__ void __launch_bounds__(kDirectWarps* kWarp, kDirectTiles[kTile].blocks)
    direct(const __grid_constant__ DirectArguments args) {
  if constexpr (ptx::can_multiply(kType)) Warp<kType, kTile, kRole>(args).run();
}

template <DType kType, int kTile>
auto* kernel_for(DirectRole role) {
  switch (role) {
    case DirectRole::window: return direct<kType, kTile, DirectRole::window>;
    case DirectRole::plain: return direct<kType, kTile, DirectRole::plain>;
    case DirectRole::scales: return direct<kType, kTile, DirectRole::scales>;
    case DirectRole::normalises: break;
  }
  return direct<kType, kTile, DirectRole::normalises>;
}

template <DType kType>
auto* kernel_for(int tile, DirectRole role) {
  static_assert(kDirectTiles.size() == 3);
  return std::array{kernel_for<kType, 0>(role), kernel_for<kType, 1>(role), kernel_for<kType, 2>(role)}[tile];
}

}  // namespace

void launch_direct(int tile, DirectRole role, DType dtype, const DirectArguments& args, int blocks,
                   cudaStream_t stream) {
  launch(dtype == DType::f16 ? kernel_for<DType::f16>(tile, role) : kernel_for<DType::bf16>(tile, role),
         {static_cast<unsigned>(blocks), kDirectWarps * kWarp}, stream, args);
}

}  // namespace darter::cuda
