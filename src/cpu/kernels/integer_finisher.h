// From the i32 sums of a panel to u8 or floats.
#pragma once

#include "cpu/kernels/bytes.h"
#include "cpu/kernels/table.h"

namespace darter::cpu::DARTER_ISA {

// It works out once what all the rows of a panel share.
class IntegerFinisher {
 public:
  IntegerFinisher(const IntegerEpilogue& epilogue, int64_t columns);

  // Stores the sums as the rows of the result from `first_row` on. It may overwrite them. Their
  // pitch is the columns, in whole vectors.
  void operator()(Destination sums, int64_t first_row, int64_t rows) const;

  // One pass over the sums: y = bounds(unit * function(x * scale + bias)), with the residual before or after
  // the function. For u8 the result is counted in steps from the zero point.
  struct Stage {
    void (*run)(const Stage& stage, Source x, const void* residual, void* y, int64_t rows) = nullptr;
    int64_t columns = 0;
    MixedRows residual, y;
    bool adds_before = false;
    ir::Activation function;
    float residual_factor = 1, low = -kInfinity, high = kInfinity;
    Vec scale[kPanelVectors], bias[kPanelVectors], unit[kPanelVectors];
  };

 private:
  // An activation that has no stage of its own runs in memory, between a stage to floats and one from them.
  Stage to_floats_, last_;
  ir::Activation between_;
};

}  // namespace darter::cpu::DARTER_ISA
