#pragma once

#include "cuda/hopper/fast_activation.cuh"
#include "cuda/hopper/finish.h"
#include "cuda/hopper/wgmma.cuh"

namespace darter::cuda {

template <class T>
DARTER_DEVICE uint32_t larger_pair(uint32_t a, uint32_t b) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

template <class T>
DARTER_DEVICE uint32_t smaller_pair(uint32_t a, uint32_t b) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

template <class T, int kCount>
DARTER_DEVICE void add_pairs(float (&values)[kCount], const uint32_t (&pairs)[kCount / 2]) {
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const float2 pair = wgmma::unpack<T>(pairs[i]);
    values[2 * i] += pair.x;
    values[2 * i + 1] += pair.y;
  }
}

// The epilogue in f32. `residual` holds the residual of each two values, if there is one.
template <class T, int kCount>
DARTER_DEVICE void finish_wide(const Finish& finish, float (&values)[kCount],
                               const uint32_t (&residual)[kCount / 2]) {
  if (finish.residual == ir::Residual::before) add_pairs<T>(values, residual);
  activate_fast(finish.activation, values);
  if (finish.residual == ir::Residual::after) add_pairs<T>(values, residual);
}

// The epilogue of a known kind. `pairs` holds the residual, if there is one, and takes the results.
template <class T, Finish::Kind kKind, int kCount>
DARTER_DEVICE void finish_pairs(const Finish& finish, float (&values)[kCount],
                                uint32_t (&pairs)[kCount / 2]) {
  using Kind = Finish::Kind;
  if constexpr (kKind == Kind::general) finish_wide<T>(finish, values, pairs);
  if constexpr (kKind == Kind::add_and_clamp) add_pairs<T>(values, pairs);
#pragma unroll
  for (float& value : values) {
    if constexpr (kKind == Kind::silu) value = fast_silu(value, finish.activation.a);
    if constexpr (kKind == Kind::gelu) value = fast_gelu(value, true);
  }
  // Rounding keeps the order of numbers, so a clamp may follow it and take two at a time.
  const uint32_t low = wgmma::pack<T>(finish.activation.a, finish.activation.a);
  const uint32_t high = wgmma::pack<T>(finish.activation.b, finish.activation.b);
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    pairs[i] = wgmma::pack<T>(values[2 * i], values[2 * i + 1]);
    if constexpr (kKind <= Kind::add_and_clamp)
      pairs[i] = smaller_pair<T>(larger_pair<T>(pairs[i], low), high);
  }
}

template <Finish::Kind kKind>
DARTER_DEVICE bool has_residual(const Finish& finish) {
  return kKind == Finish::Kind::add_and_clamp ||
         (kKind == Finish::Kind::general && finish.residual != ir::Residual::none);
}

// Calls function.operator()<kind>().
template <class Function>
DARTER_DEVICE void with_kind(const Finish& finish, Function function) {
  using Kind = Finish::Kind;
  if (finish.kind == Kind::clamp) {
    function.template operator()<Kind::clamp>();
  } else if (finish.kind == Kind::silu) {
    function.template operator()<Kind::silu>();
  } else if (finish.kind == Kind::add_and_clamp) {
    function.template operator()<Kind::add_and_clamp>();
  } else if (finish.kind == Kind::gelu) {
    function.template operator()<Kind::gelu>();
  } else {
    function.template operator()<Kind::general>();
  }
}

}  // namespace darter::cuda
