#pragma once

#include "onnx/script/script.h"

namespace darter::onnx {

// Slots are numbered in the order in which the tensors are defined.
std::unique_ptr<const Flat> flatten(const File& file);

}  // namespace darter::onnx
