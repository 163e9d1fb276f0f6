#pragma once

#include "cuda/common/site.h"

namespace darter::cuda {

// The order in which threads visit a Map's elements. The output's dense axis, where it has one, comes last.
struct Walk {
  enum class Kind : uint8_t {
    elements,
    vectors,  // The last axis counts vectors.
    quads,    // It counts fours, in a copy from f32 to 16 bits.
    pairs,    // It counts twos, in a copy of 16-bit floats.
    tiles,    // The largest input is dense along another axis, which comes last but one.
  };
  static constexpr int kOutput = ir::kMaxMapInputs;
  static constexpr int kTileElements = kThreads * kVector;

  explicit Walk(const Site& map);

  Kind kind = Kind::elements;
  Shape shape;
  std::vector<Strides> strides;  // Of each input, and at kOutput of the output.
};

}  // namespace darter::cuda
