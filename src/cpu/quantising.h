// The steps that write u8 for a layer in 8 bits.
#pragma once

#include <optional>

#include "cpu/operation.h"
#include "plan/quantising.h"

namespace darter::cpu {

using plan::Quantising;

// Its floats are f32.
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
