// A detector pools its boxes on each level of a pyramid, and scatters each level's rows into one tensor,
// element by element. Those scatters are put off until the tensor is read, and then each row moves once, on
// the device.
#pragma once

#include "runtime/driver/regions.h"

namespace darter::runtime {

struct Patchwork {
  struct Patch {
    std::vector<int64_t> rows;
    Value updates;
  };
  Array ground;  // On the host.
  std::vector<Patch> patches;
};

// Nothing unless the node is a scatter that replaces whole rows of a constant or of a patchwork.
std::optional<Value> scatter_later(const onnx::Node& node, const std::vector<Value>& inputs, Memory& memory);

Value assembled(const Patchwork& patchwork, Memory& memory, Regions& regions);

}  // namespace darter::runtime
