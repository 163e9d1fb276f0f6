// Implicit GEMM on mma.sync.
//
// Layout: loader.cuh describes a stage, and epilogue.cuh the order of the filters.
// Warps: all copy and all multiply, each for its own rectangle of the tile. Blocks are persistent, and the
// copies for a block's next job are in flight during the epilogue of this one.
// Barriers: one in each step, before its last slice of 32 bytes is multiplied. It says both that the next
// stage has landed and that this one is free to be filled again. Fragments are loaded one slice ahead, so the
// tensor cores have work on either side of it.
#include "cuda/common/prologue.cuh"
#include "cuda/mma/epilogue.cuh"
#include "cuda/mma/loader.cuh"

namespace darter::cuda {
namespace {

constexpr int kSlices = kStepPieces / 2;

template <DType kType, int kTile>
class Block {
 public:
  __device__ __forceinline__ Block(const MmaArguments& args, std::byte* shared)
      : args_(args), shared_(shared), loader_(args) {}

  __device__ __forceinline__ void run() {
#pragma unroll 1
    for (filled_ = 0;; filled_ += kStageBytes) {
      loader_.advance();
      loader_.aim();
      wait_for_inputs();
      if (filled_ == (kStages - 1) * kStageBytes) break;
      with_copies<0, Loader::kCopies>([] {});
      ptx::commit_copies();
    }
    ptx::wait_for_groups<kStages - 2>();
    __syncthreads();

#pragma unroll 1
    for (int number = block_index(); number < args_.jobs; number += static_cast<int>(gridDim.x)) {
      const Job job(args_, number);
      Sums sums;
      start_sums<kType>(sums, job.split == 0 ? args_.starts : nullptr, channels_of(job));
      if constexpr (kFetchesEarly) {
        auto finish = finisher<kRowTiles>(job);
        multiply(job, sums);
        release_after(number);
        finish(sums);
      } else {
        prefetch_residual(job);
        multiply(job, sums);
        release_after(number);
        // Worked out again, which frees its registers meanwhile.
        asm volatile("" : "+r"(number));
        finisher<1>(Job(args_, number))(sums);
      }
    }
    ptx::wait_for_copies();
  }

 private:
  static constexpr MmaTile kShape = kMmaTiles[kTile];
  static constexpr int kStages = kIsTuring ? 2 : kShape.stages;
  static constexpr int kStageBytes = kShape.stage_bytes();
  static constexpr int kPixels = kShape.pixels, kWarpColumns = kShape.warp_columns;
  static constexpr int kRowTiles = kPixels / kShape.warp_rows / 16;
  static constexpr int kColumnTiles = kShape.filters / kWarpColumns / 8;
  static constexpr bool kTakesPrologue = is_short_float(kType) && !kShape.is_large();
  // Whether there are registers for the residual while the products run.
  static constexpr bool kFetchesEarly = kType != DType::f32 && !kShape.is_large() && !kIsTuring;
  using Sums = WarpSums<kRowTiles, kColumnTiles>;
  using Loader = MmaLoader<kType, kPixels, kShape.filters, kShape.threads()>;
  using Job = Loader::Job;

  struct Fragments {
    uint32_t x[kRowTiles][4], weights[kColumnTiles / 2][4];
  };

  __device__ __forceinline__ static int warp() { return static_cast<int>(threadIdx.x) / kWarp; }
  __device__ __forceinline__ static int warp_row() { return warp() / kWarpColumns * kRowTiles * 16; }
  __device__ __forceinline__ static int warp_column() { return warp() % kWarpColumns * kColumnTiles * 8; }

  // Blocks of the next kernel that started earlier would crowd onto the multiprocessors that had room then.
  __device__ __forceinline__ void release_after(int job) const {
    if (job + gridDim.x >= args_.jobs) release_dependents();
  }

  __device__ __forceinline__ WarpChannels channels_of(const Job& job) const {
    return {job.result_channel(args_) + warp_column(), args_.filters - job.first_filter - warp_column(),
            args_.aligned_epilogue};
  }

  // The epilogue then waits for L2 with each of its tiles of rows, and not for the main memory.
  __device__ __forceinline__ void prefetch_residual(const Job& job) const {
    const Epilogue& epilogue = args_.epilogue;
    if (!epilogue.has_residual()) return;
    const int size = kType == DType::f32 ? 4 : kType == DType::u8 && epilogue.residual_grid ? 1 : 2;
    const int bytes = min(kShape.filters, args_.filters - job.first_filter) * size;
    constexpr int kRowThreads = 4, kFetchBytes = 64;
    const int thread = static_cast<int>(threadIdx.x);
#pragma unroll 1
    for (int row = thread / kRowThreads; row < min(kPixels, args_.pixels - job.first_pixel);
         row += kShape.threads() / kRowThreads) {
      const int64_t index =
          (job.result_pixel(args_) + row) * epilogue.residual_pitch + job.result_channel(args_);
      const int offset = thread % kRowThreads * kFetchBytes;
      if (offset < bytes)
        ptx::prefetch_sector_to_l2(static_cast<const char*>(epilogue.residual.data) + index * size + offset);
    }
  }

