// Implicit GEMM on mma.sync and cp.async.
//
// A block of four warps makes one tile, each warp a square or nearly square quarter of it. A stage holds a
// row of 128 bytes of depth for each of the tile's pixels and then each of its filters; piece p of row r lies
// at p xor (r % 8), so that ldmatrix meets no bank conflict. Every thread copies one column of pieces, and
// padding arrives as zeros. One barrier a step says both that the oldest stage has landed and that the stage
// before it is free to be filled again.
//
// The sums then pass through shared memory as f32 [pixels][filters], so that the epilogue moves whole
// vectors.
#include "cuda/common/epilogue.cuh"
#include "cuda/common/fast_activation.cuh"
#include "cuda/common/ptx/sm80.cuh"
#include "cuda/common/window.cuh"
#include "cuda/mma/gemm.h"

namespace darter::cuda {
namespace {

using ptx::kPiece;

// Blocks on a multiprocessor. Only Hopper's shared memory holds enough to be worth fewer registers.
#if __CUDA_ARCH__ == 900
constexpr int kSmallTileBlocks = 4;
#else
constexpr int kSmallTileBlocks = 3;
#endif

constexpr int kBlock = 128;
constexpr int kStepPieces = kMmaStepBytes / kPiece;
constexpr int kRowsAtOnce = kBlock / kStepPieces;
// Floats after each row of sums, which keep a warp's stores on different banks.
constexpr int kSumPadding = 8;

// Distances in the operands count pieces.
struct MmaArguments {
  const uint4 *x, *weights, *gates;
  int x_pitch, x_product_stride;
  WindowAxis rows, columns;
  Divisor result_rows, result_columns, window_columns, tap_pieces, gated_pixels;
  int pixels, filters, pieces, split_steps;
  Divisor filter_tiles, pixel_tiles, splits;
  Epilogue epilogue;
  int product_pixels, product_channels, split_pixels;
  bool vector_epilogue, backwards;
  bool reuses_x, reuses_weights;  // Whether a multiprocessor reads the same bytes again soon.
};

// Zeros unless `real`, and through the L1 cache if `reused`.
__device__ __forceinline__ void copy_piece(uint32_t to, const uint4* from, bool real, bool reused) {
  const int valid = real ? kPiece : 0;
  reused ? ptx::copy_async_cached(to, from, valid) : ptx::copy_async(to, from, valid);
}

template <DType kType>
__device__ __forceinline__ void multiply_pairs(uint32_t& value, uint32_t factor) {
  if constexpr (kType == DType::f16) {
    asm("mul.f16x2 %0, %0, %1;" : "+r"(value) : "r"(factor));
  } else {
    // Ampere has no plain product of bf16, and adding -0 changes nothing.
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(value) : "r"(factor), "r"(0x80008000));
  }
}

template <DType kType, int kPixels, int kFilters, int kStages>
class Block {
 public:
  __device__ __forceinline__ Block(const MmaArguments& args, std::byte* shared)
      : args_(args), shared_(shared) {
    int index = block_index(args.backwards);
    first_filter_ = args.filter_tiles.peel(index) * kFilters;
    first_pixel_ = args.pixel_tiles.peel(index) * kPixels;
    split_ = args.splits.peel(index);
    product_ = index;
  }

