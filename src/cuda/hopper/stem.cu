// Convolution of an image of a few channels, with its activation and max-pool, on the tensor cores.
//
// Layout: a block converts a patch of the input, whatever its type and strides, into rows of pixels that are
// padded to 8 / stride_x channels. The windows of neighbouring outputs then start 16 bytes apart, as the rows
// of an unswizzled wgmma operand do, so the patch is the im2col matrix of each row of taps without being
// expanded. The filters are the product's rows and 120 pixels its columns. A thread holds the same pixels of
// every output row, so the pool runs in registers.
// Warps: all load the patch. Then each of two warpgroups takes half of the block's rows.
// Barriers: one for the weights' copy, and one __syncthreads() for the patch.
#include "cuda/common/launch.cuh"
#include "cuda/common/ptx/wgmma.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/hopper/epilogue.cuh"
#include "cuda/hopper/stem.h"

namespace darter::cuda {
namespace {

constexpr int kBlock = 256;
constexpr int kGroups = kStemColumns / 8;  // A lane holds two pixels of each group of eight.

struct Block {
  int image, first_filter;
  int row, column;            // The first of the output.
  int conv_row, conv_column;  // The first of the convolution.
  uint32_t patch, weights;

  DARTER_DEVICE Block(const StemArguments& arguments, uint32_t shared)
      : patch(shared), weights(shared + arguments.patch_bytes()) {
    const int across = arguments.pooled ? kStemPooledColumns : kStemColumns;
    const int column_tiles = (arguments.output_width + across - 1) / across;
    const int row_tiles = (arguments.output_height + arguments.block_rows - 1) / arguments.block_rows;
    int index = static_cast<int>(blockIdx.x);
    first_filter = index % arguments.filter_tiles * 64;
    index /= arguments.filter_tiles;
    column = index % column_tiles * across;
    index /= column_tiles;
    row = index % row_tiles * arguments.block_rows;
    image = index / row_tiles;
    conv_row = arguments.pooled ? 2 * row - arguments.pool_pad_y : row;
    conv_column = arguments.pooled ? 2 * column - arguments.pool_pad_x : column;
  }
};

// A thread keeps to one column of the patch. With stride 1 there are threads for two rows at a time.
template <DType kType, class Source, int kStride>
DARTER_DEVICE void load_patch(const StemArguments& arguments, const Block& block) {
  constexpr int kChannels = 8 / kStride;
  constexpr int kRowStep = 2 / kStride;
  constexpr int kBatch = 52 / kChannels;  // Rows that a thread has in flight.
  using Pixel = std::conditional_t<kStride == 2, uint2, uint4>;
  const int across = arguments.row_units() * kStride;
  const int column = static_cast<int>(threadIdx.x) % (kBlock / kRowStep);
  if (column >= across) return;
  const int rows = arguments.patch_rows();
  const int top = block.conv_row * arguments.stride_y - arguments.pad_y;
  const int x = block.conv_column * kStride - arguments.pad_x + column;
  const unsigned height = x >= 0 && x < arguments.width ? min(arguments.height, max(top + rows, 0)) : 0;
  int row = static_cast<int>(threadIdx.x) / (kBlock / kRowStep);
  const Source* from = reinterpret_cast<const Source*>(arguments.input) +
                       block.image * arguments.image_stride + (top + row) * arguments.row_stride +
                       x * arguments.column_stride;
  Pixel* to = static_cast<Pixel*>(__cvta_shared_to_generic(block.patch)) + column;

#pragma unroll 1
  for (; row < rows; row += kBatch * kRowStep) {
    Source values[kBatch][kChannels];
#pragma unroll
    for (int i = 0; i < kBatch; ++i, from += kRowStep * arguments.row_stride) {
      const bool inside = static_cast<unsigned>(top + row + i * kRowStep) < height;
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        values[i][channel] =
            inside && channel < arguments.channels ? from[channel * arguments.channel_stride] : Source{};
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const auto pair = [&](int j) -> uint32_t {
        if constexpr (sizeof(Source) == 4) {
          return pack_pair<kType>(values[i][j], values[i][j + 1]);
        } else {
          return values[i][j] | static_cast<uint32_t>(values[i][j + 1]) << 16;
        }
      };
      Pixel pixel{pair(0), pair(2)};
      if constexpr (kStride == 1) pixel = {pair(0), pair(2), pair(4), pair(6)};
      if (row + i * kRowStep < rows) to[(row + i * kRowStep) * across] = pixel;
    }
  }
}

// One row of the convolution, activated. Rows g and g + 8 of a warp are packed as filters 2g and 2g + 1, so
// pairs[2j + i] holds two neighbouring channels of pixel 8j + 2 (lane % 4) + i.
template <DType kType>
DARTER_DEVICE void convolve_row(const StemArguments& arguments, const Block& block, int conv_row, float2 bias,
                                uint32_t (&pairs)[2 * kGroups]) {
  float sums[4 * kGroups];
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) sums[i] = i % 4 < 2 ? bias.x : bias.y;
  const int row_bytes = arguments.row_units() * 16;
  uint64_t a = wgmma::blocked(block.weights, kStemStepBytes / 2, 128);
  uint64_t b =
      wgmma::blocked(block.patch + (conv_row - block.conv_row) * arguments.stride_y * row_bytes, 16, 128);
  const int steps = arguments.taps_y * arguments.steps_a_tap;
  wgmma::pin(sums);
#pragma unroll 1
  for (int step = 0, across = 0; step < steps; ++step) {
    wgmma::begin();
    wgmma::multiply<kType>(sums, a, wgmma::advanced(b, 32 * across));
    wgmma::commit();
    a = wgmma::advanced(a, kStemStepBytes);
    const bool wraps = ++across == arguments.steps_a_tap;
    b = wgmma::advanced(b, wraps ? row_bytes : 0);
    across = wraps ? 0 : across;
  }
  wgmma::wait<0>();
  wgmma::pin(sums);
  with_kind(arguments.epilogue, [&]<Epilogue::Kind kKind>() {
  // In parts, because a general activation's branches need room for a second copy of their values.
#pragma unroll
    for (int first = 0; first < 4 * kGroups; first += 12) {
      float values[12];
      uint32_t results[6] = {};
#pragma unroll
      for (int i = 0; i < 12; ++i) values[i] = sums[first + i / 4 * 4 + i % 2 * 2 + i % 4 / 2];
      finish_pairs<kType, kKind>(arguments.epilogue, values, results);
#pragma unroll
      for (int i = 0; i < 6; ++i) pairs[first / 2 + i] = results[i];
    }
  });
}

// Stores a lane's two neighbouring channels, as they are or rounded to u8.
template <DType kType, bool kRounds>
class Output {
 public:
  using Pair = std::conditional_t<kRounds, uint16_t, uint32_t>;

