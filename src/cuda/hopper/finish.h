#pragma once

#include <cstdint>
#include <limits>

#include "ir/function.h"

namespace darter::cuda {

// A Conv's epilogue. With two warps a scheduler nothing hides the cost of a branch, so the common epilogues
// each have code without any.
struct Finish {
  enum class Kind : uint8_t { clamp, add_and_clamp, silu, gelu, general };

  Kind kind = Kind::general;
  ir::Activation activation;  // A clamp is always a clip.
  ir::Residual residual = ir::Residual::none;

  static Finish of(const ir::Activation& activation, ir::Residual residual) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const Kind clamp = residual == ir::Residual::none ? Kind::clamp : Kind::add_and_clamp;
    if (activation.fn == ir::Fn::identity) {
      if (residual == ir::Residual::after) residual = ir::Residual::before;
      return {clamp, {ir::Fn::clip, -kInfinity, kInfinity}, residual};
    }
    if (residual != ir::Residual::after) {
      if (activation.fn == ir::Fn::relu) return {clamp, {ir::Fn::clip, 0, kInfinity}, residual};
      if (activation.fn == ir::Fn::clip) return {clamp, activation, residual};
    }
    if (residual == ir::Residual::none && activation.fn == ir::Fn::silu) return {Kind::silu, activation};
    if (residual == ir::Residual::none && activation.fn == ir::Fn::gelu) return {Kind::gelu, activation};
    return {Kind::general, activation, residual};
  }
};

}  // namespace darter::cuda
