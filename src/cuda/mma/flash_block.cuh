// Attention in f16 and bf16 on mma.sync, with a running softmax, so that the scores never leave registers.
//
// A block takes consecutive queries of one head, 16 or 32 for each warp, which owns its rows throughout. Keys
// and values come 64 at a time through a ring of stages in shared memory, and are used 32 at a time. Rows
// there are padded with zeros to kDepth channels, and by one more piece against bank conflicts. One barrier a
// stage says both that it has landed and that the one before is free. The results leave through the rows that
// held the warp's queries.
//
// Where there are too few queries to fill the GPU, kSplits warps share the same rows. They take the runs of
// 32 keys in turn, and at the end the first merges the others' sums, which pass through the ring's memory.
#pragma once

#include "cuda/common/activation.cuh"
#include "cuda/common/attention_operands.h"
#include "cuda/common/indexing.cuh"
#include "cuda/common/ptx/sm80.cuh"
#include "cuda/mma/flash_bias.h"

namespace darter::cuda::flash {

using ptx::kPiece;

constexpr int kKeys = kFlashKeys;
constexpr int kDeepest = 128;
// Seven warps cover the 197 tokens of a vision transformer, and leave registers for two blocks.
constexpr int kMostWarps = 7;
// Only Hopper's shared memory is sure to hold two of the largest blocks.
#if __CUDA_ARCH__ == 900
constexpr int kBlocksAtOnce = 2;
#else
constexpr int kBlocksAtOnce = 1;
#endif

// About half of what a large GPU has in flight, and a third of its L2.
constexpr int kQueriesAhead = 32 << 10;

constexpr int row_bytes(int depth) { return 2 * depth + kPiece; }
// Turing's shared memory holds only short stages of the deepest heads.
constexpr int stage_keys(int depth, int splits, bool turing) {
  return kKeys * std::max(splits, turing && depth > 64 ? 1 : 2);
}
// A lane's sums, with the peak and the total of its two rows.
constexpr int state_floats(int depth) { return depth / 2 + 4; }
// Tall warps take long over a stage, and gain more from another block than from another stage.
constexpr int stages(int depth, int row_tiles) { return depth > 64 || row_tiles > 1 ? 2 : 3; }

struct Grid {
  Divisor query_tiles, heads;
  int queries;       // Of a block.
  int blocks_ahead;  // How far on the block lies whose operands this one asks L2 for.
  int grain;         // The bytes to which every row is aligned, up to a piece.
  bool backwards;
  PackedBias bias;
};

template <DType kType, int kDepth, int kRowTiles, int kSplits>
class Block {
 public:
  __device__ __forceinline__ Block(const AttentionOperands& args, const Grid& grid, std::byte* shared)
      : args_(args),
        shared_(shared),
        block_queries_(grid.queries),
        grain_(kRowTiles == 1 ? grid.grain : kPiece) {
    batch_ = block_index(grid.backwards);
    first_query_ = grid.query_tiles.peel(batch_) * block_queries_;
    head_ = grid.heads.peel(batch_);
    int batch = batch_;
    bias_part_ = grid.bias.parts.peel(batch) * grid.bias.part_tiles;
  }

  __device__ __forceinline__ void run(const Grid& grid) {
    begin_kernel();
    load_rows(0, block_queries_, args_.q, first_query_, args_.queries, args_.depth);
#pragma unroll 1
    for (int stage = 0; stage + 1 < kStages; ++stage) load_stage(stage * kStageKeys);
    prefetch_later_block(grid);
#pragma unroll
    for (int row = 0; row < kRows; ++row) peaks_[row] = -kInfinity;
    const bool has_queries = first_query_ + warp_row() < args_.queries;
#pragma unroll 1
    for (int turn = 0; turn < args_.keys; turn += kKeys * kSplits) {
      if (turn % kStageKeys == 0) {
        ptx::wait_for_groups<kStages - 2>();
        __syncthreads();
        load_stage(turn + (kStages - 1) * kStageKeys);
      }
      const int first = turn + split() * kKeys;
      if (!has_queries || (kSplits > 1 && first >= args_.keys)) continue;
      // A class token makes for one key more than a multiple of 32.
      if (kRowTiles > 1 && args_.keys - first <= kKeys / 2) {
        Scores<kKeys / 2> scores = {};
        score(first, scores);
        soften(scores, adjust(first, scores));
        gather(first, scores);
        break;
      }
      Scores<kKeys> scores = {};
      score(first, scores);
      soften(scores, grid.bias.data != nullptr && kRowTiles == 1 ? add_bias(grid.bias, first, scores)
                                                                 : adjust(first, scores));
      gather(first, scores);
    }
    if constexpr (kSplits > 1) merge_splits();
    if (has_queries && split() == 0) store();
  }