  __device__ __forceinline__ void run() {
    const int first_step = split_ * args_.split_steps;
    const int steps = min(args_.split_steps, ceil_div(args_.pieces, kStepPieces) - first_step);
    locate_windows();
    wait_for_inputs();
    prefetch_residual();

    float sums[kRowTiles][kColumnTiles][4] = {};
    int stage = 1;
    // The first turns only fill the pipeline.
#pragma unroll 1
    for (int step = 1 - kStages; step < steps; ++step) {
      if (step >= 0) {
        if (kType != DType::f32 && args_.gates != nullptr) wait_and_apply_gates(stage, first_step + step);
        ptx::wait_for_groups<kStages - 2>();
        __syncthreads();
      }
      const int ahead = step + kStages - 1;
      if (ahead < steps) load_stage(stage == 0 ? kStages - 1 : stage - 1, first_step + ahead);
      ptx::commit_copies();
      if (step >= 0) multiply(stage, sums);
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    // Blocks of the next kernel that started earlier would crowd onto the multiprocessors that had room then.
    release_dependents();
    __syncthreads();
    stage_sums(sums);
    __syncthreads();
    args_.vector_epilogue ? store_vectors() : store_elements();
  }

 private:
  static constexpr int kWarpColumns = kFilters >= 64 ? 2 : 1;
  static constexpr int kRowTiles = kPixels * kWarpColumns / 4 / 16;
  static constexpr int kColumnTiles = kFilters / kWarpColumns / 8;
  static constexpr int kWindows = kPixels / kRowsAtOnce;
  static constexpr int kStageBytes = (kPixels + kFilters) * kMmaStepBytes;
  static constexpr int kSumPitch = kFilters + kSumPadding;

  __device__ __forceinline__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ __forceinline__ static int warp_row() {
    return thread() / kWarp / kWarpColumns * kRowTiles * 16;
  }
  __device__ __forceinline__ static int warp_column() {
    return thread() / kWarp % kWarpColumns * kColumnTiles * 8;
  }
  __device__ __forceinline__ static int swizzled(int row, int piece) {
    return row * kMmaStepBytes + (piece ^ (row & 7)) * kPiece;
  }
  // Of the thread's piece in the i-th row that it copies.
  __device__ __forceinline__ static int own_offset(int stage, int i) {
    return stage * kStageBytes + swizzled(thread() / kStepPieces, thread() % kStepPieces) +
           i * kRowsAtOnce * kMmaStepBytes;
  }
  // Rows past the end repeat the last one, and their sums are dropped.
  __device__ __forceinline__ int own_pixel(int i) const {
    return min(first_pixel_ + thread() / kStepPieces + i * kRowsAtOnce, args_.pixels - 1);
  }

  __device__ __forceinline__ void locate_windows() {
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      int image = own_pixel(i);
      left_[i] = args_.columns.source(args_.result_columns.peel(image), 0);
      top_[i] = args_.rows.source(args_.result_rows.peel(image), 0);
      corner_[i] = product_ * args_.x_product_stride +
                   ((image * args_.rows.extent + top_[i]) * args_.columns.extent + left_[i]) * args_.x_pitch;
    }
  }

  __device__ __forceinline__ void load_stage(int stage, int step) const {
    // Or the compiler keeps every filter's offset in a register of its own.
    int first_filter = first_filter_ + thread() / kStepPieces;
    asm volatile("" : "+r"(first_filter));
    const uint32_t base = ptx::shared_address(shared_);
    const int piece = step * kStepPieces + thread() % kStepPieces;
    const bool real = piece < args_.pieces;
    int tap = piece;
    const int channel = args_.tap_pieces.peel(tap);
    const int across = args_.window_columns.peel(tap) * args_.columns.dilation;
    const int down = tap * args_.rows.dilation;
    const int shift = (down * args_.columns.extent + across) * args_.x_pitch + channel;
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      const bool inside =
          real && args_.rows.inside(top_[i] + down) && args_.columns.inside(left_[i] + across);
      copy_piece(base + own_offset(stage, i), args_.x + (inside ? corner_[i] + shift : 0), inside,
                 args_.reuses_x);
    }
#pragma unroll
    for (int i = 0; i < kFilters / kRowsAtOnce; ++i) {
      // Repeating the last filter instead would have every block queue for the same line of L2.
      const int filter = first_filter + i * kRowsAtOnce;
      const bool inside = real && filter < args_.filters;
      copy_piece(base + own_offset(stage, kWindows + i),
                 args_.weights + (inside ? (product_ * args_.filters + filter) * args_.pieces + piece : 0),
                 inside, args_.reuses_weights);
    }
  }

