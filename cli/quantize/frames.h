// The frames on which `quantize` calibrates and compares.
#pragma once

#include <string>
#include <vector>

#include "darter/pipeline.h"

namespace darter::cli {

// Up to `most` frames from all over the sources, in a seeded random order. Each is u8 [height, width, 3], and
// a large one is scaled down. A source that fails is named, and counted in `failures`.
std::vector<Tensor> gather_frames(Pipeline& pipeline, const std::vector<std::string>& sources, size_t most,
                                  int& failures);

// Says so if the frames are too few or too alike to stand for the user's work.
void warn_of_narrow_choice(const std::vector<Tensor>& frames);

Image image_of(const Tensor& frame);

}  // namespace darter::cli
