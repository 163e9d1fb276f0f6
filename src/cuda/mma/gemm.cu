// Implicit GEMM on mma.sync.
//
// Layout: loader.cuh describes a stage, and sums.cuh the order of the filters.
// Warps: all copy and all multiply, each for its own rectangle of the tile. Blocks are persistent, and the
// copies for a block's next job are in flight during the epilogue of this one.
// In a sliced tile, each warp instead takes one slice of every step, and a block has one job. Its warps then
// add up their sums through the stages, between two more barriers, and each finishes 16 of the pixels.
// Barriers: one for each step, which says both that its stage has landed and that the one before is free to
// be filled again. Fragments are loaded a slice of 32 bytes ahead, so the barrier comes before the last slice
// of the step before, and the tensor cores have work on either side of it.
#include "cuda/common/prologue.cuh"
#include "cuda/mma/epilogue.cuh"
#include "cuda/mma/loader.cuh"
#include "cuda/mma/splits.h"

namespace darter::cuda {
namespace {

template <DType kType, int kTile>
class Block {
 public:
  __device__ __forceinline__ Block(const MmaArguments& args, std::byte* shared)
      : args_(args), shared_(shared), loader_(args) {
    const int lane = static_cast<int>(threadIdx.x % kWarp);
#pragma unroll
    for (int slice = 0; slice < kHeldSlices; ++slice) {
      const auto source_of = [&](int first_row, ptx::LaneSource source) {
        const int piece = 2 * (kShape.is_sliced() ? warp() : slice) + source.piece;
        return own_address((first_row + source.row) * kMmaStepBytes + (piece ^ lane % 8) * ptx::kPiece);
      };
      x_[slice] = source_of(warp_row(), ptx::LaneSource::left(lane));
      weights_[slice] = source_of(kPixels + warp_column(), ptx::LaneSource::right(lane));
    }
    copied_x_ = own_address(Loader::own_offset(kPixels));
    copied_weights_ =
        (kShape.filters == kPixels ? copied_x_ : own_address(Loader::own_offset(kShape.filters))) +
        kPixels * kMmaStepBytes;
  }

  __device__ __forceinline__ void run() {
#pragma unroll 1
    for (filled_ = 0;; filled_ += kStageBytes) {
      loader_.advance();
      wait_for_inputs();
      release_dependents();
      if (filled_ == (kStages - 1) * kStageBytes) break;
      with_copies<0, Loader::kCopies>([] {});
      ptx::commit_copies();
    }

    if constexpr (kShape.is_sliced()) {
      run_sliced();
    } else {
      run_jobs();
    }
  }

 private:
  static constexpr MmaTile kShape = kMmaTiles[kTile];
  static constexpr int kStages = kIsTuring ? 2 : kShape.stages;
  static constexpr int kStageBytes = kShape.stage_bytes();
  static constexpr int kPixels = kShape.pixels, kWarpColumns = kShape.warp_columns;
  static constexpr int kRowTiles = kPixels / kShape.warp_rows / 16;
  static constexpr int kColumnTiles = kShape.filters / kWarpColumns / 8;
  // Those of a step whose addresses stay in registers. Before Hopper, large tiles of integers have too few.
#if __CUDA_ARCH__ == 900
  static constexpr int kHeldSlices = kShape.is_sliced() ? 1 : 4;
#else
  static constexpr int kHeldSlices = kShape.is_sliced() || (kType == DType::u8 && kShape.is_large()) ? 1 : 4;
#endif
  static constexpr bool kTakesPrologue = is_short_float(kType) && !kShape.is_large();
  using Sums = WarpSums<kRowTiles, kColumnTiles>;
  using Channels = WarpChannels<kType, kColumnTiles>;
  using Loader = MmaLoader<kType, kPixels, kShape.filters, kShape.threads(), Channels::kRun>;
  using Job = Loader::Job;

  struct Fragments {
    uint32_t x[kRowTiles][4], weights[kColumnTiles / 2][4];
  };

