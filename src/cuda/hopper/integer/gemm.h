// What the host gives the 8-bit GEMM.
#pragma once

#include "cuda/hopper/gemm.h"

namespace darter::cuda {

// Of each 64 filters a lane holds this many neighbours, so that it moves whole vectors of u8.
constexpr int kLaneFilters = 16;

// The column of the tensor cores' right operand that holds a filter. A lane gets columns 2q and 2q + 1 of
// every eight.
constexpr int column_of(int filter) {
  return (filter & ~62) | (filter >> 4 & 3) << 1 | (filter >> 1 & 7) << 3;
}

// The copy engine pads with zeros rather than the zero point, so a window's sum must start from a value that
// depends on which of its taps lie in the image. Along an axis, the results in the middle share one kind of
// window, and each of the `before` first and of those from `after` on has its own.
struct Borders {
  int before = 0, after = 0;

  __host__ __device__ int kind_of(int position) const {
    return std::min(position, before) + std::max(position + 1 - after, 0);
  }
};

// The epilogues that have code of their own, without branches. `general` is right for all of them.
enum class IntegerForm : uint8_t {
  relu,          // To u8, with an activation that saturating does as well.
  relu_of_u8,    // The same after a residual in u8,
  relu_of_f16,   // or in f16.
  silu,          // To u8.
  silu_and_u8,   // The same before a residual in u8,
  silu_of_f16,   // or after one in f16.
  gelu,          // To u8.
  floats,        // To f16, with no activation.
  added_floats,  // The same with a residual in f16.
  general,
};

// A plain SiLU takes fewer instructions from half of its argument, so its layer's factors are halved.
constexpr bool takes_halves(const ir::Activation& activation) {
  return activation.fn == ir::Fn::silu && activation.a == 1;
}

// One convolution. Its tables are padded to whole tiles of every variant.
struct IntegerTerm {
  const float* factors;  // [filters / kLaneFilters][their scales, their biases]. See takes_halves().
  const int* starts;     // [kinds of row][kinds of column][starts_pitch], or null for zeros.
  Divisor height, width;
  Borders rows, columns;
  int column_kinds;
  IntegerForm form;
};

struct IntegerArguments {
  // Its weights are [step][column][128 channels], swizzled. The epilogue's scale and bias are not used.
  GemmArguments gemm;
  // Of two, the first has the form `floats`. Its results stay in shared memory as the second one's residual.
  IntegerTerm terms[2];
  int term_count, starts_pitch;
};

// In 8-bit floats, the widest tile's epilogue would run out of registers.
constexpr bool has_integer_kernel(const GemmVariant& shape, bool f8) {
  return shape.rows == 128 && shape.columns != 192 && !(f8 && shape.columns == kWidestTile);
}

// What is multiplied of a step: its 128 channels, the first 64, or 128 that are 8-bit floats.
enum class IntegerSteps : uint8_t { whole, halves, f8 };

// `variant` indexes kGemmVariants.
void launch_integer_gemm(int variant, IntegerSteps steps, const IntegerArguments& arguments, int blocks,
                         cudaStream_t stream);

}  // namespace darter::cuda
