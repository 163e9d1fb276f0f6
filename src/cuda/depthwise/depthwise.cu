// Depthwise convolution in f16 and bf16, with f32 weights and sums.
//
// A block takes a tile of one image, 32 channels at a time. First it fills the halo: the pixels that the
// tile's windows cover, 64 bytes each, with zeros for the padding. They are either copied from x, or made
// from a narrower x on the tensor cores, so that an inverted bottleneck's widest tensor never exists. Then a
// half warp takes a strip of seven outputs, with two channels and all their weights in each lane's registers.
// The halves of a warp work on neighbouring rows, and every other such row of the halo is shifted by a pixel,
// which puts them on opposite halves of the banks.
//
// For each chunk one barrier says that its constants (and the copied halo) have landed and that the halo is
// free, and a second that the expansion has filled it. The next chunk's constants load during the strips.
#include <utility>

#include "cuda/common/element.cuh"
#include "cuda/common/fast_activation.cuh"
#include "cuda/common/indexing.cuh"
#include "cuda/common/ptx/sm80.cuh"
#include "cuda/depthwise/depthwise.h"

namespace darter::cuda {
namespace {

using ptx::kPiece;

constexpr int kWarps = kDepthwiseThreads / kWarp;
constexpr int kPixelBytes = kChunk * 2;

// What the host works out from the arguments, so that no thread has to.
struct Derived {
  Divisor chunk_groups, tiles_across, tiles_down, rows, halo_columns, input_pieces;
  int chunks, halo_rows, halo_pitch, input_pitch;
  int tables_offset, filters_offset, input_offset, slots_offset;
};

// Identity, relu and clip as two bounds. They commute with rounding, so they can take two packed results at
// once.
template <DType kType>
class Clamp {
 public:
  __device__ __forceinline__ explicit Clamp(const ir::Activation& activation) {
    const float low = activation.fn == ir::Fn::clip   ? activation.a
                      : activation.fn == ir::Fn::relu ? 0
                                                      : -kInfinity;
    const float high = activation.fn == ir::Fn::clip ? activation.b : kInfinity;
    low_ = pack_pair<kType>(low, low);
    high_ = pack_pair<kType>(high, high);
  }

  __device__ __forceinline__ static bool covers(const ir::Activation& activation) {
    return activation.fn <= ir::Fn::clip;
  }

  __device__ __forceinline__ uint32_t operator()(uint32_t pair) const {
    return smaller_pair<kType>(larger_pair<kType>(pair, low_), high_);
  }

 private:
  uint32_t low_, high_;
};

template <DType kType, int kSize, int kStride>
class Block {
 public:
  __device__ __forceinline__ Block(const DepthwiseArguments& args, const Derived& derived, std::byte* shared)
      : args_(args), sizes_(args.sizes), derived_(derived), shared_(shared) {
    int index = block_index(args.backwards);
    first_chunk_ = derived.chunk_groups.peel(index) * args.tiling.chunks;
    tile_ = index;
    left_ = derived.tiles_across.peel(index) * args.tiling.strips * kStrip;
    top_ = derived.tiles_down.peel(index) * args.tiling.rows;
    image_ = index;
  }

  __device__ __forceinline__ void run() {
    const bool expands = kSize <= kLargestExpandedWindow && args_.tiling.input_steps > 0;
    release_dependents();
    load_constants(first_chunk_, expands);
    if (expands) {
      load_input();
    } else {
      copy_halo();
    }
    const int end = min(first_chunk_ + args_.tiling.chunks, derived_.chunks);
#pragma unroll 1
    for (int chunk = first_chunk_; chunk < end; ++chunk) {
      ptx::wait_for_copies();
      __syncthreads();
      if (expands) {
        expand(chunk);
        __syncthreads();
        if (chunk + 1 < end) load_constants(chunk + 1, true);
      }
      const float2 sums = convolve(chunk);
      if (args_.hidden > 0) squeeze(chunk, sums);
    }
  }