  struct PixelOf {
    int first, rows;

    __device__ __forceinline__ ResultPixel operator()(int row) const {
      return {first + 8 * row, 8 * row < rows};
    }
  };
  using Finish = Finisher<kType, kShape.is_sliced() ? 1 : kRowTiles, kColumnTiles, PixelOf>;

  __device__ __forceinline__ static int warp() {
    return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarp), 0);
  }
  __device__ __forceinline__ static int warp_row() {
    return warp() / kWarpColumns * (kShape.is_sliced() ? 1 : kRowTiles) * 16;
  }
  __device__ __forceinline__ static int warp_column() { return warp() % kWarpColumns * kColumnTiles * 8; }

  __device__ __forceinline__ static int stage_after(int stage) {
    return stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
  }

  // The compiler would rather work it out again in every step, unless it comes from another instruction.
  __device__ __forceinline__ uint32_t own_address(int offset) const {
    return __shfl_xor_sync(kAllLanes, ptx::shared_address(shared_) + offset, 0);
  }

  __device__ __forceinline__ void run_jobs() {
#pragma unroll 1
    for (int number = block_index(); number < args_.jobs; number += static_cast<int>(gridDim.x)) {
      const Job job(args_, number);
      Sums sums;
      // Only these have registers for the residual while the products run.
      if constexpr (kType != DType::f32 && !kShape.is_large() && !kIsTuring) {
        const Finish finish = finisher(job, {args_.epilogue, channels_of(job)});
        typename Finish::Residual residual = {};
        finish.fetch_early(residual);
        multiply(job, sums);
        finish(sums, residual);
      } else {
        if (args_.epilogue.has_residual()) prefetch_residual(job);
        const typename Finish::Tables tables(args_.epilogue, channels_of(job));
        multiply(job, sums);
        // Worked out again, which frees its registers meanwhile.
        asm volatile("" : "+r"(number));
        const Finish finish = finisher(Job(args_, number), tables);
        finish.ends_a_block() ? finish.end_block(sums) : finish.fetch_and_finish(sums);
      }
    }
    ptx::wait_for_copies();
  }

  __device__ __forceinline__ void run_sliced() {
    const Job job(args_, block_index());
    const Finish finish = finisher(job, {args_.epilogue, channels_of(job)});
    typename Finish::Residual residual = {};
    finish.fetch_early(residual);
    float starts[Channels::kFilters] = {};
    channels_of(job).load(args_.epilogue.bias, starts);
    Sums sums = {};
    auto& own = reinterpret_cast<WarpSums<1, kColumnTiles>&>(sums[0]);
    Fragments even, odd;
    wait_for_step(job, job.first_step);
    load_fragments(even, 0);
    start_sums(own, starts, 1 - min(job.split, 1));
    int steps_left = job.end_step - job.first_step;
    const auto take_step = [&](Fragments& now, Fragments& next) {
      const int multiplied = read_;
      read_ = stage_after(read_);
      // This step's own copies have not been asked for yet.
      ptx::wait_for_groups<kStages - 3>();
      __syncthreads();
      load_fragments(next, 0);
      with_copies<0, Loader::kCopies>([&] { multiply_slice(now, sums); });
      ptx::commit_copies();
      filled_ = multiplied;
      loader_.advance();
      return --steps_left > 0;
    };
#pragma unroll 1
    while (take_step(even, odd) && take_step(odd, even)) {
    }
    ptx::wait_for_copies();
    add_across_warps(sums, reinterpret_cast<float4*>(shared_), warp());
    finish(own, residual);
  }

  __device__ __forceinline__ Channels channels_of(const Job& job) const {
    return {job.result_channel(args_) + warp_column(), args_.filters - job.first_filter - warp_column(),
            args_.aligned_epilogue};
  }

