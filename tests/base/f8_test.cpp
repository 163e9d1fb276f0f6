#include "base/f8.h"

#include <gtest/gtest.h>

#include <cmath>

namespace darter {
namespace {

TEST(F8, EveryNumberComesBackAndTiesGoToEven) {
  for (uint8_t byte = 0; byte < 126; ++byte) {
    const float own = from_f8(byte), middle = (own + from_f8(byte + 1)) / 2;
    EXPECT_EQ(to_f8(own), byte);
    EXPECT_EQ(to_f8(-own), byte + 128);
    EXPECT_EQ(to_f8(std::nextafter(middle, 0.0F)), byte);
    EXPECT_EQ(to_f8(middle), byte + byte % 2);
    EXPECT_EQ(to_f8(std::nextafter(middle, INFINITY)), byte + 1);
  }
}

TEST(F8, ItSaturatesAndKeepsNan) {
  for (const float large : {448.0F, 470.0F, 1e30F, INFINITY}) EXPECT_EQ(from_f8(to_f8(-large)), -448);
  EXPECT_TRUE(std::isnan(from_f8(to_f8(NAN))));
  EXPECT_EQ(from_f8(1), 0x1p-9F);
}

}  // namespace
}  // namespace darter