 private:
  static constexpr int kTaps = kSize * kSize;
  static constexpr int kTableBytes = DepthwiseTiling::table_bytes(kSize);

  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ __forceinline__ uint32_t address(int offset) const {
    return ptx::shared_address(shared_) + offset;
  }
  __device__ __forceinline__ int table_offset(int chunk) const {
    return derived_.tables_offset + ((chunk - first_chunk_) & 1) * kTableBytes;
  }
  // In pixels from the start of the halo.
  __device__ __forceinline__ int slot(unsigned row, int column) const {
    return row * derived_.halo_pitch + row / kStride % 2 + column;
  }
  __device__ __forceinline__ int halo_top() const { return top_ * kStride - sizes_.pad_top; }
  __device__ __forceinline__ int halo_left() const { return left_ * kStride - sizes_.pad_left; }
  __device__ __forceinline__ const uint16_t* x_at(int row, int column, int channel) const {
    return &element<uint16_t>(
        args_.x, ((image_ * sizes_.height + row) * sizes_.width + column) * args_.x_pitch + channel);
  }

  __device__ __forceinline__ void load_constants(int chunk, bool expands) const {
    const auto* table = reinterpret_cast<const std::byte*>(args_.tables) + chunk * kTableBytes;
    for (int offset = thread() * kPiece; offset < kTableBytes; offset += kDepthwiseThreads * kPiece) {
      ptx::copy_async(address(table_offset(chunk) + offset), table + offset);
    }
    if (thread() < args_.hidden)
      ptx::prefetch_to_l1(args_.squeeze_weights + (chunk * args_.hidden + thread()) * kChunk);
    if (!expands) return;
    // The filters are so ordered that a lane's sums are eight consecutive channels.
    const int row = thread() / 4;
    const int filter = chunk * kChunk + row % 8 / 2 * 8 + row / 8 * 2 + row % 2;
    const int pieces = derived_.input_pieces.value();
#pragma unroll 1
    for (int piece = thread() % 4; piece < pieces; piece += 4) {
      ptx::copy_async(address(derived_.filters_offset + row * derived_.input_pitch + piece * kPiece),
                      static_cast<const uint4*>(args_.filters) + filter * pieces + piece);
    }
  }

  __device__ __forceinline__ void copy_halo() const {
    const int piece = thread() % 4;
    const int channel = first_chunk_ * kChunk + piece * kVector;
    const int bytes = 2 * max(min(sizes_.channels - channel, kVector), 0);
    const int pixels = derived_.halo_rows * derived_.halo_columns.value();
    wait_for_inputs();
#pragma unroll 2
    for (int pixel = thread() / 4; pixel < pixels; pixel += kDepthwiseThreads / 4) {
      int row = pixel;
      const int column = derived_.halo_columns.peel(row);
      const unsigned y = halo_top() + row;
      const unsigned x = halo_left() + column;
      const bool inside = y < sizes_.height && x < sizes_.width && bytes > 0;
      ptx::copy_async(address(slot(row, column) * kPixelBytes + piece * kPiece),
                      inside ? x_at(y, x, channel) : args_.x.data, inside ? bytes : 0);
    }
  }

  // Copies the part of the halo that lies in the image as a list of pixels, and notes each one's slot.
  __device__ __forceinline__ void load_input() {
    const int top = max(halo_top(), 0);
    const int left = max(halo_left(), 0);
    const int rows = max(min(halo_top() + derived_.halo_rows, sizes_.height) - top, 0);
    const int columns = max(min(halo_left() + derived_.halo_columns.value(), sizes_.width) - left, 0);
    input_pixels_ = rows * columns;
    // Exact for the few hundred pixels that shared memory holds.
    constexpr int kShift = 20;
    const unsigned reciprocal = (1U << kShift) / max(columns, 1) + 1;

    if (rows < derived_.halo_rows || columns < derived_.halo_columns.value()) {
      for (int i = thread(); i < derived_.tables_offset / kPiece; i += kDepthwiseThreads) {
        reinterpret_cast<uint4*>(shared_)[i] = {};
      }
    }
    for (int pixel = thread(); pixel < input_pixels_; pixel += kDepthwiseThreads) {
      const int row = pixel * reciprocal >> kShift;
      slots()[pixel] = slot(top - halo_top() + row, left - halo_left() + pixel - row * columns);
    }
    wait_for_inputs();
#pragma unroll 2
    for (int i = thread(); i < input_pixels_ * derived_.input_pieces.value(); i += kDepthwiseThreads) {
      int pixel = i;
      const int piece = derived_.input_pieces.peel(pixel);
      const int row = pixel * reciprocal >> kShift;
      const bool real = piece * kVector < sizes_.input_channels;
      ptx::copy_async(address(derived_.input_offset + pixel * derived_.input_pitch + piece * kPiece),
                      x_at(top + row, left + pixel - row * columns, real ? piece * kVector : 0),
                      real ? kPiece : 0);
    }
  }