  struct PixelOf {
    int first, rows;

    __device__ __forceinline__ int operator()(int row) const { return row < rows ? first + row : -1; }
  };

  template <int kTilesAhead>
  __device__ __forceinline__ Finisher<kType, kRowTiles, kColumnTiles, kTilesAhead, PixelOf> finisher(
      const Job& job) const {
    return {args_.epilogue,
            channels_of(job),
            {job.result_pixel(args_) + warp_row(), args_.pixels - job.first_pixel - warp_row()}};
  }

  // Where copies pass through registers, `meanwhile` hides their latency.
  template <int kFirst, int kEnd, class Work>
  __device__ __forceinline__ void with_copies(Work meanwhile) const {
    if constexpr (kFirst >= kEnd) {
      meanwhile();
    } else {
      const ptx::Transfer transfer = loader_.copy(kFirst, ptx::shared_address(shared_) + filled_);
      with_copies<kFirst + 1, kEnd>(meanwhile);
      transfer.finish();
    }
  }

  __device__ __forceinline__ void load_fragments(Fragments& to, int slice) const {
    const int lane = static_cast<int>(threadIdx.x) % kWarp;
    const auto address = [&](int first_row, ptx::LaneSource source) {
      const int offset = (first_row + source.row) * kMmaStepBytes + (source.piece ^ lane % 8) * ptx::kPiece;
      return (ptx::shared_address(shared_) + offset + read_) ^ 2 * slice * ptx::kPiece;
    };
    const uint32_t x = address(warp_row(), ptx::LaneSource::left(lane));
    const uint32_t weights = address(kPixels + warp_column(), ptx::LaneSource::right(lane));
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) ptx::load_matrices(to.x[i], x + 16 * i * kMmaStepBytes);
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

  __device__ __forceinline__ void multiply(const Job& job, Sums& sums) {
    constexpr int kShare = ceil_div(Loader::kCopies, kSlices - 1);
    const bool scaled = kTakesPrologue && args_.prologue.factors != nullptr;
    if (scaled) {
      if constexpr (kTakesPrologue) wait_and_scale(job, job.first_step, read_);
      __syncthreads();
    }
    Fragments even, odd;
    load_fragments(even, 0);
    loader_.aim();
#pragma unroll 1
    for (int step = job.first_step + 1; step <= job.end_step; ++step) {
      load_fragments(odd, 1);
      with_copies<0, kShare>([&] { multiply_slice(even, sums); });
      load_fragments(even, 2);
      with_copies<kShare, 2 * kShare>([&] { multiply_slice(odd, sums); });
      load_fragments(odd, 3);
      with_copies<2 * kShare, Loader::kCopies>([&] { multiply_slice(even, sums); });
      ptx::commit_copies();
      loader_.advance();
      filled_ = read_;
      read_ = read_ == (kStages - 1) * kStageBytes ? 0 : read_ + kStageBytes;
      if constexpr (kTakesPrologue) {
        if (scaled && step < job.end_step) wait_and_scale(job, step, read_);
      }
      ptx::wait_for_groups<kStages - 2>();
      __syncthreads();
      load_fragments(even, 0);
      loader_.aim();
      multiply_slice(odd, sums);
    }
  }

  // Each thread applies the prologue to the pieces that it copied itself, which need no barrier.
  __device__ __forceinline__ void wait_and_scale(const Job& job, int step, int stage) const {
    constexpr int kBatch = 4;
    const Prologue& prologue = args_.prologue;
    const int channel = min(step * kStepPieces + Loader::own_piece(), args_.x_pieces - 1) * kVector;
    const auto pixel = [&](int i) { return job.first_pixel + Loader::own_row() + i * Loader::kRowsAtOnce; };
    const auto place = [&](int i) -> uint4& {
      return *reinterpret_cast<uint4*>(shared_ + stage + Loader::own_offset(i));
    };
    if (prologue.shifts != nullptr) {
      const uint4 factors = vector_at(prologue.factors, channel),
                  shifts = vector_at(prologue.shifts, channel);
      const uint32_t low = pack_pair<kType>(prologue.low, prologue.low);
      ptx::wait_for_groups<kStages - 2>();
#pragma unroll 4
      for (int i = 0; i < Loader::kWindows; ++i)
        place(i) = scale_vector<kType>(place(i), factors, shifts, low);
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
      for (int i = 0; i < kBatch; ++i) place(first + i) = multiply_vector<kType>(place(first + i), gates[i]);
    }
  }

