// What Winograd's transforms in floats and in integers share. Integers keep their bits in a Vec.
#pragma once

#include "cpu/kernels/simd.h"
#include "cpu/kernels/table.h"

namespace darter::cpu::DARTER_ISA {

// F(2, 3) only adds and subtracts its pixels and sums, so these serve every kind of lane.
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

template <int kIn, int kOut>
using Transform = void (*)(const Vec (&)[kIn], Vec (&)[kOut]);

// Applies kDown to the columns of a tile, which read(column, values) gives, and then kAcross to its rows,
// which write(row, values) takes. Both go in order.
template <int kInRows, int kOutRows, Transform<kInRows, kOutRows> kDown, int kInColumns = kInRows,
          int kOutColumns = kOutRows, Transform<kInColumns, kOutColumns> kAcross = kDown, class Read,
          class Write>
DARTER_INLINE void transform_sides(Read read, Write write) {
  Vec half[kOutRows][kInColumns];
  for (int column = 0; column < kInColumns; ++column) {
    Vec values[kInRows], result[kOutRows];
    read(column, values);
    kDown(values, result);
    DARTER_UNROLL
    for (int row = 0; row < kOutRows; ++row) half[row][column] = result[row];
  }
  for (int row = 0; row < kOutRows; ++row) {
    Vec result[kOutColumns];
    kAcross(half[row], result);
    write(row, result);
  }
}

// Reads a tile that is stored row by row, with its points `pitch` apart.
template <int kRows, int kColumns = kRows>
DARTER_INLINE auto tile_reader(const float* first, int64_t pitch) {
  return [=](int column, Vec(&values)[kRows]) DARTER_INLINE_LAMBDA {
    const float* from = first + column * pitch;
    DARTER_UNROLL
    for (int row = 0; row < kRows; ++row, from = opaque(from + kColumns * pitch)) values[row] = load(from);
  };
}

template <int kColumns>
DARTER_INLINE auto tile_writer(float* first, int64_t pitch) {
  return [=](int row, Vec(&values)[kColumns]) DARTER_INLINE_LAMBDA {
    float* to = first + row * kColumns * pitch;
    DARTER_UNROLL
    for (int column = 0; column < kColumns; ++column, to = opaque(to + pitch)) store(to, values[column]);
  };
}

// Where a tile's first output is along one axis.
struct Place {
  DARTER_INLINE Place(const TiledAxis& axis, int64_t tile)
      : phase(tile % axis.dilation), at((tile - phase) * axis.tiling.outputs + phase) {}

  // False after the last tile, when it starts again.
  DARTER_INLINE bool advance(const TiledAxis& axis) {
    ++at;
    if (++phase == axis.dilation) {
      at += (axis.tiling.outputs - 1) * axis.dilation;
      phase = 0;
    }
    if (at < axis.output) return true;
    at = phase = 0;
    return false;
  }

  int64_t phase, at;
};

struct Corner {
  DARTER_INLINE explicit Corner(const WinogradTiles& tiles)
      : image(tiles.first / tiles.horizontal.tiles / tiles.vertical.tiles),
        line(tiles.vertical, tiles.first / tiles.horizontal.tiles % tiles.vertical.tiles),
        pixel(tiles.horizontal, tiles.first % tiles.horizontal.tiles) {}

  DARTER_INLINE void advance(const WinogradTiles& tiles) {
    if (!pixel.advance(tiles.horizontal) && !line.advance(tiles.vertical)) ++image;
  }

  int64_t image;
  Place line, pixel;
};

}  // namespace darter::cpu::DARTER_ISA
