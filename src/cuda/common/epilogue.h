#pragma once

#include <cstdint>
#include <limits>

#include "cuda/common/tensor.h"
#include "ir/function.h"

namespace darter::cuda {

// y = activation(sum + bias), with the residual added where `order` says. Both tensors are rows of pixels.
struct Epilogue {
  // With two warps a scheduler nothing hides the cost of a branch, so a kernel may have code without any for
  // each of the common epilogues. `general` is right for all of them.
  enum class Kind : uint8_t { clamp, add_and_clamp, silu, gelu, general };

  Tensor y, residual;
  int y_pitch = 0, residual_pitch = 0;  // In elements.
  const float* bias = nullptr;          // Null for a MatMul.
  ir::Activation activation;
  ir::Residual order = ir::Residual::none;
  Kind kind = Kind::general;
  float low = 0, high = 0;  // The bounds of a clamp.
  // For a Conv in 8 bits: the factors of its sums, and the grids of u8 operands.
  const float* scale = nullptr;
  ir::Grid residual_grid;
  float y_per_step = 0;
  int y_zero = 0;
  bool saturates = false;  // A rounding whose lowest result is zero does all that the activation would.

  constexpr bool has_residual() const { return order != ir::Residual::none; }
  constexpr bool only_clamps() const { return kind == Kind::clamp || kind == Kind::add_and_clamp; }
  constexpr bool is_wide() const { return y.dtype == DType::f32; }

  // Everything but the operands.
  static Epilogue of(const ir::Activation& activation, ir::Residual order) {
    constexpr float kUnbounded = std::numeric_limits<float>::infinity();
    const ir::Fn fn = activation.fn;
    Epilogue epilogue{.activation = activation, .order = order};
    if (fn == ir::Fn::identity ||
        ((fn == ir::Fn::relu || fn == ir::Fn::clip) && order != ir::Residual::after)) {
      epilogue.kind = epilogue.has_residual() ? Kind::add_and_clamp : Kind::clamp;
      epilogue.low = fn == ir::Fn::clip ? activation.a : fn == ir::Fn::relu ? 0 : -kUnbounded;
      epilogue.high = fn == ir::Fn::clip ? activation.b : kUnbounded;
    } else if (!epilogue.has_residual() && (fn == ir::Fn::silu || fn == ir::Fn::gelu)) {
      epilogue.kind = fn == ir::Fn::silu ? Kind::silu : Kind::gelu;
    }
    return epilogue;
  }
};

}  // namespace darter::cuda