  // The epilogue then waits for L2, and not for the main memory.
  __device__ __forceinline__ void prefetch_residual(const Job& job) const {
    const Epilogue& epilogue = args_.epilogue;
    const int size = kType == DType::f32 ? 4 : kType == DType::u8 && epilogue.residual_grid ? 1 : 2;
    const int bytes = min(kShape.filters, args_.filters - job.first_filter) * size;
    constexpr int kFetchBytes = 64;  // What L2 takes from the main memory at once.
    constexpr int kRowThreads = kShape.threads() / kPixels;
    const int thread = static_cast<int>(threadIdx.x), row = thread / kRowThreads;
    if (job.first_pixel + row >= args_.pixels) return;
    const int64_t index =
        (job.result_pixel(args_) + row) * epilogue.residual_pitch + job.result_channel(args_);
    const char* first = static_cast<const char*>(epilogue.residual.data) + index * size;
#pragma unroll 1
    for (int offset = thread % kRowThreads * kFetchBytes; offset < bytes; offset += kRowThreads * kFetchBytes)
      ptx::prefetch_sector_to_l2(first + offset);
  }

  __device__ __forceinline__ Finish finisher(const Job& job, const typename Finish::Tables& tables) const {
    const int row = warp_row() + static_cast<int>(threadIdx.x % kWarp / 4);
    return {args_.epilogue,
            channels_of(job),
            tables,
            {job.result_pixel(args_) + row, args_.pixels - job.first_pixel - row}};
  }

  // Where copies pass through registers, `meanwhile` hides their latency.
  template <int kFirst, int kEnd, class Work>
  __device__ __forceinline__ void with_copies(Work meanwhile) const {
    if constexpr (kFirst >= kEnd) {
      meanwhile();
    } else {
      const ptx::Transfer transfer = loader_.copy(kFirst, copied_x_ + filled_, copied_weights_ + filled_);
      with_copies<kFirst + 1, kEnd>(meanwhile);
      transfer.finish();
    }
  }

