#include "cpu/kernels/kernels.h"

namespace darter::cpu::DARTER_ISA {

Kernels kernels() {
  return {
      .name = kName,
      .lanes = kLanes,
      .panel = kLanes * kPanelVectors,
      .multiply = multiply,
#ifdef __AVX512BF16__
      .multiply_bf16 = multiply_bf16,
      .narrow_to_bf16 = narrow_to_bf16,
#endif
      .multiply_pairs = multiply_pairs,
#ifdef __AVX2__
      .multiply_quads = multiply_quads,
#endif
      .centre_bytes = centre_bytes,
      .widen_bytes = widen_bytes,
      .narrow_to_bytes = narrow_to_bytes,
      .depthwise = depthwise,
      .pool = pool,
      .winograd_weights = winograd_weights,
      .winograd_input = winograd_input,
      .winograd_output = winograd_output,
      .copy = copy,
      .scale = scale,
      .scale_rows = scale_rows,
      .link = link,
      .blend = blend,
      .fold_rows = fold_rows,
      .fold_columns = fold_columns,
      .attention_weights = attention_weights,
      .softmax_row = softmax_row,
      .softmax_columns = softmax_columns,
      .column_moments = column_moments,
      .affine = affine,
      .norm_row = norm_row,
  };
}

}  // namespace darter::cpu::DARTER_ISA