 private:
  static constexpr int kStages = stages(kDepth, kRowTiles);
  static constexpr int kStageKeys = stage_keys(kDepth, kSplits, kIsTuring);
  static constexpr int kPitch = row_bytes(kDepth);
  static constexpr int kPieces = kDepth / kVector;
  // A lane sees row 8 r + lane / 4 of its warp as its row r.
  static constexpr int kRows = 2 * kRowTiles;
  template <int kCount>
  using Scores = float[kRowTiles][kCount / 8][4];

  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % kWarp); }
  __device__ __forceinline__ int warp_row() const {
    return static_cast<int>(warp_ / kSplits) * 16 * kRowTiles;
  }
  __device__ __forceinline__ int split() const { return static_cast<int>(warp_ % kSplits); }
  // While every key so far is masked, infinity must not be taken from itself. Tall warps meet no mask.
  __device__ __forceinline__ static float shift(float peak) {
    return kRowTiles == 1 && peak == -kInfinity ? 0 : peak;
  }
  // Each stage holds its keys and then its values.
  __device__ __forceinline__ int key_row(unsigned key) const {
    return block_queries_ + key / kStageKeys % kStages * 2 * kStageKeys + key % kStageKeys;
  }
  __device__ __forceinline__ uint32_t address(int row, int piece) const {
    return ptx::shared_address(shared_) + row * kPitch + piece * kPiece;
  }

  // The compiler would rather work it out again in every turn, unless it comes from another instruction.
  __device__ __forceinline__ uint32_t own_address(ptx::LaneSource source) const {
    return __shfl_xor_sync(kAllLanes, address(source.row, source.piece), 0);
  }
  __device__ __forceinline__ static uint32_t distance(int rows, int pieces) {
    return rows * kPitch + pieces * kPiece;
  }

  __device__ __forceinline__ void load_rows(int to_row, int count, const HeadTensor& from, int first,
                                            int tokens, int depth) const {
    const int piece = threadIdx.x % kPieces;
    const int real_rows = piece * kVector < depth ? tokens - first : 0;
    const int start = from.start(batch_, head_) + first * from.token_stride + piece * kVector;
#pragma unroll 1
    for (int row = threadIdx.x / kPieces; row < count; row += blockDim.x / kPieces) {
      const bool real = row < real_rows;
      const uint16_t* source = &element<uint16_t>(from.tensor, real ? start + row * from.token_stride : 0);
      if (grain_ == kPiece) {
        ptx::copy_async(address(to_row + row, piece), source, real ? kPiece : 0);
      } else {
        load_in_grains(to_row + row, piece, source, real ? depth - piece * kVector : 0);
      }
    }
  }

  // One piece of a head whose size is no multiple of a vector, of which `count` channels exist.
  __device__ __forceinline__ void load_in_grains(int row, int piece, const uint16_t* source,
                                                 int count) const {
#pragma unroll 1
    for (int i = 0; i < kVector; i += grain_ / 2) {
      const uint16_t* from = source + (i < count ? i : 0);
      if (grain_ == 8) {
        ptx::copy_async_small<8>(address(row, piece) + 2 * i, from, i < count);
      } else if (grain_ == 4) {
        ptx::copy_async_small<4>(address(row, piece) + 2 * i, from, i < count);
      } else {
        reinterpret_cast<uint16_t*>(shared_ + row * kPitch)[piece * kVector + i] = i < count ? *from : 0;
      }
    }
  }

  // Blocks are short and start together, so memory would otherwise rest while they all compute.
  __device__ __forceinline__ void prefetch_later_block(const Grid& grid) const {
    int batch = block_index(grid.backwards) + (grid.backwards ? -grid.blocks_ahead : grid.blocks_ahead);
    if (static_cast<unsigned>(batch) >= gridDim.x) return;
    const int first_query = grid.query_tiles.peel(batch) * block_queries_;
    const int head = grid.heads.peel(batch);
    const auto prefetch_rows = [&](const HeadTensor& from, int first, int tokens, int depth) {
      constexpr int kSectors = 2 * kDepth / ptx::kSectorBytes;
      const int channel = threadIdx.x % kSectors * ptx::kSectorBytes / 2;
      const int end = channel < depth ? min(first + block_queries_, tokens) : 0;
#pragma unroll 1
      for (int row = first + threadIdx.x / kSectors; row < end; row += blockDim.x / kSectors) {
        ptx::prefetch_sector_to_l2(
            &element<uint16_t>(from.tensor, from.start(batch, head) + row * from.token_stride + channel));
      }
    };
    // The blocks of a head share out its keys as they do its queries.
    prefetch_rows(args_.q, first_query, args_.queries, args_.depth);
    prefetch_rows(args_.k, first_query, args_.keys, args_.depth);
    prefetch_rows(args_.v, first_query, args_.keys, args_.value_depth);
  }

  __device__ __forceinline__ void load_stage(int first) const {
    const int count = min(round_up(args_.keys, kKeys) - first, kStageKeys);
    load_rows(key_row(first), count, args_.k, first, args_.keys, args_.depth);
    load_rows(key_row(first) + kStageKeys, count, args_.v, first, args_.keys, args_.value_depth);
    ptx::commit_copies();
  }

  template <int kTiles>
  __device__ __forceinline__ void score(int first, float (&scores)[kRowTiles][kTiles][4]) const {
#pragma unroll
    for (int piece = 0; piece < kPieces; piece += 2) {
      uint32_t queries[kRowTiles][4];
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i)
        ptx::load_matrices(queries[i], left_ + distance(warp_row(), 0) + distance(16 * i, piece));
#pragma unroll
      for (int j = 0; j < kTiles; j += 2) {
        uint32_t keys[4];
        ptx::load_matrices(keys, right_ + distance(key_row(first), 0) + distance(8 * j, piece));
#pragma unroll
        for (int i = 0; i < kRows; ++i)
          ptx::multiply_add<kType>(scores[i / 2][j + i % 2], queries[i / 2], &keys[i % 2 * 2]);
      }
    }
  }

  // Adds the bias and hides what lies past the last key. Returns the positive factor that is still to be
  // applied for scores in units of log 2, which the exponential's own multiplication takes for free.
  template <int kTiles>
  __device__ __forceinline__ float adjust(int first, float (&scores)[kRowTiles][kTiles][4]) const {
    const auto each = [&](auto update) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
#pragma unroll
        for (int j = 0; j < 2 * kTiles; ++j)
          update(scores[row / 2][j / 2][row % 2 * 2 + j % 2], row,
                 first + j / 2 * 8 + lane() % 4 * 2 + j % 2);
      }
    };
    float factor = args_.scale * kLog2E;
    // The taller warps have no registers to spare, and are not chosen for these.
    if (kRowTiles == 1 && (args_.bias.data != nullptr || !(factor > 0))) {
      each([&](float& score, int, int) { score *= factor; });
      factor = 1;
    }
    if (kRowTiles == 1 && args_.bias.data != nullptr) {
      const int start = args_.bias_start(batch_, head_);
      each([&](float& score, int row, int key) {
        const int query = min(first_query_ + warp_row() + 8 * row + lane() / 4, args_.queries - 1);
        const float bias = element<float>(args_.bias, start + query * args_.bias_strides[2] +
                                                          min(key, args_.keys - 1) * args_.bias_strides[3]);
        // A mask of the lowest finite number must stay finite: a row that it hides wholly is uniform, not
        // NaN.
        score += (bias == -kInfinity ? bias : larger(bias, -1e38F)) * kLog2E;
      });
    }
    if (first + 8 * kTiles > args_.keys)
      each([&](float& score, int, int key) { score = key < args_.keys ? score : -kInfinity; });
    return factor;
  }

  // The same with a packed bias, which hides what lies past the last key itself.
  __device__ __forceinline__ float add_bias(const PackedBias& bias, int first, Scores<kKeys>& scores) const {
    const int tile = (first_query_ + warp_row()) / 16 * bias.turns + first / kKeys;
    const float4* terms = reinterpret_cast<const float4*>(bias.data) + lane() +
                          (bias_part_ + head_ * bias.head_tiles + tile) * (kKeys / 8 * kWarp);
    const float factor = args_.scale * kLog2E;
#pragma unroll
    for (int j = 0; j < kKeys / 8; ++j) {
      const float4 term = __ldg(terms + j * kWarp);
      float(&own)[4] = scores[0][j];
      own[0] = fmaf(own[0], factor, term.x);
      own[1] = fmaf(own[1], factor, term.y);
      own[2] = fmaf(own[2], factor, term.z);
      own[3] = fmaf(own[3], factor, term.w);
    }
    return 1;
  }

  // Turns scores into weights relative to each row's peak. Any peak gives the same quotient in the end, so it
  // is raised, and the sums so far scaled down, only when a weight would otherwise grow large.
  template <int kTiles>
  __device__ __forceinline__ void soften(float (&scores)[kRowTiles][kTiles][4], float factor) {
    constexpr float kSlack = 8;
    const auto at = [&](int row, int j) -> float& { return scores[row / 2][j / 2][row % 2 * 2 + j % 2]; };
    float highest[kRows];
    bool too_high = false;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      highest[row] = at(row, 0);
#pragma unroll
      for (int j = 1; j < 2 * kTiles; ++j) highest[row] = fmaxf(highest[row], at(row, j));
      highest[row] *= factor;
      too_high |= highest[row] > peaks_[row] + kSlack;
    }
    if (__any_sync(kAllLanes, too_high)) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        float peak = fmaxf(peaks_[row], highest[row]);
        peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, 1));
        peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, 2));
        const float decay = exp2_fast(peaks_[row] - shift(peak));
        peaks_[row] = peak;
        totals_[row] *= decay;
