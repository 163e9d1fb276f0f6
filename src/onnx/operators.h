// The table of operators. Each file under ops/ holds the lowerings of one family, and its rows.
#pragma once

#include <set>

#include "onnx/call.h"

namespace darter::onnx {

constexpr int kFirstOpset = 7, kLastOpset = 27;
constexpr int kAnyNumber = kMaxEntries;

struct Operator {
  Name type;  // After its domain and a dot, unless that is ONNX's own.
  // Gives the outputs in order. It may stop early or give kAbsent for those that the call does not want.
  // Null for the operators of control.h and sequence.h, whose operands are more than values.
  Values (*lower)(Builder& b, const Call& call);
  int max_inputs;
  // The attributes that the lowering consumes, between spaces; any other is refused. "mode=a|b" also refuses
  // any other value. With this list a whole model is checked before anything is lowered.
  Name attributes = {};
  // Whether each element of the result depends only on the inputs' elements at the same place.
  bool element_wise = false;
};

using Operators = std::vector<Operator>;

inline Operators element_wise(Operators rows) {
  for (Operator& row : rows) row.element_wise = true;
  return rows;
}

Operators activation_operators();
Operators arithmetic_operators();
Operators attention_operators();
Operators constant_operators();
Operators control_operators();
Operators convolution_operators();
Operators detection_operators();
Operators einsum_operators();
Operators fused_operators();
Operators gather_operators();
Operators matmul_operators();
Operators normalisation_operators();
Operators pad_operators();
Operators pool_operators();
Operators qlinear_operators();
Operators quantisation_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators reshape_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators slice_operators();
Operators unfolding_operators();

// Null unless a plug-in defines the operator.
const Operator* custom_operator(const Node& node);

// Both are null for an operator that Darter lacks. The first knows nothing of plug-ins.
const Operator* built_in_operator(Name type);
const Operator* find_operator(const Node& node);

// Adds what Darter lacks to run the node: its operator, or attributes, or their values.
void add_unsupported(const Node& node, std::set<std::string>& unsupported);

}  // namespace darter::onnx