  __device__ __forceinline__ uint16_t* slots() const {
    return reinterpret_cast<uint16_t*>(shared_ + derived_.slots_offset);
  }

  // A warp makes 32 pixels of 32 channels at a time. Rows past the list's end hold anything, and are dropped.
  __device__ __forceinline__ void expand(int chunk) const {
    const int lane = thread() % kWarp;
    const int pitch = derived_.input_pitch;
    const auto left = ptx::LaneSource::left(lane);
    const auto right = ptx::LaneSource::right(lane);
    const uint32_t filters = address(derived_.filters_offset + right.row * pitch + right.piece * kPiece);
    const Clamp<kType> clamp(args_.expansion_activation);
    float bias[kVector];
    const auto* table = reinterpret_cast<const float*>(shared_ + table_offset(chunk));
    load_floats<kVector>(floats_at(table), (kTaps + 1) * kChunk + lane % 4 * kVector, bias);

#pragma unroll 1
    for (int first = thread() / kWarp * kWarp; first < input_pixels_; first += kDepthwiseThreads) {
      const uint32_t pixels =
          address(derived_.input_offset + (first + left.row) * pitch + left.piece * kPiece);
      float sums[32];  // [two tiles of 16 pixels][four tiles of 8 channels][4]
#pragma unroll
      for (int i = 0; i < 32; ++i) sums[i] = bias[i / 4 % 4 * 2 + i % 2];
      const auto step = [&](int offset) {
        uint32_t a[2][4], b[2][4];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          ptx::load_matrices(a[half], pixels + half * 16 * pitch + offset);
          ptx::load_matrices(b[half], filters + half * 16 * pitch + offset);
        }
#pragma unroll
        for (int i = 0; i < 8; ++i)
          ptx::multiply_add<kType>(&sums[4 * i], a[i / 4], &b[i / 2 % 2][i % 2 * 2]);
      };
      // Outside the loop, the first step reads the bias where it lies.
      step(0);
#pragma unroll 1
      for (int offset = 2 * kPiece; offset + kPiece < pitch; offset += 2 * kPiece) step(offset);

      const auto store = [&](auto finish) {
#pragma unroll
        for (int eighth = 0; eighth < 4; ++eighth) {
          const int pixel = first + eighth * 8 + lane / 4;
          const auto word = [&](int tile) {
            const float* pair = &sums[eighth / 2 * 16 + tile * 4 + eighth % 2 * 2];
            return finish(pack_pair<kType>(pair[0], pair[1]));
          };
          const uint4 words{word(0), word(1), word(2), word(3)};
          auto* const place = reinterpret_cast<uint4*>(shared_ + slots()[pixel] * kPixelBytes) + lane % 4;
          if (pixel < input_pixels_) *place = words;
        }
      };
      if (Clamp<kType>::covers(args_.expansion_activation)) {
        store(clamp);
      } else {
        activate_fast(args_.expansion_activation, sums);
        store([](uint32_t pair) { return pair; });
      }
    }
  }

