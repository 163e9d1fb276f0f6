// What the host gives the patch kernel in 8 bits.
#pragma once

#include "cuda/hopper/integer/gemm.h"
#include "cuda/hopper/patch/kernel.h"

namespace darter::cuda {

constexpr PatchVariant kIntegerPatchVariants[] = {
    {16, 3, 2, 2}, {32, 3, 2}, {48, 4, 1}, {64, 4, 1}, {80, 3, 1}};

struct IntegerPatchArguments {
  PatchArguments patch;
  IntegerTerm term;  // Its factors are not used.
  int starts_pitch;
  // The residual has 2^upsample_shift times fewer rows and columns than the result, which is `width` across.
  int upsample_shift;
  Divisor width;
};

// `variant` indexes kIntegerPatchVariants.
void launch_integer_patch(int variant, IntegerPatchArguments& arguments, int blocks, cudaStream_t stream);

}  // namespace darter::cuda
