#include <algorithm>
#include <functional>
#include <limits>
#include <numbers>

#include "base/f8.h"
#include "ref/arithmetic.h"
#include "ref/primitives.h"

namespace darter::ref {
namespace {

using ir::Fn;

float clip(float x, float low, float high) { return smaller(larger(x, low), high); }
float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
float truth(bool condition) { return condition ? 1 : 0; }

template <class T>
T with_sign_of_divisor(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (; exponent != 0; exponent /= 2, base = times(base, base)) {
    if (exponent % 2 != 0) result = times(result, base);
  }
  return result;
}

int64_t truncated(float x) {
  if (std::isnan(x)) return 0;
  return x >= 0x1p63F ? std::numeric_limits<int64_t>::max() : static_cast<int64_t>(larger(x, -0x1p63F));
}

// The smallest integer divided by -1 would trap.
int64_t quotient(int64_t x, int64_t y) { return y == 0 ? 0 : y == -1 ? times(x, y) : x / y; }
int64_t remainder(int64_t x, int64_t y) { return y == 0 || y == -1 ? 0 : x % y; }
int64_t negated(int64_t x) { return times(x, int64_t{-1}); }

int64_t apply_to_integers(const ir::Link& link, int64_t x, int64_t y, int64_t z) {
  switch (link.fn) {
    case Fn::identity:
    case Fn::floor:
    case Fn::ceil:
    case Fn::round: return x;
    case Fn::relu: return larger<int64_t>(x, 0);
    case Fn::clip: return smaller(larger(x, truncated(link.a)), truncated(link.b));
    case Fn::neg: return negated(x);
    case Fn::abs: return x < 0 ? negated(x) : x;
    case Fn::square: return times(x, x);
    case Fn::add: return plus(x, y);
    case Fn::sub: return plus(x, negated(y));
    case Fn::mul: return times(x, y);
    case Fn::div: return quotient(x, y);
    case Fn::pow: return power(x, y);
    case Fn::min: return smaller(x, y);
    case Fn::max: return larger(x, y);
    case Fn::mod: return with_sign_of_divisor(remainder(x, y), y);
    case Fn::fmod: return remainder(x, y);
    case Fn::prelu: return x < 0 ? times(x, y) : x;
    case Fn::equal: return x == y ? 1 : 0;
    case Fn::less: return x < y ? 1 : 0;
    case Fn::less_equal: return x <= y ? 1 : 0;
    case Fn::bit_and: return x & y;
    case Fn::bit_or: return x | y;
    case Fn::bit_xor: return x ^ y;
    case Fn::multiply_add: return plus(x, times(y, z));
    case Fn::select: return x != 0 ? y : z;
    default: return truncated(apply(link, static_cast<float>(x), static_cast<float>(y)));
  }
}

template <class T, class Apply>
Array run_chain(const ir::Map& op, Inputs in, const ir::Type& result, Apply function) {
  const auto read = [&](int input) { return elements<T>(broadcast_to(in[input], result.shape)); };
  std::vector<T> x = read(0);
  for (const ir::Link& link : op.links) {
    const int operands = ir::operand_count(link.fn);
    std::vector<T> y = operands > 0 ? read(link.y) : std::vector<T>();
    const std::vector<T> z = operands > 1 ? read(link.z) : std::vector<T>();
    if (link.swapped && operands == 1) x.swap(y);
    if constexpr (std::is_same_v<T, float>) {
      // These two dequantise a file's weights as it is loaded, and the compiler can vectorise them.
      if (link.fn == Fn::sub || link.fn == Fn::mul) {
        link.fn == Fn::sub ? std::ranges::transform(x, y, x.begin(), std::minus())
                           : std::ranges::transform(x, y, x.begin(), std::multiplies());
        continue;
      }
    }
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = function(link, x[i], operands > 0 ? y[i] : 0, operands > 1 ? z[i] : 0);
    }
  }
  return make_array(result, x);
}

}  // namespace

