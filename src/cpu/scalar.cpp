#include "cpu/scalar.h"

#include <cmath>

#include "base/cast.h"

namespace darter::cpu {
namespace {

using ir::Fn;

// From a remainder with the dividend's sign to one with the divisor's.
template <class T>
T floored(T remainder, T divisor) {
  const bool signs_differ = (remainder < 0 && divisor > 0) || (remainder > 0 && divisor < 0);
  return signs_differ ? remainder + divisor : remainder;
}

int64_t integer_power(int64_t base, int64_t exponent) {
  // A negative power is a fraction, and truncates to zero, unless the base is 1 or -1.
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  uint64_t result = 1;
  for (uint64_t square = base; exponent > 0; exponent >>= 1, square *= square) {
    if ((exponent & 1) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

float evaluate(const ir::Link& link, float x, float y, float /*z*/) {
  switch (link.fn) {
    case Fn::sin: return sinf(x);
    case Fn::cos: return cosf(x);
    case Fn::tan: return tanf(x);
    case Fn::asin: return asinf(x);
    case Fn::acos: return acosf(x);
    case Fn::atan: return atanf(x);
    case Fn::sinh: return sinhf(x);
    case Fn::cosh: return coshf(x);
    case Fn::asinh: return asinhf(x);
    case Fn::acosh: return acoshf(x);
    case Fn::atanh: return atanhf(x);
    case Fn::pow: return powf(x, y);
    case Fn::mod: return floored(fmodf(x, y), y);
    case Fn::fmod: return fmodf(x, y);
    case Fn::bit_and: return cast<float>(cast<int64_t>(x) & cast<int64_t>(y));
    case Fn::bit_or: return cast<float>(cast<int64_t>(x) | cast<int64_t>(y));
    default: return cast<float>(cast<int64_t>(x) ^ cast<int64_t>(y));
  }
}

int64_t evaluate(const ir::Link& link, int64_t x, int64_t y, int64_t z) {
  const auto minus = [](int64_t value) { return combine<int64_t>(Fn::mul, value, -1); };
  // Dividing the lowest integer by -1 traps.
  const auto remainder = [&] { return y == 0 || y == -1 ? 0 : x % y; };
  switch (link.fn) {
    case Fn::relu: return std::max<int64_t>(x, 0);
    case Fn::clip: return std::min(std::max(x, cast<int64_t>(link.a)), cast<int64_t>(link.b));
    case Fn::neg: return minus(x);
    case Fn::abs: return std::max(x, minus(x));
    case Fn::square: return combine(Fn::mul, x, x);
    case Fn::add:
    case Fn::mul:
    case Fn::min:
    case Fn::max: return combine(link.fn, x, y);
    case Fn::sub: return combine(Fn::add, x, minus(y));
    case Fn::div: return y == -1 ? minus(x) : y == 0 ? 0 : x / y;
    case Fn::pow: return integer_power(x, y);
    case Fn::mod: return floored(remainder(), y);
    case Fn::fmod: return remainder();
    case Fn::prelu: return x < 0 ? combine(Fn::mul, x, y) : x;
    case Fn::equal: return x == y;
    case Fn::less: return x < y;
    case Fn::less_equal: return x <= y;
    case Fn::logical_not: return x == 0;
    case Fn::logical_and: return x != 0 && y != 0;
    case Fn::logical_or: return x != 0 || y != 0;
    case Fn::logical_xor: return (x != 0) != (y != 0);
    case Fn::bit_and: return x & y;
    case Fn::bit_or: return x | y;
    case Fn::bit_xor: return x ^ y;
    case Fn::multiply_add: return combine(Fn::add, x, combine(Fn::mul, y, z));
    case Fn::select: return x != 0 ? y : z;
    default: return x;
  }
}

}  // namespace

template <class T>
T combine(Fn fn, T x, T y) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (fn) {
    case Fn::add: return static_cast<T>(static_cast<Wrapping>(x) + static_cast<Wrapping>(y));
    case Fn::mul: return static_cast<T>(static_cast<Wrapping>(x) * static_cast<Wrapping>(y));
    case Fn::min: return y < x || std::isnan(y) ? y : x;
    case Fn::max: return y > x || std::isnan(y) ? y : x;
    default: return y;
  }
}
template float combine(Fn fn, float x, float y);
template int64_t combine(Fn fn, int64_t x, int64_t y);

void apply_link(const Kernels& kernels, const ir::Link& link, const float* x, const float* y, const float* z,
                int64_t count, float* result) {
  if (kernels.link(link, x, y, z, count, result)) return;
  for (int64_t i = 0; i < count; ++i) result[i] = evaluate(link, x[i], y[i], z[i]);
}

void apply_link(const Kernels& kernels, const ir::Link& link, const int64_t* x, const int64_t* y,
                const int64_t* z, int64_t count, int64_t* result) {
  const Fn fn = link.fn;
  const bool is_exact = fn <= Fn::clip || fn == Fn::neg || fn == Fn::abs || fn == Fn::square ||
                        (fn >= Fn::floor && fn <= Fn::round) || fn == Fn::logical_not || fn >= Fn::add;
  for (int64_t i = 0; i < count; ++i) {
    if (is_exact) {
      result[i] = evaluate(link, x[i], y[i], z[i]);
      continue;
    }
    auto value = cast<float>(x[i]);
    const auto operand = cast<float>(y[i]);
    apply_link(kernels, link, &value, &operand, &operand, 1, &value);
    result[i] = cast<int64_t>(value);
  }
}

}  // namespace darter::cpu