  // Returns the sums of the results that this thread stored.
  __device__ __forceinline__ float2 convolve(int chunk) const {
    constexpr int kPairs = kChunk / 2;
    const int pair = thread() % kPairs;
    const auto* table = reinterpret_cast<const float2*>(shared_ + table_offset(chunk)) + pair;
    float2 weights[kTaps];
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) weights[tap] = table[tap * kPairs];

    const int channel = chunk * kChunk + 2 * pair;
    float2 totals{};
#pragma unroll 1
    for (int item = thread() / kPairs; item < args_.tiling.rows * args_.tiling.strips;
         item += kDepthwiseThreads / kPairs) {
      int strip = item;
      const int row = derived_.rows.peel(strip);
      const int valid = sizes_.result_width - left_ - strip * kStrip;
      if (top_ + row >= sizes_.result_height || valid <= 0 || channel >= sizes_.channels) continue;

      const float2 bias = table[kTaps * kPairs];
      float sums[2 * kStrip];
#pragma unroll
      for (int i = 0; i < 2 * kStrip; ++i) sums[i] = i % 2 == 0 ? bias.x : bias.y;
#pragma unroll
      for (int r = 0; r < kSize; ++r) {
        const uint32_t* source = reinterpret_cast<const uint32_t*>(shared_) +
                                 slot(row * kStride + r, strip * kStrip * kStride) * kPairs + pair;
#pragma unroll
        for (int column = 0; column < (kStrip - 1) * kStride + kSize; ++column) {
          const float2 value = unpack_pair<kType>(source[column * kPairs]);
#pragma unroll
          for (int i = 0; i < kStrip; ++i) {
            const int s = column - i * kStride;
            if (s < 0 || s >= kSize) continue;
            sums[2 * i] += value.x * weights[r * kSize + s].x;
            sums[2 * i + 1] += value.y * weights[r * kSize + s].y;
          }
        }
      }
      const int pixel =
          (image_ * sizes_.result_height + top_ + row) * sizes_.result_width + left_ + strip * kStrip;
      finish_strip(sums, pixel, channel, valid, totals);
    }
    return totals;
  }

  __device__ __forceinline__ void finish_strip(float (&sums)[2 * kStrip], int pixel, int channel, int valid,
                                               float2& totals) const {
    const Epilogue& epilogue = args_.epilogue;
    const auto word = [&](const Tensor& tensor, int pitch, int i) -> uint32_t& {
      return reinterpret_cast<uint32_t&>(element<uint16_t>(tensor, (pixel + i) * pitch + channel));
    };
    if (Clamp<kType>::covers(epilogue.activation) && epilogue.order == ir::Residual::none &&
        args_.hidden == 0) {
      const Clamp<kType> clamp(epilogue.activation);
#pragma unroll
      for (int i = 0; i < kStrip; ++i) {
        if (i < valid)
          word(epilogue.y, epilogue.y_pitch, i) = clamp(pack_pair<kType>(sums[2 * i], sums[2 * i + 1]));
      }
      return;
    }
    const auto add_residual = [&](ir::Residual when) {
      if (epilogue.order != when) return;
#pragma unroll
      for (int i = 0; i < kStrip; ++i) {
        const float2 value =
            unpack_pair<kType>(word(epilogue.residual, epilogue.residual_pitch, min(i, valid - 1)));
        sums[2 * i] += value.x;
        sums[2 * i + 1] += value.y;
      }
    };
    add_residual(ir::Residual::before);
    activate_fast(epilogue.activation, sums);
    add_residual(ir::Residual::after);
#pragma unroll
    for (int i = 0; i < kStrip; ++i) {
      if (i >= valid) continue;
      word(epilogue.y, epilogue.y_pitch, i) = pack_pair<kType>(sums[2 * i], sums[2 * i + 1]);
      totals.x += sums[2 * i];
      totals.y += sums[2 * i + 1];
    }
  }

