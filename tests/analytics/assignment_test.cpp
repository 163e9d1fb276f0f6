#include "analytics/assignment.h"

#include <gtest/gtest.h>

#include <random>

namespace darter::analytics {
namespace {

double best_by_trying_all(const std::vector<Pairing>& offered, int row, int rows, unsigned used) {
  if (row == rows) return 0;
  double best = best_by_trying_all(offered, row + 1, rows, used);
  for (const Pairing& pair : offered) {
    if (pair.row != row || (used >> pair.column & 1) != 0) continue;
    best = std::max(best, pair.gain + best_by_trying_all(offered, row + 1, rows, used | 1U << pair.column));
  }
  return best;
}

TEST(Assignment, IsTheBestOfAll) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const int rows = static_cast<int>(random() % 7), columns = static_cast<int>(random() % 7);
    std::vector<Pairing> offered;
    for (int i = 0; i < rows * columns; ++i) {
      if (random() % 3 != 0) offered.push_back({i % rows, i / rows, static_cast<double>(1 + random() % 9)});
    }
    double total = 0;
    unsigned used_rows = 0, used_columns = 0;
    for (const Pairing& pair : best_assignment(offered, rows, columns)) {
      EXPECT_EQ((used_rows >> pair.row | used_columns >> pair.column) & 1, 0);
      used_rows |= 1U << pair.row;
      used_columns |= 1U << pair.column;
      total += pair.gain;
    }
    EXPECT_EQ(total, best_by_trying_all(offered, 0, rows, 0)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace darter::analytics
