// The copies of the mma.sync GEMM, which run ahead of its products from one job into the next.
//
// A stage holds a row of 128 bytes of depth for each of the tile's pixels and then each of its filters. Piece
// p of row r lies at p xor (r % 8), so that ldmatrix meets no bank conflict. Every thread copies one column
// of pieces, and padding arrives as zeros, or in 8 bits from a page of zero points.
#pragma once

#include "cuda/common/element.cuh"
#include "cuda/common/window.cuh"
#include "cuda/mma/gemm.h"
#include "cuda/mma/order.h"

namespace darter::cuda {

constexpr int kStepPieces = kMmaStepBytes / ptx::kPiece;

// Distances in the operands count pieces.
struct MmaArguments {
  const uint4 *x, *weights, *padding;
  const int* starts;
  int x_pitch, x_product_stride, tap_down, tap_across;
  WindowAxis rows, columns;
  Divisor row_dilation, column_dilation, result_rows, result_columns, window_columns, tap_pieces;
  Prologue prologue;
  Clips clips;
  Divisor frame_pieces;
  int tap_deep;  // From the end of one frame's pieces to the start of the next one's.
  int pixels, filters, x_pieces, weight_pieces, steps, split_steps;
  struct {
    const uint4* x;
    int pitch, pieces, first_step;
    WindowAxis rows, columns;
  } shortcut;
  Divisor filter_tiles, pixel_tiles, splits;
  int jobs;
  Epilogue epilogue;
  int product_pixels, product_channels, split_pixels;
  bool aligned_epilogue, backwards;
};

// One tile of one product, over one split of the depth.
template <int kPixels, int kFilters>
struct MmaJob {
  int first_filter, first_pixel, split, product, first_step, end_step;

  __device__ __forceinline__ MmaJob(const MmaArguments& args, int number) {
    product = args.backwards ? args.jobs - 1 - number : number;
    first_filter = args.filter_tiles.peel(product) * kFilters;
    first_pixel = args.pixel_tiles.peel(product) * kPixels;
    split = args.splits.peel(product);
    first_step = split * args.split_steps;
    end_step = min(first_step + args.split_steps, args.steps);
  }

  __device__ __forceinline__ int result_pixel(const MmaArguments& args) const {
    return split * args.split_pixels + product * args.product_pixels + first_pixel;
  }
  __device__ __forceinline__ int result_channel(const MmaArguments& args) const {
    return product * args.product_channels + first_filter;
  }
};

template <DType kType, int kPixels, int kFilters, int kBlock>
class MmaLoader {
 public:
  using Job = MmaJob<kPixels, kFilters>;
  static constexpr int kRowsAtOnce = kBlock / kStepPieces;
  static constexpr int kWindows = kPixels / kRowsAtOnce;
  static constexpr int kCopies = kWindows + kFilters / kRowsAtOnce;  // Of a thread in a step.
  static_assert(kWindows <= kStepPieces);

  __device__ __forceinline__ explicit MmaLoader(const MmaArguments& args) : args_(args) {}

  __device__ __forceinline__ static int own_row() { return static_cast<int>(threadIdx.x) / kStepPieces; }
  __device__ __forceinline__ static int own_piece() { return static_cast<int>(threadIdx.x) % kStepPieces; }
  // In a stage, of the piece that the thread copies i-th.
  __device__ __forceinline__ static int own_offset(int i) {
    return (own_row() + i * kRowsAtOnce) * kMmaStepBytes + (own_piece() ^ own_row() % 8) * ptx::kPiece;
  }

  // Moves on to the next step, or to the block's first. Past its last job, all that is copied is zeros.
  __device__ __forceinline__ void advance() {
    piece_ += kStepPieces;
    weights_ += kStepPieces;
    if (--steps_left_ == 0) start_term();
  }

  // Works out the step's addresses. It has no branch, so that it can hide among the products.
  __device__ __forceinline__ void aim() {
    const bool real = piece_ < pieces_;
    int down = in_shortcut() ? 0 : args_.tap_pieces.divide(piece_);
    const int channel = piece_ - down * args_.tap_pieces.value();
    const int across = args_.window_columns.peel(down);
    const int deep = has_clips() ? args_.frame_pieces.divide(channel) : 0;
    x_ = (in_shortcut() ? args_.shortcut.x : args_.x) +
         (down * args_.tap_down + across * args_.tap_across + deep * args_.tap_deep + channel);
    tap_ = real && !has_clips() ? (down + (across << 16)) * (1U - 256U) : 0;
    needed_ = !real ? ~0U : has_clips() ? 1U << down | 0x100U << across | 0x10000U << deep : kInside;
    filters_ = real ? filters_left_ : 0;
  }

  // The thread's i-th copy of the step, into the stage at this address.
  __device__ __forceinline__ ptx::Transfer copy(int i, uint32_t stage) const {
    if (i < kWindows) {
      const bool inside = (~(reaches_[i] + tap_) & needed_) == 0;
      if constexpr (kType != DType::u8) return {stage + own_offset(i), x_ + corners_[i], inside};
      return {stage + own_offset(i), inside ? x_ + corners_[i] : args_.padding + threadIdx.x,
              inside || args_.padding != nullptr};
    }
    const int filter = filter_at((i - kWindows) * kRowsAtOnce);
    return {stage + own_offset(i), weights_ + filter * args_.weight_pieces, filter < filters_};
  }