#pragma unroll
        for (int j = 0; j < 2 * kPieces; ++j) sums_[row / 2][j / 2][row % 2 * 2 + j % 2] *= decay;
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int j = 0; j < 2 * kTiles; ++j)
        totals_[row] += at(row, j) = exp2_fast(fmaf(at(row, j), factor, -shift(peaks_[row])));
    }
  }

  // Two tiles of sums are laid out just as one left operand is, so the weights need no shuffling.
  template <int kTiles>
  __device__ __forceinline__ void gather(int first, const float (&weights)[kRowTiles][kTiles][4]) {
#pragma unroll
    for (int j = 0; j < kTiles; j += 2) {
      uint32_t left[kRowTiles][4];
#pragma unroll
      for (int i = 0; i < 4 * kRowTiles; ++i) {
        const float* pair = &weights[i / 4][j + i / 2 % 2][i % 2 * 2];
        left[i / 4][i % 4] = pack_pair<kType>(pair[0], pair[1]);
      }
#pragma unroll
      for (int piece = 0; piece < kPieces; piece += 2) {
        uint32_t values[4];
        ptx::load_transposed_matrices(
            values, left_ + distance(key_row(first), 0) + distance(kStageKeys + 8 * j, piece));
#pragma unroll
        for (int i = 0; i < kRows; ++i)
          ptx::multiply_add<kType>(sums_[i / 2][piece + i % 2], left[i / 2], &values[i % 2 * 2]);
      }
    }
  }

  __device__ __forceinline__ void merge_splits() {
    const auto state = [&](int of_split, int index) -> float& {
      const int warp = static_cast<int>(threadIdx.x) / kWarp / kSplits * (kSplits - 1) + of_split - 1;
      return reinterpret_cast<float*>(
          shared_ + block_queries_ * kPitch)[(warp * state_floats(kDepth) + index) * kWarp + lane()];
    };
    constexpr int kSums = 4 * kPieces;
    __syncthreads();
    if (split() > 0) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) state(split(), i) = sums_[0][i / 4][i % 4];
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        state(split(), kSums + row) = peaks_[row];
        state(split(), kSums + 2 + row) = totals_[row];
      }
    }
    __syncthreads();
    if (split() > 0) return;