  // Each thread applies the gates to the pieces that it copied itself, which need no barrier. Under a
  // pointwise window a pixel's column is its number.
  __device__ __forceinline__ void wait_and_apply_gates(int stage, int step) const {
    constexpr int kBatch = 4;
    const int piece = min(step * kStepPieces + thread() % kStepPieces, args_.pieces - 1);
#pragma unroll
    for (int first = 0; first < kWindows; first += kBatch) {
      uint4 gates[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        gates[i] = args_.gates[args_.gated_pixels.divide(left_[first + i]) * args_.pieces + piece];
      ptx::wait_for_groups<kStages - 2>();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        auto& place = *reinterpret_cast<uint4*>(shared_ + own_offset(stage, first + i));
        uint4 value = place;
        multiply_pairs<kType>(value.x, gates[i].x);
        multiply_pairs<kType>(value.y, gates[i].y);
        multiply_pairs<kType>(value.z, gates[i].z);
        multiply_pairs<kType>(value.w, gates[i].w);
        place = value;
      }
    }
  }

  __device__ __forceinline__ void load_fragment(uint32_t (&to)[4], int stage, int row, int piece) const {
    ptx::load_matrices(to, ptx::shared_address(shared_) + stage * kStageBytes + swizzled(row, piece));
    if constexpr (kType == DType::f32) {
      // The tensor cores would truncate, which biases every sum.
#pragma unroll
      for (uint32_t& word : to) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
    }
  }

