#pragma once

#include <vector>

namespace darter::analytics {

struct Pairing {
  int row, column;
  double gain;  // Positive.
};

// Of the pairings offered, those with the largest total gain in which no row and no column appears twice.
std::vector<Pairing> best_assignment(const std::vector<Pairing>& offered, int rows, int columns);

}  // namespace darter::analytics
