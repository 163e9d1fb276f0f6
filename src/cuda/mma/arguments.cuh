// What the mma.sync GEMM is told of its product. Distances in the operands count pieces.
#pragma once

#include "cuda/common/element.cuh"
#include "cuda/common/window.cuh"
#include "cuda/mma/gemm.h"

namespace darter::cuda {

constexpr int kStepPieces = kMmaStepBytes / ptx::kPiece;

// An image under a window: the product's own, or its shortcut.
struct MmaTerm {
  // A window's reach says which of its taps lie in the image, in two fields for each axis. Each tap further
  // raises the first and lowers the second, and a tap is inside if all the fields keep their top bit.
  struct Axis {
    WindowAxis window;
    Divisor dilation, results, taps;
    int tap_pitch;
    uint32_t first_field, second_field;  // The lowest bit of each.
  };

  const uint4* x;
  int pitch, product_stride;
  int first_step, end_step, pieces;
  Divisor tap_pieces;
  Axis frames, rows, columns;  // Only a clip has the first.
  uint32_t origin, tops;       // The reach of a window with no tap inside, and the fields' top bits.
  bool is_matrix;              // Each pixel is a row of x, so the axes are not needed.
  int half_step = -1;          // The last step, if its second half is all zeros.
};

struct MmaArguments {
  MmaTerm terms[2];
  const uint4* weights;
  int weight_step;
  int piece_bytes;   // For moved().
  uint32_t padding;  // In 8 bits, four times the zero point, if a window may meet padding.
  const int *starts, *shortcut_starts;
  const float* ratios;
  Prologue prologue;
  int pixels, filters, steps, split_steps;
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

// `shape` has no shortcut, and the other distances count elements.
inline MmaTerm term_of(const MmaShape& shape, const void* x, int pitch, int product_stride, int first_step) {
  const int per_piece = ptx::kPiece / size_of(shape.dtype);
  const Clips& clips = shape.clips;
  const bool is_clip = clips.frames > 0;
  MmaTerm term{static_cast<const uint4*>(x),
               pitch / per_piece,
               product_stride / per_piece,
               first_step,
               first_step + shape.steps(),
               static_cast<int>(shape.depth() / per_piece),
               (is_clip ? clips.channels : shape.channels) / per_piece};
  const int bits = is_clip ? 5 : 8;
  uint32_t field = 1;
  const auto axis_of = [&](const WindowAxis& window, Divisor results, int64_t pixels) {
    const MmaTerm::Axis axis{window,
                             window.dilation,
                             results,
                             window.size,
                             static_cast<int>(pixels * window.dilation * term.pitch),
                             field,
                             field << bits};
    const uint32_t tops = (axis.first_field + axis.second_field) << (bits - 1);
    term.tops += tops;
    term.origin += tops - axis.second_field;
    field <<= 2 * bits;
    return axis;
  };
  term.columns = axis_of(WindowAxis::of(shape.window, 1, shape.width), shape.result_width, 1);
  term.rows = axis_of(WindowAxis::of(shape.window, 0, shape.height), shape.result_height, shape.width);
  if (is_clip) {
    const auto [size, stride, dilation, padding] = clips.window;
    term.frames = axis_of({size, stride, dilation, padding, clips.frames}, clips.positions,
                          int64_t{shape.height} * shape.width);
  }
  term.is_matrix = shape.window.is_pointwise() && !is_clip;
  if ((term.pieces - 1) % kStepPieces < kStepPieces / 2) term.half_step = term.end_step - 1;
  return term;
}

}  // namespace darter::cuda
