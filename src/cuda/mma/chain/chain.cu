// A chain of two convolutions (see chain.h). Activations never pass through shared memory: a lane's piece of
// a pixel is a left operand as it lies, since the weights take their depth in the same order. The middle's
// result is made a chunk at a time, and each chunk is at once a step of the tail's depth.
//
// Shared memory: a ring of stages of constants, and then the tail's tables.
// Warps: all copy. Each keeps its own pixels' inputs and the tail's sums in registers.
// Barriers: one for each chunk, which says both that its stage has landed and that the one before is free.
#include "cuda/common/fast_activation.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/mma/chain/chain.h"
#include "cuda/mma/sums.cuh"

namespace darter::cuda {
namespace {

template <DType kType, int kSize, int kRowTiles>
class Warp {
 public:
  __device__ __forceinline__ Warp(const MmaChainArguments& args, uint4* shared)
      : args_(args), shared_(shared) {
    first_pixel_ = thread_index(args.backwards) / kWarp * 16 * kRowTiles + lane() / 4;
  }

  __device__ __forceinline__ void run() {
    copy(kStages * kStagePieces, args_.chunks * kStagePieces, kForm.tail_table_bytes() / ptx::kPiece);
#pragma unroll 1
    for (int chunk = 0; chunk < kStages - 1; ++chunk) copy_stage(chunk, chunk * kStagePieces);
    wait_for_inputs();
    release_dependents();
    Chunk x[kInputChunks];
    load_inputs(x);
    Pieces residual = {};
    if constexpr (!kHasShortcut) fetch(args_.middle.residual, 0, residual);
    Sums tail[kTailVectors] = {};

    int read = 0, filled = (kStages - 1) * kStagePieces;
#pragma unroll 1
    for (int chunk = 0; chunk < args_.chunks; ++chunk) {
      ptx::wait_for_groups<kStages - 2>();
      __syncthreads();
      copy_stage(chunk + kStages - 1, filled);
      const uint4* const stage = shared_ + read;
      Pieces middle;
      make_middle(x, stage, residual, middle);
      if constexpr (!kHasShortcut) fetch(args_.middle.residual, chunk + 1, residual);
      store(args_.middle.y, chunk, middle);
      const Chunk operand(middle, args_.zero);
#pragma unroll
      for (int vector = 0; vector < kTailVectors; ++vector) {
        // Unless their addresses wait for something, the compiler loads all the weights at once and spills.
        const uint32_t earlier = vector >= 2                  ? __float_as_uint(tail[vector - 2][0][0][0])
                                 : vector == 1 && !kIsInteger ? operand.words[0][0][0]
                                                              : 0;
        multiply(operand, stage + kMiddlePieces + vector * kVectorPieces + (earlier & args_.zero),
                 tail[vector]);
      }
      filled = read;
      read = read == (kStages - 1) * kStagePieces ? 0 : read + kStagePieces;
    }
    finish_tail(tail);
  }

 private:
  static constexpr MmaChainForm kForm{kType, kSize, kRowTiles};
  static constexpr bool kIsInteger = kForm.is_integer(), kHasShortcut = kForm.most().shortcut > 0;
  static constexpr int kStages = kForm.stages(kIsTuring), kRows = 2 * kRowTiles;
  static constexpr int kInputChunks = kForm.input_chunks(), kOwnChunks = kForm.chunks_of(kForm.most().depth);
  // A lane has a vector of each 32 filters, whose weights are four fragments.
  static constexpr int kChunkVectors = kForm.piece_channels() / kVector,
                       kTailVectors = kForm.most().tail / 32;
  static constexpr int kVectorPieces = 4 * kWarp, kVectorTablePieces = 8;
  static constexpr int kStagePieces = kForm.stage_bytes() / ptx::kPiece;
  static constexpr int kMiddlePieces = kForm.middle_bytes() / ptx::kPiece;
  static constexpr int kWeightPieces = kMiddlePieces + kForm.tail_bytes() / ptx::kPiece;

