// Quantised operators, as floats between a dequantisation and a quantisation. The passes find the layers that
// can run in 8 bits.
#include "onnx/ops/quantisation.h"

#include <cmath>
#include <numbers>

#include "base/f8.h"
#include "onnx/compose.h"
#include "onnx/operators.h"
#include "onnx/ops/window.h"

namespace darter::onnx {
namespace {

struct IntegerType {
  DType dtype;
  float lowest, highest;
};

IntegerType integer_type(Element element) {
  switch (element) {
    case Element::u8: return {DType::u8, 0, UINT8_MAX};
    case Element::i8: return {DType::i8, INT8_MIN, INT8_MAX};
    case Element::u16: return {DType::i32, 0, UINT16_MAX};
    case Element::i16: return {DType::i32, INT16_MIN, INT16_MAX};
    case Element::u4: return {DType::i32, 0, 15};
    case Element::i4: return {DType::i32, -8, 7};
    default: fail("cannot quantise to {}", name_of(element));
  }
}

Element element_of(const Call& call, size_t input) {
  if (call.dtype(input) == DType::u8) return Element::u8;
  return call.dtype(input) == DType::i8 ? Element::i8 : call.inputs[input].element;
}

// A scale or zero point as floats that broadcast over `data`. A vector lies along `axis`.
ValueId parameter(Builder& b, const Call& call, size_t input, size_t data, int64_t axis) {
  if (!call.has_input(input)) return b.scalar(0);
  ValueId values = b.cast(call.input(input), DType::f32);
  if (element_count(call.shape(input)) == 1) return b.reshape(values, {});
  const Shape shape = call.shape(data);
  const int along = normal_axis(axis, call.rank(data));
  if (const int64_t block = call.integer("block_size", 0); block != 0) {
    call.shape(input, call.rank(data), call.rank(data));
    values = b.slice(repeat_each(b, values, along, bounded(block, 1, "block_size")), along, 0, shape[along]);
  } else if (call.rank(input) == 1) {
    values = along_axis(b, values, along, call.rank(data));
  }
  if (broadcast_shapes(b.shape(values), shape) != shape) {
    fail("input {} has the shape {}, which does not suit {}", input, to_string(call.shape(input)),
         to_string(shape));
  }
  return values;
}

// The grid of an activation in 8 bits that has one constant scale and zero point.
std::optional<ir::Grid> grid_of(Builder& b, ValueId x, DType dtype, ValueId scale, ValueId zero) {
  const auto is_number = [&](ValueId id) { return b.constant_of(id) && b.constant_of(id).size() == 1; };
  if (b.constant_of(x) || (dtype != DType::u8 && dtype != DType::i8) || !is_number(scale) || !is_number(zero))
    return std::nullopt;
  const ir::Grid grid{b.constant_of(scale).floats()[0], static_cast<int>(b.constant_of(zero).ints()[0])};
  return std::isnormal(grid.step) && grid.step > 0 ? std::optional(grid) : std::nullopt;
}

ValueId quantise(Builder& b, ValueId x, ValueId scale, ValueId zero, const IntegerType& type) {
  if (const std::optional<ir::Grid> grid = grid_of(b, x, type.dtype, scale, zero)) {
    const ir::Link link{
        .fn = Fn::quantise, .a = grid->step, .b = static_cast<float>(grid->zero) - type.lowest};
    const ValueId steps = b.add(ir::Map{{link}, DType::u8}, {x});
    if (type.dtype == DType::u8) return steps;
    return b.add(ir::Map{{{.fn = Fn::add, .y = 1}}, DType::i8, true}, {steps, b.scalar(INT8_MIN, DType::i8)});
  }
  const ValueId steps = add(b, b.map(Fn::round, {div(b, x, scale)}), zero);
  return b.cast(b.map(Fn::clip, {steps}, type.lowest, type.highest), type.dtype);
}

// The nearest 8-bit float to x / scale, as an f32. Its steps are an eighth of a power of two.
ValueId quantise_to_f8(Builder& b, ValueId x, ValueId scale) {
  const ValueId real = b.add(
      ir::Map{{{.fn = Fn::div, .y = 1}, {.fn = Fn::clip, .a = -kLargestF8, .b = kLargestF8}}}, {x, scale});
  // The logarithm may be a little off beside a power of two, which lies on the steps of both sides.
  const ir::Map step_of{{{Fn::abs},
                         {.fn = Fn::clip, .a = kSmallestNormalF8, .b = kLargestF8},
                         {Fn::log},
                         {.fn = Fn::mul, .y = 1},
                         {Fn::floor},
                         {.fn = Fn::pow, .y = 2, .swapped = true},
                         {.fn = Fn::mul, .y = 3}}};
  const ValueId step = b.add(step_of, {real, b.scalar(std::numbers::log2e), b.scalar(2), b.scalar(0.125)});
  return b.add(ir::Map{{{.fn = Fn::div, .y = 1}, {Fn::round}, {.fn = Fn::mul, .y = 1}}}, {real, step});
}

// (x - zero) * scale. As one chain, folded weights leave no copies between the steps.
ValueId linear_function(Builder& b, ValueId x, ValueId zero, ValueId scale) {
  return b.add(ir::Map{{{.fn = Fn::sub, .y = 1}, {.fn = Fn::mul, .y = 2}}}, {x, zero, scale});
}

Values quantize_linear(Builder& b, const Call& call) {
  const auto asked = static_cast<Element>(call.integer("output_dtype", 0));
  const Element element = call.has_input(2)             ? element_of(call, 2)
                          : asked == Element::undefined ? Element::u8
                                                        : asked;
  const int64_t axis = call.integer("axis", 1);
  call.input(1);
  if (element == Element::f8) {
    if (!call.flag("saturate", true)) fail("saturate=0 is not supported");
    return {quantise_to_f8(b, call.input(0), parameter(b, call, 1, 0, axis))};
  }
  return {quantise(b, call.input(0), parameter(b, call, 1, 0, axis), parameter(b, call, 2, 0, axis),
                   integer_type(element))};
}

Values dequantize_linear(Builder& b, const Call& call) {
  return {dequantise(b, call, 0, call.integer("axis", 1))};
}

Values dynamic_quantize_linear(Builder& b, const Call& call) {
  const ValueId x = call.input(0);
  const auto extreme = [&](ir::Reduce::Kind kind, Fn fn) {
    return b.map(fn, {b.reshape(reduce(b, kind, x, axis_range(0, b.rank(x))), {}), b.scalar(0)});
  };
  const ValueId lowest = extreme(ir::Reduce::Kind::min, Fn::min);
  const ValueId range = sub(b, extreme(ir::Reduce::Kind::max, Fn::max), lowest);
  // All zeros have no range.
  const ValueId scale =
      div(b, where(b, b.map(Fn::equal, {range, b.scalar(0)}), b.scalar(1), range), b.scalar(UINT8_MAX));
  const IntegerType type = integer_type(Element::u8);
  const ValueId zero = quantise(b, b.map(Fn::neg, {lowest}), scale, b.scalar(0), type);
  return {quantise(b, x, scale, b.cast(zero, DType::f32), type), scale, zero};
}

Values qlinear_conv(Builder& b, const Call& call) {
  const ValueId bias = call.has_input(8)
                           ? mul(b, b.cast(call.input(8), DType::f32), mul(b, call.input(1), call.input(4)))
                           : kAbsent;
  const ValueId y = convolve(b, call, dequantise(b, call, 0, 1), dequantise(b, call, 3, 0), bias);
  return {quantise_result(b, call, y, 6, 7)};
}

Values qlinear_matmul(Builder& b, const Call& call) {
  return {quantise_result(b, call, matmul(b, dequantise(b, call, 0, -2), dequantise(b, call, 3, -1)), 6, 7)};
}

// Dividing each factor by a power of two loses nothing, and keeps the sums within the range of f16.
constexpr double kFactorUnit = 256;

ValueId factor(Builder& b, const Call& call, size_t input, int64_t axis) {
  const ValueId x = call.input(input), zero = parameter(b, call, input + 2, input, axis);
  return linear_function(b, x, zero, b.scalar(1 / kFactorUnit));
}

ValueId whole_sums(Builder& b, ValueId sums) {
  return b.cast(b.map(Fn::round, {scaled(b, sums, kFactorUnit * kFactorUnit)}), DType::i32);
}

Values conv_integer(Builder& b, const Call& call) {
  return {whole_sums(b, convolve(b, call, factor(b, call, 0, 1), factor(b, call, 1, 0), kAbsent))};
}

Values matmul_integer(Builder& b, const Call& call) {
  return {whole_sums(b, matmul(b, factor(b, call, 0, -2), factor(b, call, 1, -1)))};
}

// The fields of `bits` bits in each byte, from the lowest, along a new last axis, less `zero` and times
// `scale`.
ValueId unpacked(Builder& b, ValueId bytes, int bits, ValueId zero, ValueId scale) {
  std::vector<float> shifts;
  for (int bit = 0; bit < 8; bit += bits) shifts.push_back(std::ldexp(1.0F, -bit));
  const ir::Map chain{{{.fn = Fn::mul, .y = 1},
                       {Fn::floor},
                       {.fn = Fn::mod, .y = 2},
                       {.fn = Fn::sub, .y = 3},
                       {.fn = Fn::mul, .y = 4}}};
  return b.add(chain,
               {unsqueeze(b, bytes, b.rank(bytes)), b.constant(Array::of({std::ssize(shifts)}, shifts)),
                b.scalar(1 << bits), zero, scale});
}

Values matmul_n_bits(Builder& b, const Call& call) {
  const auto bits = static_cast<int>(call.integer("bits", 4));
  const int64_t depth = bounded(call.integer("K"), 1, "K"), filters = bounded(call.integer("N"), 1, "N"),
                block = bounded(call.integer("block_size"), 16, "block_size"),
                blocks = ceil_div(depth, block);
  if (call.has_input(4)) fail("g_idx is not supported");
  if (call.dtype(1) != DType::u8) fail("the weights must be uint8");
  const auto by_block = [&](ValueId values) { return b.reshape(values, {filters, blocks, 1, 1}); };
  ValueId zero = b.scalar(1 << (bits - 1));
  if (call.has_input(3)) zero = call.input(3);
  if (call.has_input(3) && call.dtype(3) == DType::u8) {
    zero = unpacked(b, zero, bits, b.scalar(0), b.scalar(1));
    zero = b.slice(b.reshape(zero, {filters, round_up<int64_t>(blocks, 8 / bits)}), 1, 0, blocks);
  }
  ValueId weights = unpacked(b, b.reshape(call.input(1), {filters, blocks, block * bits / 8}), bits,
                             call.has_input(3) ? by_block(zero) : zero, by_block(call.input(2)));
  weights = b.slice(b.reshape(weights, {filters, blocks * block}), 1, 0, depth);
  const ValueId y = matmul(b, call.input(0), b.transpose(weights, {1, 0}));
  return {call.has_input(5) ? add(b, y, call.input(5)) : y};
}

}  // namespace

ValueId dequantise(Builder& b, const Call& call, size_t data, int64_t axis) {
  call.input(data + 1);
  const ValueId x = call.input(data);
  const ValueId scale = parameter(b, call, data + 1, data, axis),
                zero = parameter(b, call, data + 2, data, axis);
  if (const std::optional<ir::Grid> grid = grid_of(b, x, b.dtype(x), scale, zero))
    return b.add(ir::Map{{{.fn = Fn::dequantise, .a = grid->step, .b = static_cast<float>(grid->zero)}}},
                 {x});
  return linear_function(b, x, zero, scale);
}

ValueId quantise_result(Builder& b, const Call& call, ValueId y, size_t scale, size_t like) {
  const auto scalar = [&](size_t input) { return b.reshape(b.cast(call.input(input), DType::f32), {}); };
  const ValueId zero = call.has_input(scale + 1) ? scalar(scale + 1) : b.scalar(0);
  return quantise(b, y, scalar(scale), zero, integer_type(element_of(call, like)));
}

Operators quantisation_operators() {
  // accuracy_level allows less precision without asking for it.
  return {
      {"ConvInteger", conv_integer, 4, kConvAttributes},
      {"DequantizeLinear", dequantize_linear, 3, "axis block_size output_dtype=0|1|10|16"},
      {"DynamicQuantizeLinear", dynamic_quantize_linear, 1},
      {"MatMulInteger", matmul_integer, 4},
      {"QLinearConv", qlinear_conv, 9, kConvAttributes},
      {"QLinearMatMul", qlinear_matmul, 8},
      {"QuantizeLinear", quantize_linear, 3,
       "axis block_size output_dtype=0|2|3|4|5|17|21|22 precision=0|1 saturate"},
      {"com.microsoft.DequantizeLinear", dequantize_linear, 3, "axis"},
      {"com.microsoft.MatMulNBits", matmul_n_bits, 6,
       "K N accuracy_level bits=2|4|8 block_size weight_prepacked=0"},
      {"com.microsoft.QuantizeLinear", quantize_linear, 3, "axis"},
  };
}

}  // namespace darter::onnx