  __device__ __forceinline__ void load_fragments(Fragments& to, int slice) const {
    const int held = slice % kHeldSlices, rest = 2 * (slice - held) * ptx::kPiece;
    const uint32_t x = (x_[held] ^ rest) + read_, weights = (weights_[held] ^ rest) + read_;
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      // A sliced warp's first tile of pixels is the one that it finishes.
      const int tile = 16 * i * kMmaStepBytes;
      ptx::load_matrices(to.x[i], kShape.is_sliced() ? x + ((tile ^ own_tile_) - own_tile_) : x + tile);
    }
#pragma unroll
    for (int j = 0; j < kColumnTiles / 2; ++j)
      ptx::load_matrices(to.weights[j], weights + 16 * j * kMmaStepBytes);
  }

  __device__ __forceinline__ static void multiply_slice(Fragments& from, Sums& sums) {
    if constexpr (kType == DType::f32) {
      // The tensor cores truncate, which would bias every sum.
#pragma unroll
      for (int i = 0; i < 4 * kRowTiles; ++i) ptx::round_to_tf32(from.x[i / 4][i % 4]);
#pragma unroll
      for (int i = 0; i < 2 * kColumnTiles; ++i) ptx::round_to_tf32(from.weights[i / 4][i % 4]);
    }
#pragma unroll
    for (int j = 0; j < kColumnTiles; ++j) {
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i)
        ptx::multiply_add<kType>(sums[i][j], from.x[i], &from.weights[j / 2][j % 2 * 2]);
    }
  }

  // The thread's own copy from a window, in the stage that is multiplied next.
  __device__ __forceinline__ uint4& own_piece(int window) const {
    const uint32_t address = copied_x_ + read_ + window * Loader::kRowStep * kMmaStepBytes;
    return *static_cast<uint4*>(__cvta_shared_to_generic(address));
  }

  __device__ __forceinline__ void wait_for_step(const Job& job, int step) const {
    if constexpr (kTakesPrologue) {
      if (args_.prologue.factors != nullptr) wait_and_scale(job, step);
    }
    ptx::wait_for_groups<kStages - 2>();
    if (kType == DType::u8 && args_.padding != 0) {
#pragma unroll
      for (int i = 0; i < Loader::kWindows; ++i) {
        if (loader_.was_padding(i, kStages - 2))
          own_piece(i) = {args_.padding, args_.padding, args_.padding, args_.padding};
      }
    }
    __syncthreads();
  }

  __device__ __forceinline__ void multiply(const Job& job, Sums& sums) {
    constexpr int kShare = ceil_div(Loader::kCopies, 3);  // For each slice but the last.
    float starts[Channels::kFilters] = {};
    channels_of(job).load(kType == DType::u8 ? static_cast<const void*>(args_.starts) : args_.epilogue.bias,
                          starts);
    Fragments even, odd;
    wait_for_step(job, job.first_step);
    load_fragments(even, 0);
    start_sums(sums, starts, 1 - min(job.split, 1));
    int step = job.first_step;
#pragma unroll 1
    do {
      if constexpr (kType == DType::u8) {
        if (step == args_.terms[0].end_step)
          change_units(sums, channels_of(job), args_.ratios, args_.shortcut_starts);
      }
      load_fragments(odd, 1);
      with_copies<0, kShare>([&] { multiply_slice(even, sums); });
      // In 8 bits, the 64 channels of many layers fill only half a step.
      if (kType == DType::u8 && (step == args_.terms[0].half_step || step == args_.terms[1].half_step)) {
        with_copies<kShare, Loader::kCopies>([] {});
      } else {
        load_fragments(even, 2);
        with_copies<kShare, 2 * kShare>([&] { multiply_slice(odd, sums); });
        load_fragments(odd, 3);
        with_copies<2 * kShare, Loader::kCopies>([&] { multiply_slice(even, sums); });
      }
      ptx::commit_copies();
      filled_ = read_;
      read_ = stage_after(read_);
      loader_.advance();
      // The next job's first stage has the time of the epilogue to land.
      if (++step < job.end_step) {
        wait_for_step(job, step);
        load_fragments(even, 0);
      }
      multiply_slice(odd, sums);
    } while (step < job.end_step);
  }

  // Each thread applies the prologue to the pieces that it copied itself, which need no barrier.
  __device__ __forceinline__ void wait_and_scale(const Job& job, int step) const {
    constexpr int kBatch = 4;
    const Prologue& prologue = args_.prologue;
    const int channel = min(step * kStepPieces + Loader::own_piece(), args_.terms[0].pieces - 1) * kVector;
    const auto pixel = [&](int i) { return job.first_pixel + Loader::own_row() + i * Loader::kRowStep; };
    if (prologue.shifts != nullptr) {
      const uint4 factors = vector_at(prologue.factors, channel),
                  shifts = vector_at(prologue.shifts, channel);
      ptx::wait_for_groups<kStages - 2>();
#pragma unroll 4
      for (int i = 0; i < Loader::kWindows; ++i)
        own_piece(i) = scale_vector<kType>(own_piece(i), factors, shifts, prologue);
      return;
    }
#pragma unroll 1
    for (int first = 0; first < Loader::kWindows; first += kBatch) {
      uint4 gates[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int image = prologue.image_pixels.divide(min(pixel(first + i), args_.pixels - 1));
        gates[i] = vector_at(prologue.factors, image * prologue.factor_pitch + channel);
      }
      ptx::wait_for_groups<kStages - 2>();
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        own_piece(first + i) = multiply_vector<kType>(own_piece(first + i), gates[i]);
    }
  }

  const MmaArguments& args_;
  std::byte* shared_;
  Loader loader_;
  // In the first stage: the lane's row of each slice of either operand, and the thread's first copies.
  uint32_t x_[kHeldSlices], weights_[kHeldSlices], copied_x_, copied_weights_;
  const int own_tile_ = warp_row() * kMmaStepBytes;
  int read_ = 0, filled_ = 0;  // The offsets of the stages that are being multiplied and copied to.
};