  using Pieces = uint4[kRows];  // The lane's part of a chunk. Its rows lie eight pixels apart.
  using Sums = WarpSums<kRowTiles, 4>;
  using Values = float[kRows][kVector];

  // The same as two left operands for each tile of pixels.
  struct Chunk {
    uint32_t words[kRowTiles][2][4];

    Chunk() = default;
    // Unless the words seem to be new ones, the compiler moves them into place for every product.
    __device__ __forceinline__ Chunk(const Pieces& pieces, uint32_t zero) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const uint32_t four[] = {pieces[row].x, pieces[row].y, pieces[row].z, pieces[row].w};
#pragma unroll
        for (int i = 0; i < 4; ++i) words[row / 2][i / 2][i % 2 * 2 + row % 2] = four[i] ^ zero;
      }
    }
  };

  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % kWarp); }
  __device__ __forceinline__ static int piece_in(int chunk) { return 4 * chunk + lane() % 4; }
  // Rows past the end repeat the last one, and are not stored.
  __device__ __forceinline__ int pixel_of(int row) const {
    return min(first_pixel_ + 8 * row, args_.pixels - 1);
  }

  __device__ __forceinline__ void copy(int to, int from, int pieces) const {
    const uint32_t first = ptx::shared_address(shared_ + to), end = first + pieces * ptx::kPiece;
    const uint4* source = args_.constants + (from + threadIdx.x);
#pragma unroll(kIsTuring ? 4 : 1)
    for (uint32_t own = first + threadIdx.x * ptx::kPiece; own < end; own += blockDim.x * ptx::kPiece) {
      ptx::copy_async(own, source);
      source += blockDim.x;
    }
  }

  __device__ __forceinline__ void copy_stage(int chunk, int to) const {
    if (chunk < args_.chunks) copy(to, chunk * kStagePieces, kStagePieces);
    ptx::commit_copies();
  }

  __device__ __forceinline__ void load_inputs(Chunk (&x)[kInputChunks]) const {
#pragma unroll
    for (int chunk = 0; chunk < kInputChunks; ++chunk) {
      const bool is_own = chunk < kOwnChunks;
      const MmaChainRows& input = is_own ? args_.x : args_.shortcut;
      const int piece = piece_in(is_own ? chunk : chunk - kOwnChunks);
      Pieces pieces = {};
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int pixel = is_own ? pixel_of(row) : shortcut_pixel(pixel_of(row));
        if (piece < input.pieces) pieces[row] = __ldcg(input.data + (pixel * input.pitch + piece));
      }
      x[chunk] = Chunk(pieces, args_.zero);
    }
  }

  __device__ __forceinline__ int shortcut_pixel(int pixel) const {
    const int column = args_.result_columns.peel(pixel), row = args_.result_rows.peel(pixel);
    return pixel * args_.image_step + row * args_.row_step + column * args_.column_step;
  }

  // Calls visit(row, address) for the lane's real pieces of a chunk, unless there is no such tensor.
  template <class Visit>
  __device__ __forceinline__ void each_piece(const MmaChainRows& rows, int chunk, Visit visit) const {
    const int first = first_pixel_ * rows.pitch + piece_in(chunk);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (piece_in(chunk) < rows.pieces && first_pixel_ < args_.pixels - 8 * row)
        visit(row, rows.data + (first + 8 * row * rows.pitch));
    }
  }

  __device__ __forceinline__ void fetch(const MmaChainRows& rows, int chunk, Pieces& pieces) const {
#pragma unroll
    for (uint4& piece : pieces) piece = {};
    each_piece(rows, chunk, [&](int row, const uint4* from) { pieces[row] = ptx::load_and_prefetch(from); });
  }

  __device__ __forceinline__ void store(const MmaChainRows& rows, int chunk, const Pieces& pieces) const {
    each_piece(rows, chunk, [&](int row, uint4* to) { *to = pieces[row]; });
  }

  __device__ __forceinline__ static void multiply(const Chunk& x, const uint4* fragments, Sums& sums) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const uint4 piece = fragments[j * kWarp + lane()];
      const uint32_t words[] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i)
          ptx::multiply_add<kType>(sums[i][j], x.words[i][half], &words[2 * half]);
      }
    }
  }

  // The lane's vector of a table.
  __device__ __forceinline__ static void look_up(const uint4* table, float (&values)[kVector]) {
    const Fetched<kVector> words{table[lane() % 4], table[lane() % 4 + 4]};
    words.unpack(DType::f32, values);
  }

  __device__ __forceinline__ static void start_from(const uint4* table, Values& values) {
    look_up(table, values[0]);
#pragma unroll
    for (int i = kVector; i < kRows * kVector; ++i) values[i / kVector][i % kVector] = values[0][i % kVector];
  }

  // In 8 bits, times their scales.
  __device__ __forceinline__ static void add_sums(Sums& sums, const uint4* table, Values& values) {
    float scales[kVector];
    if constexpr (kIsInteger) look_up(table, scales);
#pragma unroll
    for (int i = 0; i < kRows * kVector; ++i) {
      const float sum = sum_at(sums, i / kVector, i % kVector);
      float& value = values[i / kVector][i % kVector];
      value = kIsInteger ? fmaf(static_cast<float>(__float_as_int(sum)), scales[i % kVector], value)
                         : value + sum;
    }
  }

  __device__ __forceinline__ static void add_residual(const MmaChainLayer& layer, const Pieces& residual,
                                                      int vector, Values& values) {
    // In 8 bits there nearly always is one, and a branch would keep the products from overlapping this.
    if (!kIsInteger && layer.residual.pieces == 0) return;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const uint4& piece = residual[row];
      float terms[kVector];
      if constexpr (kIsInteger) {
        unpack_steps(vector == 0 ? uint2{piece.x, piece.y} : uint2{piece.z, piece.w},
                     {1, layer.residual_grid.zero}, terms);
      } else {
        unpack_vector<kType>(piece, terms);
      }
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        values[row][i] = fmaf(terms[i], kIsInteger ? layer.residual_grid.step : 1, values[row][i]);
    }
  }

  __device__ __forceinline__ static void pack(const Values& values, int vector, Pieces& results) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      uint4& piece = results[row];
      if constexpr (kIsInteger) {
        const uint2 steps = pack_steps(values[row], 1);
        piece = vector == 0 ? uint4{steps.x, steps.y} : uint4{piece.x, piece.y, steps.x, steps.y};
      } else {
        piece = pack_vector<kType>(values[row]);
      }
    }
  }

  __device__ __forceinline__ void make_middle(const Chunk (&x)[kInputChunks], const uint4* stage,
                                              const Pieces& residual, Pieces& middle) const {
    constexpr int kTablePieces = kChunkVectors * kVectorTablePieces;
#pragma unroll
    for (int vector = 0; vector < kChunkVectors; ++vector) {
      const uint4* const tables = stage + kWeightPieces + vector * kVectorTablePieces;
      const auto take = [&](int first, int end, Sums& sums) {
#pragma unroll
        for (int chunk = first; chunk < end; ++chunk)
          multiply(x[chunk], stage + (vector * kInputChunks + chunk) * kVectorPieces, sums);
      };
      Values values;
      start_from(tables, values);
      if constexpr (kIsInteger) {
        Sums own = {}, shortcut = {};
        take(0, kOwnChunks, own);
        take(kOwnChunks, kInputChunks, shortcut);
        add_sums(own, tables + kTablePieces, values);
        if constexpr (kHasShortcut) add_sums(shortcut, tables + 2 * kTablePieces, values);
        if constexpr (!kHasShortcut) add_residual(args_.middle, residual, vector, values);
        pack(values, vector, middle);
      } else {
        Sums sums;
        start_sums(sums, values[0], 1);
        take(0, kInputChunks, sums);
#pragma unroll
        for (int i = 0; i < kRows * kVector; ++i)
          values[i / kVector][i % kVector] = sum_at(sums, i / kVector, i % kVector);
        if constexpr (!kHasShortcut) add_residual(args_.middle, residual, vector, values);
        activate_and_pack(values, middle);
      }
    }
  }

  __device__ __forceinline__ void activate_and_pack(Values& values, Pieces& middle) const {
    if constexpr (!kIsTuring) {
      if (args_.activation.fn == ir::Fn::relu) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) middle[row] = pack_rectified_vector<kType>(values[row]);
        return;
      }
    }
    activate_fast(args_.activation, reinterpret_cast<float(&)[kRows * kVector]>(values));
    pack(values, 0, middle);
  }

  __device__ __forceinline__ void finish_tail(Sums (&tail)[kTailVectors]) const {
    constexpr int kChunks = kTailVectors / kChunkVectors;
    const MmaChainLayer& layer = args_.tail;
    Pieces residuals[kChunks];
    // They come a few chunks at a time, into the registers that the inputs had.
    constexpr int kAtOnce = std::min(kInputChunks, kChunks);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
      for (int next = chunk; next < min(chunk + kAtOnce, kChunks); ++next) {
        if (!kIsInteger && chunk % kAtOnce == 0) fetch(layer.residual, next, residuals[next]);
      }
      Pieces results;
#pragma unroll
      for (int part = 0; part < kChunkVectors; ++part) {
        const int vector = chunk * kChunkVectors + part;
        const uint4* const tables = shared_ + kStages * kStagePieces + vector * kVectorTablePieces;
        Values values;
        start_from(tables, values);
        add_sums(tail[vector], tables + kTailVectors * kVectorTablePieces, values);
        if constexpr (!kIsInteger) {
          add_residual(layer, residuals[chunk], part, values);
#pragma unroll
          for (float& value : reinterpret_cast<float(&)[kRows * kVector]>(values))
            value = smaller(larger(value, args_.low), args_.high);
        }
        pack(values, part, results);
      }
      store(layer.y, chunk, results);
    }
  }

  const MmaChainArguments& args_;
  uint4* shared_;
  int first_pixel_;
};

