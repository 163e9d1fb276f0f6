// What Winograd's transforms in floats and in integers share. Integers keep their bits in a Vec.
#pragma once

#include "cpu/kernels/simd.h"
#include "cpu/kernels/table.h"

namespace darter::cpu::DARTER_ISA {

// F(2) only adds and subtracts its pixels and sums, so these serve every kind of lane.
template <class V>
DARTER_INLINE void transform_pixels(const V (&d)[4], V (&v)[4]) {
  v[0] = d[0] - d[2];
  v[1] = d[1] + d[2];
  v[2] = d[2] - d[1];
  v[3] = d[3] - d[1];
}

template <class V>
DARTER_INLINE void transform_sums(const V (&s)[4], V (&y)[2]) {
  y[0] = s[0] + s[1] + s[2];
  y[1] = s[1] - s[2] + s[3];
}

// From a square of kIn, whose columns read(column, values) gives, to one of kOut, whose rows write(row,
// values) takes. Both go in order.
template <int kIn, int kOut, void (*kTransform)(const Vec (&)[kIn], Vec (&)[kOut]), class Read, class Write>
DARTER_INLINE void transform_square(Read read, Write write) {
  Vec half[kOut][kIn];
  Vec result[kOut];
  for (int column = 0; column < kIn; ++column) {
    Vec values[kIn];
    read(column, values);
    kTransform(values, result);
    DARTER_UNROLL
    for (int row = 0; row < kOut; ++row) half[row][column] = result[row];
  }
  for (int row = 0; row < kOut; ++row) {
    kTransform(half[row], result);
    write(row, result);
  }
}

// Reads a square that is stored row by row, with its points `pitch` apart.
template <int kSide>
DARTER_INLINE auto square_reader(const float* first, int64_t pitch) {
  return [=](int column, Vec(&values)[kSide]) DARTER_INLINE_LAMBDA {
    const float* from = first + column * pitch;
    DARTER_UNROLL
    for (int row = 0; row < kSide; ++row, from = opaque(from + kSide * pitch)) values[row] = load(from);
  };
}

template <int kSide>
DARTER_INLINE auto square_writer(float* first, int64_t pitch) {
  return [=](int row, Vec(&values)[kSide]) DARTER_INLINE_LAMBDA {
    float* to = first + row * kSide * pitch;
    DARTER_UNROLL
    for (int column = 0; column < kSide; ++column, to = opaque(to + pitch)) store(to, values[column]);
  };
}

template <int kM, void (*kTaps)(const Vec (&)[3], Vec (&)[kM + 2])>
void transform_weights(Source taps, int64_t width, Destination points) {
  for (int64_t lane = 0; lane < width; lane += kLanes) {
    transform_square<3, kM + 2, kTaps>(square_reader<3>(taps.data + lane, taps.pitch),
                                       square_writer<kM + 2>(points.data + lane, points.pitch));
  }
}

// Where a tile's first output pixel is.
struct Corner {
  DARTER_INLINE explicit Corner(const WinogradTiles& tiles) {
    const int64_t across = parts_of(tiles.horizontal.output, tiles.m);
    const int64_t down = parts_of(tiles.vertical.output, tiles.m);
    image = tiles.first / across / down;
    line = tiles.first / across % down * tiles.m;
    pixel = tiles.first % across * tiles.m;
  }

  DARTER_INLINE void advance(const WinogradTiles& tiles) {
    pixel += tiles.m;
    if (pixel < tiles.horizontal.output) return;
    pixel = 0;
    line += tiles.m;
    if (line < tiles.vertical.output) return;
    line = 0;
    ++image;
  }

  int64_t image, line, pixel;
};

}  // namespace darter::cpu::DARTER_ISA