#pragma unroll
    for (int other = 1; other < kSplits; ++other) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float peak = fmaxf(peaks_[row], state(other, kSums + row));
        const float mine = exp2_fast(peaks_[row] - shift(peak));
        const float theirs = exp2_fast(state(other, kSums + row) - shift(peak));
        peaks_[row] = peak;
        totals_[row] = totals_[row] * mine + state(other, kSums + 2 + row) * theirs;
#pragma unroll
        for (int j = 0; j < 2 * kPieces; ++j) {
          float& sum = sums_[0][j / 2][row * 2 + j % 2];
          sum = sum * mine + state(other, j / 2 * 4 + row * 2 + j % 2) * theirs;
        }
      }
    }
  }

  __device__ __forceinline__ void store() const {
    __syncwarp();
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float total = totals_[row] + __shfl_xor_sync(kAllLanes, totals_[row], 1);
      total += __shfl_xor_sync(kAllLanes, total, 2);
      const float factor = reciprocal_fast(total);
      auto* words =
          reinterpret_cast<uint32_t*>(shared_ + (warp_row() + 8 * row + lane() / 4) * kPitch) + lane() % 4;
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const float* pair = &sums_[row / 2][piece][row % 2 * 2];
        words[4 * piece] = pack_pair<kType>(pair[0] * factor, pair[1] * factor);
      }
    }
    __syncwarp();
    const int piece = lane() % kPieces;