  __device__ __forceinline__ void multiply(int stage, float (&sums)[kRowTiles][kColumnTiles][4]) const {
    const auto left = ptx::LaneSource::left(thread() % kWarp);
    const auto right = ptx::LaneSource::right(thread() % kWarp);
#pragma unroll
    for (int piece = 0; piece < kStepPieces; piece += 2) {
      uint32_t a[kRowTiles][4], b[kColumnTiles / 2][4];
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i)
        load_fragment(a[i], stage, warp_row() + 16 * i + left.row, piece + left.piece);
#pragma unroll
      for (int j = 0; j < kColumnTiles / 2; ++j) {
        load_fragment(b[j], stage, kPixels + warp_column() + 16 * j + right.row, piece + right.piece);
      }
#pragma unroll
      for (int j = 0; j < kColumnTiles; ++j) {
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) ptx::multiply_add<kType>(sums[i][j], a[i], &b[j / 2][j % 2 * 2]);
      }
    }
  }

  __device__ __forceinline__ float* staged(int row, int column) const {
    return reinterpret_cast<float*>(shared_) + row * kSumPitch + column;
  }

  __device__ __forceinline__ void stage_sums(const float (&sums)[kRowTiles][kColumnTiles][4]) const {
    const int lane = thread() % kWarp;
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) {
#pragma unroll
      for (int j = 0; j < kColumnTiles; ++j) {
        const float* pair = &sums[i / 2][j][i % 2 * 2];
        *reinterpret_cast<float2*>(
            staged(warp_row() + 8 * i + lane / 4, warp_column() + 8 * j + lane % 4 * 2)) = {pair[0], pair[1]};
      }
    }
  }

  __device__ __forceinline__ int result_pixel(int row) const {
    return split_ * args_.split_pixels + product_ * args_.product_pixels + first_pixel_ + row;
  }
  __device__ __forceinline__ int result_channel(int column) const {
    return product_ * args_.product_channels + first_filter_ + column;
  }

  // The epilogue has few loads in flight, so they had better find their lines in L2.
  __device__ __forceinline__ void prefetch_residual() const {
    const Epilogue& epilogue = args_.epilogue;
    if (epilogue.order == ir::Residual::none || thread() >= min(kPixels, args_.pixels - first_pixel_)) return;
    const int bytes = size_of(epilogue.residual.dtype);
    const auto* row = static_cast<const std::byte*>(epilogue.residual.data) +
                      int64_t{result_pixel(thread()) * epilogue.residual_pitch + result_channel(0)} * bytes;
    for (int offset = 0; offset < min(kFilters, args_.filters - first_filter_) * bytes; offset += 64) {
      ptx::prefetch_sector_to_l2(row + offset);
    }
  }

  __device__ __forceinline__ void store_vectors() const {
    constexpr int kVectors = kFilters / kVector;
    constexpr int kRowStep = kBlock / kVectors;
    constexpr int kBatch = kType == DType::f32 ? 2 : 4;
    const Epilogue& epilogue = args_.epilogue;
    const int column = thread() % kVectors * kVector;
    if (first_filter_ + column >= args_.filters) return;
    const int channel = result_channel(column);
    const int rows = min(kPixels, args_.pixels - first_pixel_);
    float bias[kVector] = {};
    if (epilogue.bias != nullptr) load_floats<kVector>(floats_at(epilogue.bias), channel, bias);

#pragma unroll 1
    for (int first = thread() / kVectors; first < rows; first += kBatch * kRowStep) {
      Fetched<kVector> residual[kBatch];
      float values[kBatch * kVector];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int row = first + i * kRowStep;
        if (epilogue.order != ir::Residual::none) {
          residual[i].fetch(epilogue.residual,
                            result_pixel(min(row, rows - 1)) * epilogue.residual_pitch + channel);
        }
        load_floats<kVector>(floats_at(staged(row, column)), 0, &values[i * kVector]);
#pragma unroll
        for (int c = 0; c < kVector; ++c) values[i * kVector + c] += bias[c];
      }
      const auto add_residual = [&](ir::Residual when) {
        if (epilogue.order != when) return;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          float terms[kVector];
          residual[i].unpack(epilogue.residual.dtype, terms);
#pragma unroll
          for (int c = 0; c < kVector; ++c) values[i * kVector + c] += terms[c];
        }
      };
      add_residual(ir::Residual::before);
      if constexpr (kType == DType::f32) {
        activate(epilogue.activation, values);
      } else {
        activate_fast(epilogue.activation, values);
      }
      add_residual(ir::Residual::after);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int row = first + i * kRowStep;
        if (row < rows)
          store_floats<kVector>(epilogue.y, result_pixel(row) * epilogue.y_pitch + channel,
                                &values[i * kVector]);
      }
    }
  }

  __device__ __forceinline__ void store_elements() const {
    const int column = thread() % kFilters;
    if (first_filter_ + column >= args_.filters) return;
#pragma unroll 1
    for (int row = thread() / kFilters; row < min(kPixels, args_.pixels - first_pixel_);
         row += kBlock / kFilters) {
      finish_element(args_.epilogue, result_pixel(row), result_channel(column), *staged(row, column));
    }
  }

  const MmaArguments& args_;
  std::byte* shared_;
  int product_, split_, first_pixel_, first_filter_;
  int top_[kWindows], left_[kWindows], corner_[kWindows];  // Of the windows whose pieces this thread copies.
};

template <DType kType, int kTile>
__global__ void __launch_bounds__(kBlock, kTile == 0   ? 2
                                          : kTile == 1 ? 3
                                                       : kSmallTileBlocks)
    mma_gemm_kernel(const __grid_constant__ MmaArguments args) {
  extern __shared__ __align__(128) std::byte shared[];
  constexpr MmaTile kShape = kMmaTiles[kTile];
  Block<kType, kShape.pixels, kShape.filters, kShape.stages>(args, shared).run();
}