template <DType kType, int kTile>
__global__ void __launch_bounds__(kMmaTiles[kTile].threads(), kIsTuring ? 1 : kMmaTiles[kTile].blocks)
    mma_gemm_kernel(const __grid_constant__ MmaArguments args) {
  extern __shared__ __align__(128) std::byte shared[];
  if constexpr (ptx::can_multiply(kType) && (!kIsTuring || !kMmaTiles[kTile].is_large()))
    Block<kType, kTile>(args, shared).run();
}

template <DType kType, size_t... kTile>
auto* kernel_for(int tile, std::index_sequence<kTile...> /*tiles*/) {
  // A tile has no kernel of its own for a type that it does not take.
  return std::array{mma_gemm_kernel<(kMmaTiles[kTile].takes(kType) ? kType : DType::f16), kTile>...}[tile];
}

}  // namespace

void launch_mma_gemm(const MmaShape& shape, const MmaTiling& tiling, const MmaOperands& operands,
                     cudaStream_t stream) {
  const MmaTile tile = kMmaTiles[tiling.tile];
  const int pixels = static_cast<int>(shape.pixels());
  const auto jobs = static_cast<int>(tiling.jobs(shape));
  MmaArguments args{
      {term_of(shape.first_term(), operands.x, operands.x_pitch, operands.x_product_stride, 0)},
      static_cast<const uint4*>(operands.weights),
      shape.products * shape.filters * kStepPieces,
      ptx::kPiece,
      shape.window.is_pointwise() ? 0 : operands.x_zero * 0x01010101U,
      operands.starts,
      operands.shortcut_starts,
      operands.ratios,
      operands.prologue,
      pixels,
      shape.filters,
      shape.steps(),
      ceil_div(shape.steps(), tiling.splits),
      ceil_div(shape.filters, tile.filters),
      ceil_div(pixels, tile.pixels),
      tiling.splits,
      jobs,
      operands.epilogue,
      operands.product_pixels,
      operands.product_channels,
      0,
      operands.aligned_epilogue && (shape.products == 1 || operands.product_channels % kVector == 0),
      operands.backwards};
  if (shape.shortcut.channels > 0) {
    args.terms[1] =
        term_of(shape.second_term(), operands.shortcut, operands.shortcut_pitch, 0, args.terms[0].end_step);
  }
  const int all_channels = shape.filters + (shape.products - 1) * operands.product_channels;
  auto* const partial = reinterpret_cast<float*>(operands.scratch);
  if (tiling.splits > 1) {
    args.epilogue = {.y = floats_at(partial), .y_pitch = all_channels};
    args.split_pixels = pixels + (shape.products - 1) * operands.product_pixels;
    args.aligned_epilogue = shape.filters % kVector == 0;
  }
  // A few long jobs gain little from the overlap, and more from going to whichever multiprocessor is free.
  constexpr int kLongJobSteps = 8, kFewWaves = 4;
  const bool persists =
      !tile.is_sliced() && (args.split_steps <= kLongJobSteps || jobs >= kFewWaves * tiling.most_blocks);
  const int blocks = persists ? std::min(jobs, tiling.most_blocks) : jobs;
  constexpr auto kTiles = std::make_index_sequence<kMmaTiles.size()>();
  const auto kernel = shape.dtype == DType::f16    ? kernel_for<DType::f16>(tiling.tile, kTiles)
                      : shape.dtype == DType::bf16 ? kernel_for<DType::bf16>(tiling.tile, kTiles)
                      : shape.dtype == DType::u8   ? kernel_for<DType::u8>(tiling.tile, kTiles)
                                                   : kernel_for<DType::f32>(tiling.tile, kTiles);
  launch(kernel,
         {static_cast<unsigned>(blocks), static_cast<unsigned>(tile.threads()),
          static_cast<size_t>(tiling.shared_bytes)},
         stream, args);
  if (tiling.splits == 1) return;
  launch_add_splits(partial, tiling.splits, args.split_pixels, all_channels, operands.epilogue,
                    operands.aligned_epilogue, stream);
}

}  // namespace darter::cuda