#pragma unroll
    for (int i = 0; i < 16 * kRowTiles * kPieces / kWarp; ++i) {
      const int row = warp_row() + lane() / kPieces + i * (kWarp / kPieces);
      if (first_query_ + row >= args_.queries || piece * kVector >= args_.value_depth) continue;
      const int index =
          args_.y.start(batch_, head_) + (first_query_ + row) * args_.y.token_stride + piece * kVector;
      uint16_t* to = &element<uint16_t>(args_.y.tensor, index);
      const auto* from = reinterpret_cast<const uint16_t*>(shared_ + row * kPitch) + piece * kVector;
      if (grain_ == kPiece) {
        *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
        continue;
      }
#pragma unroll 1
      for (int c = 0; c < min(kVector, args_.value_depth - piece * kVector); c += grain_ == 8 ? 4 : 1) {
        if (grain_ == 8) {
          *reinterpret_cast<uint2*>(to + c) = *reinterpret_cast<const uint2*>(from + c);
        } else {
          to[c] = from[c];
        }
      }
    }
  }

  const AttentionOperands& args_;
  std::byte* shared_;
  const unsigned warp_ = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  // What the lane names to load the first rows in shared memory, as either operand.
  const uint32_t left_ = own_address(ptx::LaneSource::left(lane())),
                 right_ = own_address(ptx::LaneSource::right(lane()));
  int block_queries_, grain_, batch_, head_, first_query_, bias_part_;
  float peaks_[kRows];
  float totals_[kRows] = {};  // Of this lane's columns alone, until the end.
  float sums_[kRowTiles][kPieces][4] = {};
};

}  // namespace darter::cuda::flash