template <DType kType, int kSize, int kRowTiles>
__global__ void __launch_bounds__(std::max(MmaChainForm{kType, kSize, kRowTiles}.most_warps(), 1) * kWarp, 1)
    mma_chain_kernel(const __grid_constant__ MmaChainArguments args) {
  extern __shared__ uint4 shared[];
  if constexpr (ptx::can_multiply(kType) && MmaChainForm{kType, kSize, kRowTiles}.exists())
    Warp<kType, kSize, kRowTiles>(args, shared).run();
}

template <DType kType, size_t... kSize>
auto* kernel_for(const MmaChainForm& form, std::index_sequence<kSize...> /*sizes*/) {
  return form.row_tiles == 1 ? std::array{mma_chain_kernel<kType, kSize, 1>...}[form.size]
                             : std::array{mma_chain_kernel<kType, kSize, 2>...}[form.size];
}

}  // namespace

void launch_mma_chain(const MmaChainForm& form, int warps, int shared_bytes, const MmaChainArguments& args,
                      cudaStream_t stream) {
  constexpr auto kSizes = std::make_index_sequence<kMmaChainSizes.size()>();
  launch(form.dtype == DType::f16  ? kernel_for<DType::f16>(form, kSizes)
         : form.dtype == DType::u8 ? kernel_for<DType::u8>(form, kSizes)
                                   : kernel_for<DType::bf16>(form, kSizes),
         {static_cast<unsigned>(ceil_div(args.pixels, warps * 16 * form.row_tiles)),
          static_cast<unsigned>(warps * kWarp), static_cast<size_t>(shared_bytes)},
         stream, args);
}

}  // namespace darter::cuda
