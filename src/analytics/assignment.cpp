// Shortest augmenting paths over the offered pairings alone, since a box overlaps few others in most scenes.
// A path ends at a free column, or at a row that gives its column up and stays unpaired. The best end so far
// bounds the search, which keeps it short in a crowd.
#include "analytics/assignment.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace darter::analytics {
namespace {

constexpr double kUnreached = std::numeric_limits<double>::infinity();

class Solver {
 public:
  // With `transposed`, each pairing's row is a column here, and its column a row.
  Solver(const std::vector<Pairing>& offered, int rows, int columns, bool transposed)
      : edges_(offered.size()), starts_(rows + 1), held_(rows), columns_(columns) {
    for (const Pairing& pair : offered) ++starts_[transposed ? pair.column : pair.row];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (auto pair = offered.rbegin(); pair != offered.rend(); ++pair) {
      const Pairing edge = transposed ? Pairing{pair->column, pair->row, pair->gain} : *pair;
      edges_[--starts_[edge.row]] = edge;
    }
  }

  std::vector<Pairing> solve() {
    for (int row = 0; row < held_.size(); ++row) place(row);
    std::vector<Pairing> chosen;
    for (const Pairing* edge : held_) {
      if (edge != nullptr) chosen.push_back(*edge);
    }
    return chosen;
  }

 private:
  struct Column {
    double price = 0;
    double distance = kUnreached;
    const Pairing* reached_by = nullptr;
    int owner = -1;
    bool settled = false;
  };
  // The last row of a path, and the edge that it takes, if any.
  struct End {
    double distance = kUnreached;
    int row = -1;
    const Pairing* edge = nullptr;
  };

  double cost(const Pairing& edge) const { return columns_[edge.column].price - edge.gain; }

  void reach_from(int row, double start, End& end) {
    if (start < end.distance) end = {start, row};
    for (size_t i = starts_[row]; i < starts_[row + 1]; ++i) {
      const Pairing& edge = edges_[i];
      Column& column = columns_[edge.column];
      const double distance = start + cost(edge);
      if (distance >= std::min(end.distance, column.distance) || column.settled) continue;
      if (column.owner < 0) {
        end = {distance, row, &edge};
        continue;
      }
      if (column.distance == kUnreached) reached_.push_back(&column);
      column.distance = distance;
      column.reached_by = &edge;
    }
  }

  // Gives the row a column, and moves other rows on along the cheapest chain.
  void place(int row) {
    End end;
    reach_from(row, 0, end);
    for (int settled = 0; settled < std::ssize(reached_); ++settled) {
      const auto open = reached_.begin() + settled;
      std::iter_swap(open, std::ranges::min_element(open, reached_.end(), {}, &Column::distance));
      Column& nearest = **open;
      if (nearest.distance >= end.distance) break;
      nearest.settled = true;
      reach_from(nearest.owner, nearest.distance - cost(*held_[nearest.owner]), end);
    }
    const Pairing* edge = end.edge;
    for (int taker = end.row;; taker = edge->row) {
      if (edge != nullptr) columns_[edge->column].owner = taker;
      const Pairing* given_up = std::exchange(held_[taker], edge);
      if (given_up == nullptr) break;
      edge = columns_[given_up->column].reached_by;
    }
    // At these prices every row holds its cheapest column again.
    for (Column* column : reached_) {
      *column = {.price = column->price + (column->settled ? end.distance - column->distance : 0),
                 .owner = column->owner};
    }
    reached_.clear();
  }

  std::vector<Pairing> edges_;
  std::vector<size_t> starts_;        // Of each row's edges.
  std::vector<const Pairing*> held_;  // By row.
  std::vector<Column> columns_;
  std::vector<Column*> reached_;  // The settled come first.
};

}  // namespace

std::vector<Pairing> best_assignment(const std::vector<Pairing>& offered, int rows, int columns) {
  if (offered.empty()) return {};
  if (rows <= columns) return Solver(offered, rows, columns, false).solve();
  // A search is longest when it finds no free partner, so the smaller side does the searching.
  std::vector<Pairing> chosen = Solver(offered, columns, rows, true).solve();
  for (Pairing& pair : chosen) std::swap(pair.row, pair.column);
  std::ranges::sort(chosen, {}, &Pairing::row);
  return chosen;
}

}  // namespace darter::analytics