float apply(const ir::Link& link, float x, float y, float z) {
  constexpr float kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const float a = link.a;
  const float b = link.b;
  switch (link.fn) {
    case Fn::identity: return x;
    case Fn::relu: return larger(x, 0.0F);
    case Fn::clip: return clip(x, a, b);
    case Fn::leaky_relu: return x < 0 ? a * x : x;
    case Fn::hard_sigmoid: return clip(a * x + b, 0, 1);
    case Fn::hard_swish: return x * clip(a * x + b, 0, 1);
    case Fn::sigmoid: return sigmoid(x);
    case Fn::silu: return x * sigmoid(a * x);
    case Fn::tanh: return std::tanh(x);
    case Fn::gelu: return 0.5F * x * std::erfc(-x / std::numbers::sqrt2_v<float>);
    case Fn::gelu_tanh: return 0.5F * x * (1 + std::tanh(kSqrtTwoOverPi * (x + 0.044715F * x * x * x)));
    case Fn::neg: return -x;
    case Fn::abs: return std::abs(x);
    case Fn::sign: return x > 0 ? 1 : x < 0 ? -1 : x;
    case Fn::floor: return std::floor(x);
    case Fn::ceil: return std::ceil(x);
    case Fn::round: return std::nearbyint(x);
    case Fn::sqrt: return std::sqrt(x);
    case Fn::square: return x * x;
    case Fn::reciprocal: return 1 / x;
    case Fn::exp: return std::exp(x);
    case Fn::log: return std::log(x);
    case Fn::erf: return std::erf(x);
    case Fn::softplus: return larger(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
    case Fn::elu: return x < 0 ? a * std::expm1(x) : x;
    case Fn::sin: return std::sin(x);
    case Fn::cos: return std::cos(x);
    case Fn::tan: return std::tan(x);
    case Fn::asin: return std::asin(x);
    case Fn::acos: return std::acos(x);
    case Fn::atan: return std::atan(x);
    case Fn::sinh: return std::sinh(x);
    case Fn::cosh: return std::cosh(x);
    case Fn::asinh: return std::asinh(x);
    case Fn::acosh: return std::acosh(x);
    case Fn::atanh: return std::atanh(x);
    case Fn::is_nan: return truth(std::isnan(x));
    case Fn::logical_not: return truth(x == 0);
    case Fn::quantise:
      if (b == ir::Grid::kF8) return to_f8(static_cast<float>(x / a));
      return std::isnan(x) ? 0 : clip(std::nearbyint(x / a) + b, 0, UINT8_MAX);
    case Fn::dequantise: return (b == ir::Grid::kF8 ? from_f8(static_cast<uint8_t>(x)) : x - b) * a;
    case Fn::add: return x + y;
    case Fn::sub: return x - y;
    case Fn::mul: return x * y;
    case Fn::div: return x / y;
    case Fn::pow: return std::pow(x, y);
    case Fn::min: return smaller(x, y);
    case Fn::max: return larger(x, y);
    case Fn::mod: return with_sign_of_divisor(std::fmod(x, y), y);
    case Fn::fmod: return std::fmod(x, y);
    case Fn::prelu: return x < 0 ? y * x : x;
    case Fn::equal: return truth(x == y);
    case Fn::less: return truth(x < y);
    case Fn::less_equal: return truth(x <= y);
    case Fn::logical_and: return truth(x != 0 && y != 0);
    case Fn::logical_or: return truth(x != 0 || y != 0);
    case Fn::logical_xor: return truth((x != 0) != (y != 0));
    case Fn::bit_and: return static_cast<float>(truncated(x) & truncated(y));
    case Fn::bit_or: return static_cast<float>(truncated(x) | truncated(y));
    case Fn::bit_xor: return static_cast<float>(truncated(x) ^ truncated(y));
    case Fn::multiply_add: return x + y * z;
    case Fn::select: return x != 0 ? y : z;
  }
  return x;
}

Outputs compute(const ir::Map& op, Inputs in, const ir::Type& result) {
  if (op.links.empty()) return {broadcast_to(in[0], result.shape).to(result.dtype)};
  const auto run = [&](Inputs operands, const ir::Type& type) {
    return op.integer ? run_chain<int64_t>(op, operands, type, apply_to_integers)
                      : run_chain<float>(op, operands, type, apply);
  };
  // Large weights go a few rows at a time, so that the operands' copies stay in the cache.
  constexpr int64_t kElementsAtOnce = 1 << 13;
  const int64_t count = element_count(result.shape);
  if (count <= kElementsAtOnce || result.shape.size() < 2) return {run(in, result)};
  const Array whole(result.dtype, result.shape);
  const int64_t rows = result.shape[0], at_once = ceil_div(kElementsAtOnce, count / rows);
  for (int64_t first = 0; first < rows; first += at_once) {
    const Array part = whole.rows(first, std::min(first + at_once, rows));
    std::vector<Array> operands;
    for (const Array& input : in)
      operands.push_back(broadcast_to(input, result.shape).rows(first, first + part.shape()[0]));
    run(operands, {result.dtype, part.shape()}).copy_to(result.dtype, part.data());
  }
  return {whole};
}

}  // namespace darter::ref
