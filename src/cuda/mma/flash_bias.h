// A constant attention bias, laid out as the flash kernel's warps hold their scores.
#pragma once

#include "cuda/common/divisor.h"
#include "cuda/common/site.h"

namespace darter::cuda {

constexpr int kFlashKeys = 32;  // That a warp takes in one turn.

// Tiles of 16 queries and a turn's keys, in units of log 2, with minus infinity past the last key.
struct PackedBias {
  const float* data = nullptr;  // [parts][heads][query tiles][turns][8 keys at a time][lanes][4]
  Divisor parts;
  int part_tiles = 0, head_tiles = 0, turns = 0;
};

struct BoundBias {
  plan::Buffer buffer;
  PackedBias packed;  // Without data, if the node has no bias that is worth packing.

  BoundBias(Binder& binder, const Site& attention);
};

}  // namespace darter::cuda
