// Functions of each element, over rows of adjacent floats. A result may overwrite its input.
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/math.h"

namespace darter::cpu::DARTER_ISA {
namespace {

using ir::Fn;

// One vector's long chain of steps would leave most units waiting.
constexpr int kAtOnce = 4;

// kAtOnce vectors, from kRows rows.
template <int kRows, class Function>
DARTER_INLINE void apply_at_once(Function function, Source x, Source addend, int64_t row, int64_t column,
                                 Destination y) {
  constexpr int kInRow = kAtOnce / kRows;
  const auto at = [&](auto rows, int i)
                      DARTER_INLINE_LAMBDA { return rows[row + i / kInRow] + column + i % kInRow * kLanes; };
  Vec results[kAtOnce];
  DARTER_UNROLL
  for (int i = 0; i < kAtOnce; ++i) results[i] = function(load(at(x, i)));
  if (addend.data) {
    DARTER_UNROLL
    for (int i = 0; i < kAtOnce; ++i) results[i] += load(at(addend, i));
  }
  DARTER_UNROLL
  for (int i = 0; i < kAtOnce; ++i) store(at(y, i), results[i]);
}

DARTER_INLINE Vec truth(Ints condition) { return from_bits(condition & bits_of(splat(1))); }

// Ties go to even. From 2^23 on, a float has no fraction.
DARTER_INLINE Vec rounded(Vec v) {
  return magnitude(v) < 0x1p23F ? with_sign_of(magnitude(v) + 0x1p23F - 0x1p23F, v) : v;
}

DARTER_INLINE Vec floored(Vec v) { return rounded(v) > v ? rounded(v) - 1 : rounded(v); }

bool are_within(const float* x, int64_t count, float bound) {
  Vec beyond{};
  for (int64_t i = 0; i < count; i += kLanes) beyond += truth(magnitude(load(x + i, count - i)) > bound);
  return sum_across(beyond) == 0;
}

}  // namespace

void activate(const ir::Activation& activation, Source x, Source addend, int64_t rows, int64_t columns,
              Destination y) {
  if (x.pitch == columns && y.pitch == columns && (!addend.data || addend.pitch == columns)) {
    columns *= rows;
    rows = 1;
  }
  const auto apply = [=](auto function) {
    int64_t row = 0;
    if constexpr (constexpr int kPanelRows = kAtOnce / kPanelVectors; kPanelRows > 1) {
      for (; columns == kPanelVectors * kLanes && row + kPanelRows <= rows; row += kPanelRows)
        apply_at_once<kPanelRows>(function, x, addend, row, 0, y);
    }
    for (; row < rows; ++row) {
      int64_t column = 0;
      for (; column + kAtOnce * kLanes <= columns; column += kAtOnce * kLanes)
        apply_at_once<1>(function, x, addend, row, column, y);
      for (; column < columns; column += kLanes) {
        const int64_t count = columns - column;
        Vec result = function(load(x[row] + column, count));
        if (addend.data) result += load(addend[row] + column, count);
        store(y[row] + column, result, count);
      }
    }
  };
  const Vec a = splat(activation.a);
  const Vec b = splat(activation.b);
  switch (activation.fn) {
    case Fn::relu: return apply([](Vec v) { return at_least(v, Vec{}); });
    case Fn::clip: return apply([=](Vec v) { return at_most(at_least(v, a), b); });
    case Fn::leaky_relu: return apply([=](Vec v) { return v < 0 ? a * v : v; });
    case Fn::hard_sigmoid: return apply([=](Vec v) { return unit_clip(a * v + b); });
    case Fn::hard_swish: return apply([=](Vec v) { return v * unit_clip(a * v + b); });
    case Fn::sigmoid: return apply(Sigmoid());
    case Fn::silu: return apply([sigmoid = Sigmoid(activation.a)](Vec v) { return v * sigmoid(v); });
    case Fn::tanh: return apply([](Vec v) { return hyperbolic_tangent(v); });
    case Fn::gelu: return apply([](Vec v) { return gelu(v); });
    case Fn::gelu_tanh: return apply([](Vec v) { return gelu_tanh(v); });
    default: return apply([](Vec v) { return v; });
  }
}

bool link(const ir::Link& link, const float* x, const float* y, const float* z, int64_t count,
          float* result) {
  if (link.fn <= Fn::gelu_tanh) {
    activate({link.fn, link.a, link.b}, {x, 0}, {}, 1, count, {result, 0});
    return true;
  }
  const auto each = [&](auto function) {
    for (int64_t i = 0; i < count; i += kLanes) {
      store(result + i, function([&](const float* operand) { return load(operand + i, count - i); }),
            count - i);
    }
    return true;
  };
  const auto unary = [&](auto function) { return each([&](auto get) { return function(get(x)); }); };
  const auto long_chain = [&](auto function) {
    int64_t i = 0;
    for (; i + kAtOnce * kLanes <= count; i += kAtOnce * kLanes)
      apply_at_once<1>(function, {x, 0}, {}, 0, i, {result, 0});
    for (; i < count; i += kLanes) store(result + i, function(load(x + i, count - i)), count - i);
    return true;
  };
  const auto binary = [&](auto function) { return each([&](auto get) { return function(get(x), get(y)); }); };
  switch (link.fn) {
    case Fn::neg: return unary([](Vec v) { return -v; });
    case Fn::abs: return unary([](Vec v) { return magnitude(v); });
    case Fn::sqrt: return unary([](Vec v) { return square_root(v); });
    case Fn::square: return unary([](Vec v) { return v * v; });
    case Fn::reciprocal: return unary([](Vec v) { return 1 / v; });
    case Fn::exp: return long_chain([](Vec v) { return exponential(v); });
    case Fn::erf: return long_chain([](Vec v) { return error_function(v); });
    case Fn::log: return long_chain([](Vec v) { return logarithm(v); });
    case Fn::softplus: return long_chain([](Vec v) { return softplus(v); });
    case Fn::elu: return long_chain([a = link.a](Vec v) { return v < 0 ? a * exponential_less_one(v) : v; });
    case Fn::sin:
    case Fn::cos:
      return are_within(x, count, kWidestAngle) &&
             long_chain([quarters = link.fn == Fn::cos ? 1 : 0](Vec v) { return sine(v, quarters); });
    case Fn::sign: return unary([](Vec v) { return magnitude(v) > 0 ? with_sign_of(splat(1), v) : v; });
    case Fn::round: return unary([](Vec v) { return rounded(v); });
    case Fn::floor: return unary([](Vec v) { return floored(v); });
    case Fn::ceil: return unary([](Vec v) { return -floored(-v); });
    case Fn::is_nan: return unary([](Vec v) { return truth(is_nan(v)); });
    case Fn::logical_not: return unary([](Vec v) { return truth(v == 0); });
    case Fn::quantise: return unary([a = link.a, b = link.b](Vec v) { return nearest_step(v / a, b); });
    case Fn::dequantise: return unary([a = link.a, b = link.b](Vec v) { return (v - b) * a; });
    case Fn::add: return binary([](Vec u, Vec v) { return u + v; });
    case Fn::sub: return binary([](Vec u, Vec v) { return u - v; });
    case Fn::mul: return binary([](Vec u, Vec v) { return u * v; });
    case Fn::div: return binary([](Vec u, Vec v) { return u / v; });
    case Fn::min: return binary([](Vec u, Vec v) { return smaller(u, v); });
    case Fn::max: return binary([](Vec u, Vec v) { return larger(u, v); });
    case Fn::prelu: return binary([](Vec u, Vec v) { return u < 0 ? u * v : u; });
    case Fn::equal: return binary([](Vec u, Vec v) { return truth(u == v); });
    case Fn::less: return binary([](Vec u, Vec v) { return truth(u < v); });
    case Fn::less_equal: return binary([](Vec u, Vec v) { return truth(u <= v); });
    case Fn::logical_and: return binary([](Vec u, Vec v) { return truth((u != 0) & (v != 0)); });
    case Fn::logical_or: return binary([](Vec u, Vec v) { return truth((u != 0) | (v != 0)); });
    case Fn::logical_xor: return binary([](Vec u, Vec v) { return truth((u != 0) ^ (v != 0)); });
    case Fn::multiply_add: return each([&](auto get) { return get(x) + get(y) * get(z); });
    case Fn::select: return each([&](auto get) { return get(x) != 0 ? get(y) : get(z); });
    default: return false;
  }
}

void scale(Source x, const float* factors, int64_t rows, int64_t columns, Destination y) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int64_t count = columns - column;
      store(y[row] + column, load(x[row] + column, count) * load(factors + column, count), count);
    }
  }
}

void scale_rows(Source x, const float* factors, int64_t rows, int64_t columns, Destination y) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes)
      store(y[row] + column, load(x[row] + column, columns - column) * factors[row], columns - column);
  }
}

void blend(Source x, const int32_t* indices, const float* weights, int64_t taps, int64_t rows,
           int64_t columns, Destination y) {
  for (int64_t row = 0; row < rows; ++row, indices += taps, weights += taps) {
    int64_t column = 0;
    if (taps == 2) {
      const float *first = x[indices[0]], *second = x[indices[1]];
      const Vec near = splat(weights[0]), far = splat(weights[1]);
      for (; column + kLanes <= columns; column += kLanes)
        store(y[row] + column, near * load(first + column) + far * load(second + column));
    }
    for (; column < columns; column += kLanes) {
      const int64_t count = columns - column;
      Vec sum{};
      for (int64_t tap = 0; tap < taps; ++tap) sum += weights[tap] * load(x[indices[tap]] + column, count);
      store(y[row] + column, sum, count);
    }
  }
}

}  // namespace darter::cpu::DARTER_ISA
