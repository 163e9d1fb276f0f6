#include "cpu/kernels/kernels.h"

namespace darter::cpu::DARTER_ISA {

Kernels kernels([[maybe_unused]] bool dot_products) {
  return {
    .name = kName, .lanes = kLanes, .panel = kLanes * kPanelVectors, .multiply = multiply,
    .multiply_bare = multiply_bare,
#ifdef __AVX512BF16__
    .multiply_bf16 = multiply_bf16, .narrow_to_bf16 = narrow_to_bf16,
#endif
#if defined(__AVX2__)
    .quads = dot_products ? Quads::exact : Quads::bounded,
    .multiply_pairs = dot_products ? multiply_dot_pairs : multiply_pairs,
    .multiply_quads = dot_products ? multiply_dot_quads : multiply_bounded_quads,
#elif defined(__aarch64__)
    .quads = dot_products ? Quads::both_signed : Quads::none, .multiply_pairs = multiply_pairs,
    .multiply_quads = multiply_dot_quads,
#else
    .multiply_pairs = multiply_pairs,
#endif
    .quantise = quantise, .scale_to_steps = scale_to_steps, .quantise_planes = quantise_planes,
    .sign_bytes = sign_bytes, .centre_bytes = centre_bytes, .widen_bytes = widen_bytes,
    .narrow_to_bytes = narrow_to_bytes, .depthwise = depthwise, .pool = pool, .pool_bytes = pool_bytes,
    .winograd_weights = winograd_weights, .winograd_input = winograd_input,
    .winograd_output = winograd_output, .integer_winograd_weights = integer_winograd_weights,
    .integer_winograd_input = integer_winograd_input, .integer_winograd_output = integer_winograd_output,
    .strassen_sum = strassen_sum, .strassen_multiply = strassen_multiply, .copy = copy,
    .repeat_groups = repeat_groups, .scale = scale, .scale_rows = scale_rows, .link = link, .blend = blend,
    .fold_rows = fold_rows, .fold_columns = fold_columns, .locate_in_rows = locate_in_rows,
    .locate_in_columns = locate_in_columns, .attention_weights = attention_weights,
    .softmax_rows = softmax_rows, .softmax_columns = softmax_columns, .column_moments = column_moments,
    .affine = affine, .norm_rows = norm_rows,
  };
}

}  // namespace darter::cpu::DARTER_ISA