  DARTER_DEVICE Output(const StemArguments& arguments, int filter) : arguments_(arguments), filter_(filter) {
    const Rounding& rounding = arguments.rounding;
    if (kRounds && rounding.factors != nullptr && filter < arguments.filters)
      factors_ = __ldg(reinterpret_cast<const float2*>(rounding.factors + filter));
    factors_ = {factors_.x * rounding.per_step, factors_.y * rounding.per_step};
  }

  DARTER_DEVICE Pair* at(int image, int row, int column) const {
    const int64_t pixel =
        (int64_t{image} * arguments_.output_height + row) * arguments_.output_width + column;
    return reinterpret_cast<Pair*>(bytes_of(arguments_.epilogue.y) +
                                   sizeof(Pair) / 2 * (pixel * arguments_.epilogue.y_pitch + filter_));
  }

  DARTER_DEVICE Pair stored(uint32_t pair) const {
    if constexpr (!kRounds) return pair;
    const float2 values = unpack_pair<kType>(pair);
    // Unlike step_of(), this lets the zero point decide ties, which the products' rounding has moved anyway.
    const auto zero = static_cast<float>(arguments_.rounding.zero);
    return pack_two_saturated(__float2int_rn(fmaf(values.x, factors_.x, zero)),
                              __float2int_rn(fmaf(values.y, factors_.y, zero)));
  }

 private:
  const StemArguments& arguments_;
  const int filter_;
  float2 factors_{1, 1};
};

template <DType kType, bool kRounds>
DARTER_DEVICE void convolve(const StemArguments& arguments, const Block& block, int warp) {
  const int warps_a_row = 4 / arguments.stacked_rows;
  const int filter = block.first_filter + warp % warps_a_row * 16 + ptx::lane_index() / 4 * 2;
  const int column = block.column + ptx::lane_index() % 4 * 2;
  const float2 bias = __ldg(reinterpret_cast<const float2*>(arguments.epilogue.bias + filter));
  const Output<kType, kRounds> output(arguments, filter);
  const int end = min(block.row + arguments.block_rows, arguments.output_height);
#pragma unroll 1
  for (int first = block.row + warp / 4 * arguments.stacked_rows; first < end;
       first += 2 * arguments.stacked_rows) {
    uint32_t pairs[2 * kGroups];
    convolve_row<kType>(arguments, block, first, bias, pairs);
    const int row = first + warp % 4 / warps_a_row;
    const int columns = row < end && filter < arguments.filters ? arguments.output_width - column : 0;
    auto* to = output.at(block.image, row, column);
    const int pitch = ptx::opaque(arguments.epilogue.y_pitch / 2);
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const int offset = i / 2 * 8 + i % 2;
      if (offset < columns) to[offset * pitch] = output.stored(pairs[i]);
    }
  }
}

