// How a layer's window is cut up for Winograd's method, and whether that pays.
//
// A tile's transform takes two or three taps that are one step apart. Any other window is a sum of such
// pieces: a stride of two leaves the even taps and the odd ones, and a long window has several runs. The
// pieces have their own inputs and weights but the same points, so they make the products deeper and share
// the transform of the sums. A piece that lacks the last tap has no weight at the last point.
#pragma once

#include "cpu/conv/layer.h"

namespace darter::cpu {

// The taps first, first + stride, ... of one axis.
struct Run {
  int64_t first, count;
};

struct Piece {
  Run down, across;
};

struct Tiles {
  Tiles(const Layer& layer, Tiling down, Tiling across);

  int64_t points() const { return static_cast<int64_t>(pieces_at.size()); }
  // The pieces at all points together.
  int64_t products() const { return pieces_before.back(); }

  TiledAxis vertical, horizontal;
  int64_t count;  // In all images.
  std::vector<Piece> pieces;
  std::vector<Range> pieces_at;        // By point.
  std::vector<int64_t> pieces_before;  // The sum of those, up to each point and after the last.
};

// Nothing where a direct convolution is the better way.
std::optional<Tiles> choose_tiles(const Preparation& preparation, const Layer& layer);

Operation prepare_winograd(Preparation& preparation, const Layer& layer, const Tiles& tiles);

}  // namespace darter::cpu
