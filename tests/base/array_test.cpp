#include "base/array.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "base/memo.h"
#include "darter/error.h"

namespace darter {
namespace {

TEST(Shape, RefusesOverflowAndNegativeExtents) {
  EXPECT_THROW(element_count(Shape{1 << 30, 1 << 30, 1 << 30}), Error);
  EXPECT_THROW(element_count(Shape{2, -1}), Error);
  EXPECT_EQ(element_count(Shape{3, 0, 2}), 0);
}

TEST(Shape, ReshapesStridesOnlyWhenNoElementMoves) {
  EXPECT_EQ(reshape_strides({2, 3, 4}, {24, 8, 1}, {6, 2, 2}), (Strides{8, 2, 1}));
  EXPECT_EQ(reshape_strides({2, 3, 4}, {24, 8, 1}, {2, 12}), std::nullopt);
  EXPECT_EQ(reshape_strides({4, 3}, {1, 4}, {2, 2, 3}), (Strides{2, 1, 4}));
}

TEST(Half, EveryValueSurvivesARoundTrip) {
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const auto value = static_cast<float>(Half{static_cast<uint16_t>(bits)});
    if (!std::isnan(value)) {
      ASSERT_EQ(Half::from(value).bits, bits);
    }
  }
}

TEST(Half, RoundsTiesToEvenAndOverflowsToInfinity) {
  EXPECT_EQ(static_cast<float>(Half::from(2049)), 2048);
  EXPECT_EQ(static_cast<float>(Half::from(2051)), 2052);
  EXPECT_EQ(static_cast<float>(Half::from(65519)), 65504);
  EXPECT_TRUE(std::isinf(static_cast<float>(Half::from(65520))));
  EXPECT_EQ(Half::from(0x1p-25F).bits, 0);
}

// Whole rows are converted in vectors, and single values are not.
TEST(Array, RowsOfFloatsAreNarrowedAsSingleOnesAre) {
  std::vector<float> values;
  // Every exponent and sign, with ties of both types and their neighbours.
  for (uint32_t high = 0; high < 1 << 20; ++high) {
    for (const uint32_t low : {0, 1, 0xfff}) values.push_back(std::bit_cast<float>(high << 12 | low));
  }
  const Array wide = Array::of({std::ssize(values)}, values);
  const Array halves = wide.to(DType::f16), brains = wide.to(DType::bf16);
  const std::span<const Half> half = halves.values<Half>();
  const std::span<const BFloat> brain = brains.values<BFloat>();
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(half[i].bits, Half::from(values[i]).bits) << values[i];
    ASSERT_EQ(brain[i].bits, BFloat::from(values[i]).bits) << values[i];
  }
}

TEST(Array, LargeTranspositionsReachEveryElement) {
  constexpr int kPlanes = 2, kRows = 45, kColumns = 150;
  std::vector<int32_t> numbers(size_t{kPlanes} * kRows * kColumns);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Array array = Array::of({std::ssize(numbers)}, numbers);
  const std::vector<int64_t> found =
      array.view({kPlanes, kColumns, kRows}, {int64_t{kRows} * kColumns, 1, kColumns}).ints();
  for (int i = 0; i < found.size(); ++i) {
    const int plane = i / (kRows * kColumns), column = i / kRows % kColumns, row = i % kRows;
    ASSERT_EQ(found[i], (plane * kRows + row) * kColumns + column);
  }
}

TEST(Array, ViewsConvertInTheirOwnOrder) {
  const Array array = Array::of<float>({2, 3}, {0, 1.5F, 2, 3, 4, -5.5F});
  EXPECT_EQ(array.view({3, 2}, {1, 3}).ints(), (std::vector<int64_t>{0, 3, 1, 4, 2, -5}));
  EXPECT_EQ(array.view({3}, {-1}, 2).floats(), (std::vector<float>{2, 1.5F, 0}));
  EXPECT_EQ(array.rows(1, 2).floats(), (std::vector<float>{3, 4, -5.5F}));
}

TEST(Array, KeysFollowSmallContentAndLargeIdentity) {
  const auto key = [](const Array& array) {
    std::string result;
    array.append_key(result);
    return result;
  };
  EXPECT_EQ(key(Array::full(DType::f32, {4}, 1)), key(Array::full(DType::f32, {4}, 1)));
  EXPECT_NE(key(Array::full(DType::f32, {4}, 1)), key(Array::full(DType::f32, {4}, 2)));
  const Array large = Array::full(DType::f32, {256, 256}, 1);
  EXPECT_EQ(key(large), key(large.dense()));
  EXPECT_NE(key(large), key(large.view({256, 256}, {1, 256})));
}

TEST(Memo, ForgetsOnlyWhatIsNeitherHeldNorAskedFor) {
  Memo memo;
  int made = 0;
  const auto make = [&] { return ++made; };
  const auto held = memo.get<int>("held", make);
  memo.get<int>("dropped", make);
  memo.sweep();
  memo.sweep();
  EXPECT_EQ(*memo.get<int>("held", make), 1);
  EXPECT_EQ(*memo.get<int>("dropped", make), 3);
}

}  // namespace
}  // namespace darter
