// The copies of the mma.sync GEMM, which run ahead of its products from one job into the next.
//
// A stage holds a row of 128 bytes of depth for each of the tile's pixels and then each of its filters. Piece
// p of row r lies at p xor (r % 8), so that ldmatrix meets no bank conflict. Every thread copies one piece of
// every eighth row, within a part of each operand. Its weights then lie so near each other that the copies'
// own offsets reach most of them.
//
// Hopper's tensor cores stand still for about a cycle for each other instruction between the products. So
// addresses are worked out once for a run of steps, which lie within one tap.
#pragma once

#include "cuda/mma/arguments.cuh"
#include "cuda/mma/order.h"

namespace darter::cuda {

// kRun is that of filter_at().
template <DType kType, int kPixels, int kFilters, int kBlock, int kRun>
class MmaLoader {
 public:
  using Job = MmaJob<kPixels, kFilters>;
  static constexpr int kRowStep = 8, kParts = kBlock / kStepPieces / kRowStep;
  static constexpr int kWindows = kPixels / kParts / kRowStep;
  static constexpr int kCopies = kWindows + kFilters / kParts / kRowStep;  // Of a thread in a step.
  static_assert(kWindows <= kStepPieces);

  __device__ __forceinline__ explicit MmaLoader(const MmaArguments& args) : args_(args) {}

  // The thread's first of an operand that has so many rows.
  __device__ __forceinline__ static int own_row(int rows = kPixels) {
    const unsigned row = threadIdx.x / kStepPieces;
    return static_cast<int>(row / kRowStep * (rows / kParts) + row % kRowStep);
  }
  __device__ __forceinline__ static int own_piece() { return static_cast<int>(threadIdx.x % kStepPieces); }
  // In that operand's part of a stage, of the piece that the thread copies first.
  __device__ __forceinline__ static int own_offset(int rows) {
    return own_row(rows) * kMmaStepBytes + (own_piece() ^ own_row(rows) % 8) * ptx::kPiece;
  }

  // Moves on to the next step, or to the block's first. Past its last job, nothing is read.
  __device__ __forceinline__ void advance() {
    were_inside_ = were_inside_ << kWindows | inside_;
    x_ += kStepPieces;
    weights_ += args_.weight_step;
    if (--steps_left_ == 0) start_run();
  }

  // The thread's i-th copy of the step, given the addresses of its first of either operand.
  __device__ __forceinline__ ptx::Transfer copy(int i, uint32_t to_x, uint32_t to_weights) const {
    if (i < kWindows)
      return {to_x + i * kRowStep * kMmaStepBytes, moved(x_, corners_[i], args_.piece_bytes),
              inside_ & 1U << i};
    const int row = (i - kWindows) * kRowStep;
    return {to_weights + row * kMmaStepBytes, weights_ + filter_at<kRun>(row) * kStepPieces,
            job_ < args_.jobs};
  }

  // In 8 bits, whether a window's copy brought zeros for padding, so many steps before the last.
  __device__ __forceinline__ bool was_padding(int window, int steps_ago) const {
    return (were_inside_ & 1U << (steps_ago * kWindows + window)) == 0;
  }

 private:
  using Axis = MmaTerm::Axis;

  __device__ __forceinline__ void start_run() {
    if (step_ == end_step_ && !start_term()) {
      inside_ = 0;
      return;
    }
    const MmaTerm& term = args_.terms[term_];
    int first = (step_ - term.first_step) * kStepPieces;
    const int piece = first + own_piece();
    if (term.is_matrix) {
      x_ = term.x + piece;
      inside_ = reaches_[0];
    } else {
      aim_at(term, piece);
    }
    if (piece >= term.pieces) inside_ = 0;
    const unsigned left_in_tap = term.tap_pieces.value() - term.tap_pieces.peel(first);
    steps_left_ = min(max(static_cast<int>(left_in_tap / kStepPieces), 1), end_step_ - step_);
    step_ += steps_left_;
  }

