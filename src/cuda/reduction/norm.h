// Layer and RMS normalisation, with the moving of rows and the sum that may stand beside it.
#pragma once

#include "cuda/common/divisor.h"
#include "cuda/elementwise/quantise.h"

namespace darter::cuda {

constexpr int kNormVectorsPerThread = 4;

struct NormArguments {
  // Row r is row r % part_rows of part r / part_rows of x, or the row of that part which the table names.
  Tensor x;
  int x_pitch, part_pitch;
  Divisor part_rows;
  const int* table;
  bool pads_result;  // A negative entry stands for zeros in y, and otherwise for zeros in x.

  Tensor addend;
  int addend_pitch;
  ir::Residual order;  // When the addend is added, relative to the normalisation.
  Tensor kept;         // Takes what is normalised, if it has data.
  int kept_pitch;

  Tensor y;
  int y_pitch;
  Rounding rounding;  // For a y in u8.
  const float *scale, *bias;
  int rows, channels;
  float epsilon;
  bool centred, backwards;
};

// Without `vectors` there is only x, in one part and with no table.
void launch_norm(const NormArguments& args, bool vectors, cudaStream_t stream);

}  // namespace darter::cuda