 private:
  // A window's reach says which of its taps lie in the image, in a byte for each side. Adding a tap raises
  // the first byte of each axis and lowers the second, and the tap is inside if all four keep their top bit.
  static constexpr uint32_t kInside = 0x80808080;

  __device__ __forceinline__ static uint32_t reach_of(const WindowAxis& axis, const Divisor& dilation,
                                                      int first) {
    const auto taps_before = [&](int position) {
      return min(dilation.divide(max(position - first, 0) + axis.dilation - 1), axis.size);
    };
    return (128 - taps_before(0)) | (127 + taps_before(axis.extent)) << 8;
  }

  // With three axes, the reach has a bit for each tap along each instead.
  template <class Axis>
  __device__ __forceinline__ static uint32_t taps_inside(const Axis& axis, int position, int extent) {
    uint32_t bits = 0;
#pragma unroll 1
    for (int tap = 0; tap < axis.size; ++tap)
      bits |= (static_cast<unsigned>(axis.source(position, tap)) < extent ? 1U : 0U) << tap;
    return bits;
  }

  __device__ __forceinline__ bool has_clips() const {
    return is_short_float(kType) && args_.clips.frames > 0;
  }
  __device__ __forceinline__ bool in_shortcut() const { return job_ < 0; }

  // A job's steps lie in the window's term, in the shortcut's, or first in one and then in the other.
  __device__ __forceinline__ void start_term() {
    const int number = (in_shortcut() ? ~job_ : job_) - static_cast<int>(gridDim.x);
    const int split_step = args_.shortcut.first_step;
    const bool goes_on =
        !in_shortcut() && args_.steps > split_step && Job(args_, number).end_step > split_step;
    const int next = goes_on ? number : number + static_cast<int>(gridDim.x);
    if (next >= args_.jobs) {
      piece_ = pieces_ = 0;
      return;
    }
    const Job job(args_, next);
    job_ = next + static_cast<int>(gridDim.x);
    const int step = goes_on ? split_step : job.first_step;
    if (step >= split_step) job_ = ~job_;
    steps_left_ = (in_shortcut() ? job.end_step : min(job.end_step, split_step)) - step;
    piece_ = (in_shortcut() ? step - split_step : step) * kStepPieces + own_piece();
    pieces_ = in_shortcut() ? args_.shortcut.pieces : args_.x_pieces;
    const int filter = job.first_filter + filter_at(own_row());
    weights_ = args_.weights + ((job.product * args_.filters + filter) * args_.weight_pieces +
                                step * kStepPieces + own_piece());
    filters_left_ = args_.filters - filter;
    locate_windows(job);
  }

  // The eight threads of a row copy from the same windows, so each works out one of them.
  __device__ __forceinline__ void locate_windows(const Job& job) {
    int image = job.first_pixel + own_row() + own_piece() % kWindows * kRowsAtOnce;
    const bool real = image < args_.pixels;
    const int column = args_.result_columns.peel(image);
    const int row = args_.result_rows.peel(image);
    int corner = 0;
    uint32_t reach = kInside;
    if (in_shortcut()) {
      const auto& [x, pitch, pieces, first_step, rows, columns] = args_.shortcut;
      corner = ((image * rows.extent + row * rows.stride) * columns.extent + column * columns.stride) * pitch;
    } else {
      const int top = args_.rows.source(row, 0), left = args_.columns.source(column, 0);
      if (has_clips()) {
        const Clips& clips = args_.clips;
        const int position = clips.positions.peel(image);
        image = image * clips.frames + clips.window.source(position, 0);
        reach = taps_inside(args_.rows, row, args_.rows.extent) |
                taps_inside(args_.columns, column, args_.columns.extent) << 8 |
                taps_inside(clips.window, position, clips.frames) << 16;
      } else {
        reach = reach_of(args_.rows, args_.row_dilation, top) |
                reach_of(args_.columns, args_.column_dilation, left) << 16;
      }
      corner = job.product * args_.x_product_stride +
               ((image * args_.rows.extent + top) * args_.columns.extent + left) * args_.x_pitch;
    }
    if (!real) reach = has_clips() ? 0 : 0x7f807f80;
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      corners_[i] = __shfl_sync(kAllLanes, corner, i, kStepPieces);
      reaches_[i] = __shfl_sync(kAllLanes, reach, i, kStepPieces);
    }
  }

  const MmaArguments& args_;
  // Of the term. It starts as if the shortcut of a job before the first were ending.
  int job_ = ~static_cast<int>(blockIdx.x);  // The number of the block's next job, inverted in a shortcut.
  int steps_left_ = 1;
  int pieces_ = 0, filters_left_ = 0;
  int corners_[kWindows] = {};
  uint32_t reaches_[kWindows] = {};
  // Of the step.
  int piece_ = 0;
  const uint4 *x_ = nullptr, *weights_ = nullptr;
  uint32_t tap_ = 0, needed_ = 0;
  int filters_ = 0;
};

}  // namespace darter::cuda
