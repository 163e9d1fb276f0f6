#pragma once

#include "ref/builder.h"

namespace darter::vision {

// Turns the graph of one picture into the graph of `batch` pictures. Each value that depends on the input is
// repeated along its first axis, and each node is applied to every picture apart, so pictures cannot mix
// whatever the model does. Fails on a node for which that cannot be written.
void repeat_for_batch(ref::Builder& builder, int batch);

}  // namespace darter::vision
