// The scalar functions of Map chains and epilogues. Kernels include this file, so it stays plain data.
#pragma once

#include <cstdint>

namespace darter::ir {

// x is the running value, y and z are operands, and a and b are parameters. NaN in gives NaN out, for relu,
// clip, min and max too. Comparisons and logic give 0 or 1, and take anything but zero as true.
enum class Fn : uint8_t {
  // Activations: the only functions that an epilogue may hold.
  identity,
  relu,
  clip,          // min(max(x, a), b)
  leaky_relu,    // x < 0 ? a x : x
  hard_sigmoid,  // clip(a x + b, 0, 1)
  hard_swish,    // x clip(a x + b, 0, 1)
  sigmoid,
  silu,  // x sigmoid(a x)
  tanh,
  gelu,
  gelu_tanh,
  // Other functions of x.
  neg,
  abs,
  sign,
  floor,
  ceil,
  round,  // Ties to even.
  sqrt,
  square,
  reciprocal,
  exp,
  log,
  erf,
  softplus,
  elu,  // x < 0 ? a (exp(x) - 1) : x
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  is_nan,
  logical_not,
  // Between real numbers and steps of a Grid whose step is a and whose zero is b.
  quantise,    // clip(round(x / a) + b, 0, 255), and 0 for NaN
  dequantise,  // (x - b) a
  // Functions of x and y. On integers, div truncates, and div and both remainders give zero for y = 0.
  add,
  sub,
  mul,
  div,
  pow,
  min,
  max,
  mod,    // The sign of y.
  fmod,   // The sign of x.
  prelu,  // x < 0 ? y x : x
  equal,
  less,
  less_equal,
  logical_and,
  logical_or,
  logical_xor,
  bit_and,
  bit_or,
  bit_xor,
  // Functions of x, y and z.
  multiply_add,  // x + y z
  select,        // x != 0 ? y : z
};

constexpr bool is_activation(Fn fn) { return fn <= Fn::gelu_tanh; }
constexpr bool gives_truth(Fn fn) {
  return fn == Fn::is_nan || fn == Fn::logical_not || (fn >= Fn::equal && fn <= Fn::logical_xor);
}
// How many operands the function takes besides x.
constexpr int operand_count(Fn fn) { return fn < Fn::add ? 0 : fn < Fn::multiply_add ? 1 : 2; }

// One link of a Map chain: x = fn(x, inputs[y], inputs[z]).
struct Link {
  Fn fn = Fn::identity;
  uint8_t y = 0, z = 0;
  bool swapped = false;  // For functions of two values: x = fn(inputs[y], x).
  float a = 0, b = 0;
};

struct Activation {
  Fn fn = Fn::identity;
  float a = 0, b = 0;
};

// The real numbers that a u8 stands for: (u8 - zero) * step. A step of zero stands for no grid.
struct Grid {
  // This zero stands for bytes that are 8-bit floats (base/f8.h), in units of the step. The passes make such
  // grids only for a device that asks for them.
  static constexpr int kF8 = 256;

  float step = 0;
  int zero = 0;

  constexpr bool is_f8() const { return zero == kF8; }

  bool operator==(const Grid&) const = default;
  constexpr explicit operator bool() const { return step != 0; }
};

// Where a convolution adds its residual input, relative to the activation.
enum class Residual : uint8_t { none, before, after };

// A chain's limits, which let a kernel take the whole chain as one argument.
constexpr int kMaxMapInputs = 6;
constexpr int kMaxMapLinks = 12;

}  // namespace darter::ir
