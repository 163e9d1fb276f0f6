// The epilogue on sums that lie as wgmma leaves them, in pairs of neighbouring channels.
#pragma once

#include "cuda/common/epilogue.h"
#include "cuda/common/fast_activation.cuh"
#include "cuda/common/ptx/wgmma.cuh"

namespace darter::cuda {

DARTER_DEVICE std::byte* bytes_of(const Tensor& tensor) { return static_cast<std::byte*>(tensor.data); }

template <DType kType, int kCount>
DARTER_DEVICE void add_pairs(float (&values)[kCount], const uint32_t (&pairs)[kCount / 2]) {
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const float2 pair = unpack_pair<kType>(pairs[i]);
    values[2 * i] += pair.x;
    values[2 * i + 1] += pair.y;
  }
}

// The epilogue in f32. `residual` holds the residual of each two values, if there is one.
template <DType kType, int kCount>
DARTER_DEVICE void finish_wide(const Epilogue& epilogue, float (&values)[kCount],
                               const uint32_t (&residual)[kCount / 2]) {
  if (epilogue.order == ir::Residual::before) add_pairs<kType>(values, residual);
  activate_fast(epilogue.activation, values);
  if (epilogue.order == ir::Residual::after) add_pairs<kType>(values, residual);
}

// The epilogue of a known kind. `pairs` holds the residual, if there is one, and takes the results.
template <DType kType, Epilogue::Kind kKind, int kCount>
DARTER_DEVICE void finish_pairs(const Epilogue& epilogue, float (&values)[kCount],
                                uint32_t (&pairs)[kCount / 2]) {
  using Kind = Epilogue::Kind;
  if constexpr (kKind == Kind::general) finish_wide<kType>(epilogue, values, pairs);
  if constexpr (kKind == Kind::add_and_clamp) add_pairs<kType>(values, pairs);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kKind == Kind::silu) values[i] = fast_silu(values[i], epilogue.activation.a);
    if constexpr (kKind == Kind::gelu) values[i] = fast_gelu(values[i], true);
  }
  // Rounding keeps the order of numbers, so a clamp may follow it and take two at a time.
  const uint32_t low = pack_pair<kType>(epilogue.low, epilogue.low);
  const uint32_t high = pack_pair<kType>(epilogue.high, epilogue.high);
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    pairs[i] = pack_pair<kType>(values[2 * i], values[2 * i + 1]);
    if constexpr (kKind <= Kind::add_and_clamp)
      pairs[i] = smaller_pair<kType>(larger_pair<kType>(pairs[i], low), high);
  }
}

template <Epilogue::Kind kKind>
DARTER_DEVICE bool has_residual(const Epilogue& epilogue) {
  return kKind == Epilogue::Kind::add_and_clamp ||
         (kKind == Epilogue::Kind::general && epilogue.has_residual());
}

// Calls function.operator()<kind>().
template <class Function>
DARTER_DEVICE void with_kind(const Epilogue& epilogue, Function function) {
  using Kind = Epilogue::Kind;
  if (epilogue.kind == Kind::clamp) {
    function.template operator()<Kind::clamp>();
  } else if (epilogue.kind == Kind::silu) {
    function.template operator()<Kind::silu>();
  } else if (epilogue.kind == Kind::add_and_clamp) {
    function.template operator()<Kind::add_and_clamp>();
  } else if (epilogue.kind == Kind::gelu) {
    function.template operator()<Kind::gelu>();
  } else {
    function.template operator()<Kind::general>();
  }
}

}  // namespace darter::cuda