template <DType kType, bool kRounds>
DARTER_DEVICE void convolve_and_pool(const StemArguments& arguments, const Block& block, int warp) {
  const int lane = ptx::lane_index();
  const int filter = block.first_filter + warp % 4 * 16 + lane / 4 * 2;
  const float2 bias = __ldg(reinterpret_cast<const float2*>(arguments.epilogue.bias + filter));
  const Output<kType, kRounds> output(arguments, filter);
  const int half = (arguments.block_rows + 1) / 2;
  const int begin = block.row + warp / 4 * half;
  const int end = min(min(begin + half, block.row + arguments.block_rows), arguments.output_height);
  const int columns =
      filter < arguments.filters ? min(kStemPooledColumns, arguments.output_width - block.column) : 0;
  const uint32_t lowest = pack_pair<kType>(-INFINITY, -INFINITY);
  if (begin >= end) return;

  uint32_t running[kGroups];
#pragma unroll
  for (uint32_t& pair : running) pair = lowest;
#pragma unroll 1
  for (int i = 0; i <= 2 * (end - begin); ++i) {
    const int conv_row = 2 * begin - arguments.pool_pad_y + i;
    uint32_t pairs[2 * kGroups];
    convolve_row<kType>(arguments, block, conv_row, bias, pairs);
    const unsigned width = conv_row >= 0 && conv_row < arguments.conv_height ? arguments.conv_width : 0;
    const int conv_column = ptx::opaque(block.conv_column + lane % 4 * 2);
    const auto pixel = [&](int group, int odd) {
      const uint32_t pair = pairs[2 * group + odd];
      return static_cast<unsigned>(conv_column + 8 * group + odd) < width ? pair : lowest;
    };
    // An even row ends one window and begins the next.
    const bool ends = i > 0 && i % 2 == 0;
    auto* to = output.at(block.image, begin + i / 2 - 1, block.column + lane % 4);
    const int pitch = ptx::opaque(arguments.epilogue.y_pitch / 2);
    const int stored = ends ? columns - lane % 4 : 0;
    uint32_t even = pixel(0, 0);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const uint32_t next_even = group + 1 < kGroups ? pixel(group + 1, 0) : lowest;
      const uint32_t third = __shfl_sync(~0U, lane % 4 == 0 ? next_even : even, lane + 1, 4);
      const uint32_t across = larger_pair<kType>(larger_pair<kType>(even, pixel(group, 1)), third);
      const uint32_t window = larger_pair<kType>(running[group], across);
      if (4 * group < stored) to[4 * group * pitch] = output.stored(window);
      running[group] = ends ? across : window;
      even = next_even;
    }
  }
}

template <DType kType, bool kPooled, bool kRounds>
__global__ void __launch_bounds__(kBlock, 2) stem(const __grid_constant__ StemArguments arguments) {
  extern __shared__ __align__(1024) std::byte shared[];
  release_dependents();
  const Block block(arguments, ptx::shared_address(shared));
  const uint32_t barrier = block.weights + arguments.weight_bytes();
  if (threadIdx.x == 0) {
    ptx::init_barrier(barrier, 1);
    ptx::publish_barriers();
    ptx::expect_bytes(barrier, arguments.weight_bytes());
    ptx::load_bytes(block.weights,
                    arguments.weights + int64_t{block.first_filter / 64} * arguments.weight_bytes(),
                    arguments.weight_bytes(), barrier);
  }
  wait_for_inputs();
  if (arguments.wide_input) {
    arguments.stride_x == 2 ? load_patch<kType, float, 2>(arguments, block)
                            : load_patch<kType, float, 1>(arguments, block);
  } else {
    arguments.stride_x == 2 ? load_patch<kType, uint16_t, 2>(arguments, block)
                            : load_patch<kType, uint16_t, 1>(arguments, block);
  }
  ptx::publish_shared();
  __syncthreads();
  ptx::wait(barrier, 0);
  if constexpr (kPooled) {
    convolve_and_pool<kType, kRounds>(arguments, block, ptx::warp_index());
  } else {
    convolve<kType, kRounds>(arguments, block, ptx::warp_index());
  }
}

template <DType kType>
auto* kernel_for(const StemArguments& arguments) {
  if (arguments.epilogue.y.dtype == DType::u8)
    return arguments.pooled ? stem<kType, true, true> : stem<kType, false, true>;
  return arguments.pooled ? stem<kType, true, false> : stem<kType, false, false>;
}

}  // namespace

void launch_stem(DType dtype, const StemArguments& arguments, int images, cudaStream_t stream) {
  const int across = arguments.pooled ? kStemPooledColumns : kStemColumns;
  const int blocks = images * arguments.filter_tiles * ((arguments.output_width + across - 1) / across) *
                     ((arguments.output_height + arguments.block_rows - 1) / arguments.block_rows);
  const auto kernel =
      dtype == DType::f16 ? kernel_for<DType::f16>(arguments) : kernel_for<DType::bf16>(arguments);
  launch(kernel, {dim3(blocks), dim3(kBlock), static_cast<size_t>(arguments.shared_bytes())}, stream,
         arguments);
}

}  // namespace darter::cuda