  // Four lanes share a hidden unit, each with eight of the channels.
  __device__ __forceinline__ void squeeze(int chunk, float2 sums) const {
    constexpr int kUnitsAtOnce = kDepthwiseThreads / 4;
    __shared__ __align__(16) float by_warp[kWarps][kChunk];
    const int lane = thread() % kWarp;
    const int channel = lane % 4 * kVector;
    const auto fetch = [&](int first, float* weights) {
      const int unit = min(first + thread() / 4, args_.hidden - 1);
      load_floats<kVector>(floats_at(args_.squeeze_weights), (chunk * args_.hidden + unit) * kChunk + channel,
                           weights);
    };
    float weights[kVector], next_weights[kVector];
    fetch(0, weights);
    fetch(kUnitsAtOnce, next_weights);
    sums.x += __shfl_xor_sync(kAllLanes, sums.x, kChunk / 2);
    sums.y += __shfl_xor_sync(kAllLanes, sums.y, kChunk / 2);
    if (lane < kChunk / 2) reinterpret_cast<float2*>(by_warp[thread() / kWarp])[lane] = sums;
    __syncthreads();

    float totals[kVector] = {};
#pragma unroll
    for (const auto& partial : by_warp) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) totals[i] += partial[channel + i];
    }
#pragma unroll 1
    for (int first = 0; first < args_.hidden; first += kUnitsAtOnce) {
      float term = 0;
#pragma unroll
      for (int i = 0; i < kVector; ++i) term += totals[i] * std::exchange(weights[i], next_weights[i]);
      if (first + 2 * kUnitsAtOnce < args_.hidden) fetch(first + 2 * kUnitsAtOnce, next_weights);
      term += __shfl_xor_sync(kAllLanes, term, 1);
      term += __shfl_xor_sync(kAllLanes, term, 2);
      const int unit = first + thread() / 4;
      if (channel == 0 && unit < args_.hidden)
        args_.squeeze_terms[(tile_ * derived_.chunks + chunk) * args_.hidden + unit] = term;
    }
  }

  const DepthwiseArguments& args_;
  const DepthwiseSizes& sizes_;
  const Derived& derived_;
  std::byte* shared_;
  int first_chunk_, tile_, image_, top_, left_;  // The tile is counted over all images.
  int input_pixels_ = 0;
};

template <DType kType, int kSize, int kStride>
__global__ void __launch_bounds__(kDepthwiseThreads, depthwise_blocks(kSize))
    depthwise_kernel(const __grid_constant__ DepthwiseArguments args,
                     const __grid_constant__ Derived derived) {
  extern __shared__ __align__(128) std::byte shared[];
  Block<kType, kSize, kStride>(args, derived, shared).run();
}

template <DType kType>
auto* kernel_for(int size, int stride) {
  if (size == 3) return stride == 1 ? depthwise_kernel<kType, 3, 1> : depthwise_kernel<kType, 3, 2>;
  if (size == 5) return stride == 1 ? depthwise_kernel<kType, 5, 1> : depthwise_kernel<kType, 5, 2>;
  return depthwise_kernel<kType, 7, 1>;
}

}  // namespace

void launch_depthwise(const DepthwiseArguments& args, cudaStream_t stream) {
  const DepthwiseTiling& tiling = args.tiling;
  const int chunk_groups = ceil_div(args.chunks(), tiling.chunks);
  const Derived derived{chunk_groups,          args.tiles_across(),    args.tiles_down(),
                        tiling.rows,           tiling.halo_columns(),  2 * tiling.input_steps,
                        args.chunks(),         tiling.halo_rows(),     tiling.halo_pitch(),
                        tiling.input_pitch(),  tiling.tables_offset(), tiling.filters_offset(),
                        tiling.input_offset(), tiling.slots_offset()};
  const unsigned blocks = args.sizes.images * args.tiles_down() * args.tiles_across() * chunk_groups;
  launch(args.x.dtype == DType::f16 ? kernel_for<DType::f16>(tiling.size, tiling.stride)
                                    : kernel_for<DType::bf16>(tiling.size, tiling.stride),
         {blocks, kDepthwiseThreads, static_cast<size_t>(tiling.shared_bytes())}, stream, args, derived);
}

}  // namespace darter::cuda
