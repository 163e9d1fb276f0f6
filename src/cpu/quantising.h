// The Maps that lead into a layer in 8 bits, which are too frequent to interpret.
#pragma once

#include <optional>

#include "cpu/operation.h"

namespace darter::cpu {

// u8 from floats, from floats times a factor for each channel, or from u8 on another grid.
struct Quantising {
  ir::ValueId x, factors = -1;
  ir::Grid from, to;
  int64_t images = 1;  // Each has its own factors.
};

std::optional<Quantising> match_quantising(const Preparation& preparation, const ir::Node& node);

// The same for the one reader of a node's result, if the node could write the u8 in its place: the factors
// are constant, and `y` is rows of whole words.
struct QuantisingReader : Quantising {
  int node;
  RowsOperand y;
};
std::optional<QuantisingReader> match_quantising_reader(const Preparation& preparation, const ir::Node& node);

Operation prepare_quantising_norm(const Preparation& preparation, const ir::Node& norm,
                                  const QuantisingReader& reader);

// None unless both sides are rows of whole words.
std::optional<Operation> prepare_quantising(const Preparation& preparation, const ir::Node& node);

}  // namespace darter::cpu