  const MmaArguments& args_;
  std::byte* shared_;
  Loader loader_;
  int read_ = 0, filled_ = 0;  // The offsets of the stages that are being multiplied and copied to.
};

template <DType kType, int kTile>
__global__ void __launch_bounds__(kMmaTiles[kTile].threads(), kIsTuring ? 1 : kMmaTiles[kTile].blocks)
    mma_gemm_kernel(const __grid_constant__ MmaArguments args) {
  extern __shared__ __align__(128) std::byte shared[];
  if constexpr (ptx::can_multiply(kType) && (!kIsTuring || !kMmaTiles[kTile].is_large()))
    Block<kType, kTile>(args, shared).run();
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
  if (epilogue.scale == nullptr) return finish_element(epilogue, pixel, channel, sum);

  float value[] = {fmaf(sum, epilogue.scale[channel], epilogue.bias[channel])}, residual[] = {0};
  if (epilogue.has_residual()) {
    const ir::Grid grid = epilogue.residual_grid ? epilogue.residual_grid : ir::Grid{1, 0};
    residual[0] =
        (load_any<float>(epilogue.residual, pixel * epilogue.residual_pitch + channel) - grid.zero) *
        grid.step;
  }
  finish(epilogue, value, residual);
  if (epilogue.y.dtype == DType::u8)
    value[0] = fminf(fmaxf(rintf(value[0] * epilogue.y_per_step) + epilogue.y_zero, 0), 255);
  store_any(epilogue.y, pixel * epilogue.y_pitch + channel, value[0]);
}

template <DType kType, size_t... kTile>
auto* kernel_for(int tile, std::index_sequence<kTile...> /*tiles*/) {
  // A tile that tf32 does not take has no kernel of its own.
  return std::array{mma_gemm_kernel < kType == DType::f32 && kMmaTiles[kTile].is_large() ? DType::f16 : kType,
                    kTile > ...}[tile];
}

}  // namespace

void launch_mma_gemm(const MmaShape& shape, const MmaTiling& tiling, const MmaOperands& operands,
                     cudaStream_t stream) {
  const MmaTile tile = kMmaTiles[tiling.tile];
  const int per_piece = ptx::kPiece / size_of(shape.dtype);
  const int pixels = static_cast<int>(shape.pixels());
  const MmaShortcut& shortcut = shape.shortcut;
  MmaArguments args{
      static_cast<const uint4*>(operands.x),
      static_cast<const uint4*>(operands.weights),
      static_cast<const uint4*>(operands.padding),
      operands.starts,
      operands.x_pitch / per_piece,
      operands.x_product_stride / per_piece,
      shape.window.dilation[0] * shape.width * (operands.x_pitch / per_piece),
      shape.window.dilation[1] * (operands.x_pitch / per_piece),
      WindowAxis::of(shape.window, 0, shape.height),
      WindowAxis::of(shape.window, 1, shape.width),
      shape.window.dilation[0],
      shape.window.dilation[1],
      shape.result_height,
      shape.result_width,
      shape.window.size[1],
      shape.channels / per_piece,
      operands.prologue,
      shape.clips,
      shape.clips.channels / per_piece,
      (shape.clips.window.dilation * shape.height * shape.width * operands.x_pitch - shape.clips.channels) /
          per_piece,
      pixels,
      shape.filters,
      static_cast<int>(shape.window_depth() / per_piece),
      static_cast<int>(shape.depth() / per_piece),
      shape.steps(),
      ceil_div(shape.steps(), tiling.splits),
      {static_cast<const uint4*>(operands.shortcut), operands.shortcut_pitch / per_piece,
       shortcut.channels / per_piece, shape.steps_in(shape.window_depth()),
       WindowAxis::of(shortcut.window, 0, shortcut.height),
       WindowAxis::of(shortcut.window, 1, shortcut.width)},
      ceil_div(shape.filters, tile.filters),
      ceil_div(pixels, tile.pixels),
      tiling.splits,
      static_cast<int>(tiling.jobs(shape)),
      operands.epilogue,
      operands.product_pixels,
      operands.product_channels,
      0,
      operands.aligned_epilogue && (shape.products == 1 || operands.product_channels % kVector == 0),
      operands.backwards};
  const int all_channels = shape.filters + (shape.products - 1) * operands.product_channels;
  auto* const partial = reinterpret_cast<float*>(operands.scratch);
  if (tiling.splits > 1) {
    args.epilogue = {.y = floats_at(partial), .y_pitch = all_channels};
    args.split_pixels = pixels + (shape.products - 1) * operands.product_pixels;
    args.aligned_epilogue = shape.filters % kVector == 0;
  }
  // A long job gains little from the overlap, and more from going to whichever multiprocessor is free.
  constexpr int kLongJobSteps = 8;
  const int blocks = args.split_steps > kLongJobSteps ? args.jobs : std::min(args.jobs, tiling.most_blocks);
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
  const int count = args.split_pixels * all_channels;
  launch(add_splits, {blocks_for(count), kThreads}, stream, partial, tiling.splits, count, all_channels,
         operands.epilogue);
}

}  // namespace darter::cuda
