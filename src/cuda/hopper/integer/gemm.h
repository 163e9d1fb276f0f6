// What the host gives the 8-bit GEMM. To the copy engine its input is an image of 16-bit pairs of channels.
#pragma once

#include "cuda/hopper/gemm.h"

namespace darter::cuda {

constexpr int kIntegerRows = 128;
constexpr int kIntegerTableBytes = 2 * 128 * sizeof(float);
constexpr int kIntegerFixedBytes = 512 + 8 * kIntegerTableBytes;  // Of shared memory, besides the stages.

// The copy engine pads with zeros rather than the zero point, so a window's sum must start from a value that
// depends on which of its taps lie in the image. Along an axis, the results in the middle share one kind of
// window, and each of the `before` first and of those from `after` on has its own.
struct Borders {
  int before = 0, after = 0;

  __host__ __device__ int kind_of(int position) const {
    return position < before ? position : position < after ? before : before + 1 + position - after;
  }
};

struct IntegerArguments {
  // Its weights are [step][filter][128 channels], swizzled, with the filters in the order of filter_at().
  GemmArguments gemm;
  int slices;  // Of 32 channels, that a step holds.
  Divisor column_tiles;
  const int* starts;  // [kinds of row][kinds of column][filters], or null for zeros.
  Borders rows, columns;
  int column_kinds;
};

// A tile has 64 or 128 columns.
void launch_integer_gemm(int columns, const IntegerArguments& arguments, int blocks, cudaStream_t stream);

}  // namespace darter::cuda