// The partial sums are dense [splits][pixels][channels].
__global__ void __launch_bounds__(kThreads)
    add_splits(const float* partial, int splits, int count, Divisor channels,
               const __grid_constant__ Epilogue epilogue) {
  int pixel = thread_index();
  const int channel = channels.peel(pixel);
  release_dependents();
  if (epilogue.bias != nullptr) ptx::prefetch_to_l1(epilogue.bias + channel);
  wait_for_inputs();
  if (thread_index() >= count) return;
  float sum = 0;
#pragma unroll 8
  for (int split = 0; split < splits; ++split) sum += partial[split * count + thread_index()];
  finish_element(epilogue, pixel, channel, sum);
}

template <DType kType>
auto* kernel_for(int tile) {
  static_assert(kMmaTiles.size() == 4);
  return std::array{mma_gemm_kernel<kType, 0>, mma_gemm_kernel<kType, 1>, mma_gemm_kernel<kType, 2>,
                    mma_gemm_kernel<kType, 3>}[tile];
}

}  // namespace

void launch_mma_gemm(const MmaShape& shape, const MmaTiling& tiling, const MmaOperands& operands,
                     cudaStream_t stream) {
  const MmaTile tile = kMmaTiles[tiling.tile];
  const int per_piece = kPiece / size_of(shape.dtype);
  const int pixels = static_cast<int>(shape.pixels());
  MmaArguments args{static_cast<const uint4*>(operands.x),
                    static_cast<const uint4*>(operands.weights),
                    static_cast<const uint4*>(operands.gates),
                    operands.x_pitch / per_piece,
                    operands.x_product_stride / per_piece,
                    WindowAxis::of(shape.window, 0, shape.height),
                    WindowAxis::of(shape.window, 1, shape.width),
                    shape.result_height,
                    shape.result_width,
                    shape.window.size[1],
                    shape.channels / per_piece,
                    operands.gated_pixels,
                    pixels,
                    shape.filters,
                    static_cast<int>(shape.depth() / per_piece),
                    ceil_div(shape.steps(), tiling.splits),
                    ceil_div(shape.filters, tile.filters),
                    ceil_div(pixels, tile.pixels),
                    tiling.splits,
                    operands.epilogue,
                    operands.product_pixels,
                    operands.product_channels,
                    0,
                    operands.vector_epilogue,
                    operands.backwards};
  args.reuses_x = shape.window.size[0] * shape.window.size[1] > 1 &&
                  shape.channels * size_of(shape.dtype) <= ptx::kSectorBytes;
  args.reuses_weights = shape.filters * shape.depth() * size_of(shape.dtype) <= 16 << 10;
  const int all_channels = shape.filters + (shape.products - 1) * operands.product_channels;
  auto* const partial = reinterpret_cast<float*>(operands.scratch);
  if (tiling.splits > 1) {
    args.epilogue = {.y = floats_at(partial), .y_pitch = all_channels};
    args.split_pixels = pixels + (shape.products - 1) * operands.product_pixels;
    args.vector_epilogue = shape.filters % kVector == 0;
  }

  // A short depth leaves stages unused, and more blocks fit without them.
  const size_t shared_bytes =
      std::max<size_t>(std::min(tile.stages, args.split_steps) * (tile.pixels + tile.filters) * kMmaStepBytes,
                       tile.pixels * (tile.filters + kSumPadding) * sizeof(float));
  const unsigned blocks =
      shape.products * tiling.splits * args.pixel_tiles.value() * args.filter_tiles.value();
  const auto kernel = shape.dtype == DType::f16    ? kernel_for<DType::f16>(tiling.tile)
                      : shape.dtype == DType::bf16 ? kernel_for<DType::bf16>(tiling.tile)
                                                   : kernel_for<DType::f32>(tiling.tile);
  launch(kernel, {blocks, kBlock, shared_bytes}, stream, args);
  if (tiling.splits == 1) return;
  const int count = args.split_pixels * all_channels;
  launch(add_splits, {blocks_for(count), kThreads}, stream, partial, tiling.splits, count, all_channels,
         operands.epilogue);
}

}  // namespace darter::cuda
