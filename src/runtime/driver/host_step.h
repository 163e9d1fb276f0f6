#pragma once

#include "onnx/script/script.h"
#include "runtime/driver/memory.h"

namespace darter::runtime {

// Lowers one node for the shapes at hand, and evaluates its few primitives at once. An operand on the device
// is downloaded only if its elements are read.
std::vector<Value> run_on_host(const onnx::Step& step, const std::vector<Value>& inputs, Memory& memory);

}  // namespace darter::runtime
