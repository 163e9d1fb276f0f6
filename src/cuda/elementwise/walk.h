#pragma once

#include "cuda/common/site.h"

namespace darter::cuda {

// The order in which threads visit a Map's elements. The output's dense axis, where it has one, comes last.
struct Walk {
  enum class Kind : uint8_t {
    elements,
    vectors,  // The last axis counts vectors.
    quads,    // It counts fours, in a copy from f32 to 16 bits.
    pairs,    // It counts twos, in a copy to 16-bit floats.
    tiles,    // The largest input is dense along another axis, which comes last but one.
    squares,  // So is just one input, and every operand has vectors along its own dense axis.
  };
  static constexpr int kOutput = ir::kMaxMapInputs;
  static constexpr int kTileElements = kThreads * kVector;
  static constexpr int kSquareSide = 64;

  explicit Walk(const Site& map);

  Kind kind = Kind::elements;
  Shape shape;
  std::vector<Strides> strides;  // Of each input, and at kOutput of the output.
  int transposed = -1;           // In squares, the input that is dense along the other axis.
  // In vectors, an input whose elements come in reversed pairs. Its strides walk it forwards, from one
  // element before its first.
  int swapped_pairs = -1;
  int scattered = 0;  // In vectors, a bit for each input whose elements must be read one by one.

 private:
  Walk(const Site& map, int swapped);
};

}  // namespace darter::cuda