  __device__ __forceinline__ void aim_at(const MmaTerm& term, int piece) {
    int offset = term.tap_pieces.peel(piece);
    uint32_t fields = 0;
    const auto move = [&](const Axis& axis, int taps) {
      offset += taps * axis.tap_pitch;
      fields += taps * (axis.first_field - axis.second_field);
    };
    if constexpr (is_short_float(kType)) move(term.frames, term.frames.taps.peel(piece));
    move(term.columns, term.columns.taps.peel(piece));
    move(term.rows, piece);
    x_ = term.x + offset;
    inside_ = 0;
#pragma unroll
    for (int i = 0; i < kWindows; ++i) inside_ |= (~(reaches_[i] + fields) & term.tops) == 0 ? 1U << i : 0;
  }

  // A job's steps lie in the first term, in the second, or in both. False after the last.
  __device__ __forceinline__ bool start_term() {
    const bool goes_on = step_ != job_end_step_;
    if (!goes_on) job_ += static_cast<int>(gridDim.x);
    if (job_ >= args_.jobs) return false;
    const Job job(args_, job_);
    if (!goes_on) step_ = job.first_step;
    term_ = step_ >= args_.terms[0].end_step ? 1 : 0;
    const MmaTerm& term = args_.terms[term_];
    job_end_step_ = job.end_step;
    end_step_ = min(job.end_step, term.end_step);
    const int filter = job.product * args_.filters + job.first_filter + filter_at<kRun>(own_row(kFilters));
    weights_ = args_.weights + (step_ * args_.weight_step + filter * kStepPieces + own_piece());
    term.is_matrix ? locate_rows(term, job) : locate_windows(term, job);
    return true;
  }

  // The first reach then has a bit for each row.
  __device__ __forceinline__ void locate_rows(const MmaTerm& term, const Job& job) {
    const int pixel = job.first_pixel + own_row();
    const int corner = job.product * term.product_stride + pixel * term.pitch;
#pragma unroll
    for (int i = 0; i < kWindows; ++i) corners_[i] = corner + i * kRowStep * term.pitch;
    const unsigned rows = max(min(args_.pixels - pixel, kWindows * kRowStep), 0);
    reaches_[0] = (1U << (rows + kRowStep - 1) / kRowStep) - 1;
  }

  // The eight threads of a row copy from the same windows, so each works out one of them.
  __device__ __forceinline__ void locate_windows(const MmaTerm& term, const Job& job) {
    int image = job.first_pixel + own_row() + own_piece() % kWindows * kRowStep;
    const bool real = image < args_.pixels;
    uint32_t reach = term.origin;
    // Takes the position along the axis out of `image`, and gives the window's first source.
    const auto place = [&](const Axis& axis) {
      const WindowAxis& window = axis.window;
      const int first = window.source(axis.results.peel(image), 0);
      const auto taps_before = [&](int position) {
        return min(axis.dilation.divide(max(position - first, 0) + window.dilation - 1), window.size);
      };
      reach += taps_before(window.extent) * axis.second_field - taps_before(0) * axis.first_field;
      return first;
    };
    const int left = place(term.columns), top = place(term.rows);
    if (is_short_float(kType) && term.frames.window.extent > 0) {
      const int frame = place(term.frames);
      image = image * term.frames.window.extent + frame;
    }
    const int corner =
        job.product * term.product_stride +
        ((image * term.rows.window.extent + top) * term.columns.window.extent + left) * term.pitch;
    if (!real) reach = term.origin;
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      corners_[i] = __shfl_sync(kAllLanes, corner, i, kStepPieces);
      reaches_[i] = __shfl_sync(kAllLanes, reach, i, kStepPieces);
    }
  }

  const MmaArguments& args_;
  // It starts as if a job before the first were ending.
  int job_ = static_cast<int>(blockIdx.x - gridDim.x), job_end_step_ = 0;
  // Of the term.
  int term_ = 0, end_step_ = 0;
  int corners_[kWindows] = {};
  uint32_t reaches_[kWindows] = {};
  // Of the run. `step_` is the first after it.
  int step_ = 0, steps_left_ = 1;
  uint32_t inside_ = 0, were_inside_ = 0;  // A bit for each window.
  const uint4 *x_ = nullptr, *weights_ = nullptr;
};

}  // namespace darter::cuda
