// NonMaxSuppression and NonZero give as many rows as the data decides. A static plan holds the most that
// there can be, and a count. This follows that axis, and the shapes taken from it, through the operators
// behind them.
#pragma once

#include <map>

#include "onnx/operators.h"

namespace darter::onnx {

class Counts {
 public:
  explicit Counts(Builder& b) : b_(b) {}

  // Marks the outputs that depend on a count. Fails where the rows beyond it would change the result.
  void track(const Operator& row, const Call& call, Tensors& outputs);

 private:
  // A count that is a multiple of another, after its axis was merged with those behind it.
  struct Multiple {
    ValueId base = kAbsent;
    int64_t factor = 1;
  };

  void start_count(const Call& call, Tensors& outputs);
  void track_extents(const Operator& row, const Call& call, Tensors& outputs);
  void track_rows(const Operator& row, const Call& call, Tensors& outputs);
  Tensor padded_to_fixed_size(const Call& call, ValueId padded);

  Builder& b_;
  std::map<ValueId, ValueId>
      count_of_mask_;  // Exporters repeat NonZero for each tensor that a mask selects from.
  std::map<ValueId, Multiple> multiples_;
};

// The counts for which Tensor::trials holds a value.
Shape trial_counts(int64_t most);

// Which axis of a result is counted, and how its count follows from the input's.
struct CountedAxis {
  int axis = -1;
  int64_t factor = 1;
  bool cut = false;  // Only as many rows as the result has room for are kept.
};
CountedAxis counted_axis(const Operator& row, const Call& call, const Shape& result);

// Throws DependsOnData, which leaves the model to the driver.
void require_countable(bool condition);

}  // namespace darter::onnx
