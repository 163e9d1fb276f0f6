// The vector forms of functions against the C library's, over all of f32. The case table tries only the usual
// values.
#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdlib>

#include "cpu/machine.h"
#include "cpu/scalar.h"

namespace darter::cpu {
namespace {

using ir::Fn;

// In order of magnitude, so that neighbours are alike in whether a vector form takes them.
std::vector<float> samples() {
  std::vector<float> values{INFINITY, -INFINITY, NAN, FLT_MAX};
  for (uint32_t bits = 0; bits < 0x7f800000; bits += 1U << 14) {
    for (const uint32_t offset : {0U, 1U, 0x3fffU}) {
      values.insert(values.end(),
                    {std::bit_cast<float>(bits + offset), -std::bit_cast<float>(bits + offset)});
    }
  }
  return values;
}

class Functions : public testing::TestWithParam<const char*> {
 protected:
  // The error may be `units` times f32's precision at the result, or at `least` if that is larger.
  static void check(Fn fn, double (*exact)(double), double units, double least = FLT_MIN) {
    setenv("DARTER_CPU_ISA", GetParam(), 1);
    const Kernels kernels = describe_machine().kernels;
    unsetenv("DARTER_CPU_ISA");
    constexpr int64_t kAtOnce = 77;
    const std::vector<float> x = samples();
    std::vector<float> y(x.size());
    for (int64_t i = 0; i < std::ssize(x); i += kAtOnce)
      apply_link(kernels, {.fn = fn, .a = 1}, &x[i], &x[i], &x[i], std::min(kAtOnce, std::ssize(x) - i),
                 &y[i]);
    for (size_t i = 0; i < x.size(); ++i) {
      const double want = exact(x[i]);
      if (y[i] == static_cast<float>(want) || (std::isnan(y[i]) && std::isnan(want))) continue;
      ASSERT_NEAR(y[i], want, units * FLT_EPSILON * std::max(std::abs(want), least)) << "at " << x[i];
    }
  }
};

TEST_P(Functions, RoundExactly) {
  check(Fn::floor, std::floor, 0);
  check(Fn::ceil, std::ceil, 0);
  check(Fn::round, std::nearbyint, 0);
  check(
      Fn::sign, [](double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1, x); }, 0);
}

TEST_P(Functions, TakeLogarithms) {
  check(Fn::log, std::log, 1.5);
  check(
      Fn::softplus, [](double x) { return x > 99 ? x : std::log1p(std::exp(x)); }, 4);
}

TEST_P(Functions, KeepAnEluExactNearZero) {
  check(
      Fn::elu, [](double x) { return x < 0 ? std::expm1(x) : x; }, 6);
}

TEST_P(Functions, TakeSinesOfAnyAngle) {
  check(Fn::sin, std::sin, 1.5, 1e-3);
  check(Fn::cos, std::cos, 1.5, 1e-3);
}

INSTANTIATE_TEST_SUITE_P(, Functions, testing::Values("avx512", "avx2", "baseline"));

}  // namespace
}  // namespace darter::cpu
