// Shortest augmenting paths over the offered pairings alone, since a box overlaps few others even in a crowd.
// Each row also has a column of its own, with no gain, which stands for staying unpaired.
#include "analytics/assignment.h"

#include <algorithm>
#include <limits>

namespace darter::analytics {
namespace {

constexpr double kUnreached = std::numeric_limits<double>::infinity();

class Solver {
 public:
  Solver(const std::vector<Pairing>& offered, int rows, int columns)
      : starts_(rows + 1), held_(rows), columns_(columns + rows) {
    edges_ = offered;
    for (int row = 0; row < rows; ++row) edges_.push_back({row, columns + row, 0});
    std::stable_sort(edges_.begin(), edges_.end(),
                     [](const Pairing& a, const Pairing& b) { return a.row < b.row; });
    for (size_t i = 0; i < edges_.size(); ++i) starts_[edges_[i].row + 1] = i + 1;
  }

  std::vector<Pairing> solve() {
    for (int row = 0; row < held_.size(); ++row) place(row);
    std::vector<Pairing> chosen;
    for (const Pairing* edge : held_) {
      if (edge->gain > 0) chosen.push_back(*edge);
    }
    return chosen;
  }

 private:
  struct Column {
    int owner = -1;
    double price = 0;
    double distance = kUnreached;
    const Pairing* reached_by = nullptr;
    bool settled = false;
  };

  double cost(const Pairing& edge) const { return columns_[edge.column].price - edge.gain; }

  void reach_from(int row, double distance) {
    for (size_t i = starts_[row]; i < starts_[row + 1]; ++i) {
      Column& column = columns_[edges_[i].column];
      if (column.settled || distance + cost(edges_[i]) >= column.distance) continue;
      if (column.distance == kUnreached) reached_.push_back(edges_[i].column);
      column.distance = distance + cost(edges_[i]);
      column.reached_by = &edges_[i];
    }
  }

  Column& settle_nearest() {
    const auto key = [&](int column) {
      return columns_[column].settled ? kUnreached : columns_[column].distance;
    };
    Column& nearest = columns_[*std::min_element(reached_.begin(), reached_.end(),
                                                 [&](int a, int b) { return key(a) < key(b); })];
    nearest.settled = true;
    return nearest;
  }

  // Gives the row a column, and moves other rows on along the cheapest chain that ends at a free one.
  void place(int row) {
    reach_from(row, 0);
    Column* end = &settle_nearest();
    for (; end->owner >= 0; end = &settle_nearest())
      reach_from(end->owner, end->distance - cost(*held_[end->owner]));
    for (const Pairing* edge = end->reached_by; edge != nullptr;) {
      const Pairing* given_up = held_[edge->row];
      held_[edge->row] = edge;
      columns_[edge->column].owner = edge->row;
      edge = given_up != nullptr ? columns_[given_up->column].reached_by : nullptr;
    }
    // At these prices every row holds its cheapest column again.
    const double length = end->distance;
    for (const int index : reached_) {
      Column& column = columns_[index];
      column = {column.owner, column.price + (column.settled ? length - column.distance : 0)};
    }
    reached_.clear();
  }

  std::vector<Pairing> edges_;
  std::vector<size_t> starts_;        // Of each row's edges.
  std::vector<const Pairing*> held_;  // By row.
  std::vector<Column> columns_;
  std::vector<int> reached_;
};

}  // namespace

std::vector<Pairing> best_assignment(const std::vector<Pairing>& offered, int rows, int columns) {
  if (offered.empty()) return {};
  return Solver(offered, rows, columns).solve();
}

}  // namespace darter::analytics
