// A sequence exists only while a model is lowered, as a list of values.
#pragma once

#include "onnx/operators.h"

namespace darter::onnx {

Tensor make_sequence(Builder& b, Tensors items);
// Whether the node hands on a sequence as it is.
bool passes_sequence(const Call& call);
// For the rows of sequence_operators().
Tensors lower_sequence(Builder& b, const Call& call);

}  // namespace darter::onnx
