// Winograd's F(m x m, 3 x 3) on u8 and i8, with exact results. F(2) evaluates at 0, 1, -1 and infinity, and
// F(4) also at 2 and -2.
//
// The taps' transform is scaled until it has no fractions, and both sides then fit 16 bits: pixels reach
// 100 * 255 and taps 144 * 128. The sums may wrap around, since all that follows is modulo 2^32 too. They
// come out as 4 or 576 times the result. 576 is 9 * 64, and 9 has an inverse, so that 26 bits of the result
// are left.
#include "cpu/kernels/integer_finisher.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/winograd_tiles.h"

namespace darter::cpu::DARTER_ISA {
namespace {

using Wrapping = uint32_t __attribute__((vector_size(kLanes * 4)));

DARTER_INLINE void transform_taps(const Vec (&g)[3], Vec (&u)[4]) {
  u[0] = 2 * g[0];
  u[1] = g[0] + g[2] + g[1];
  u[2] = g[0] + g[2] - g[1];
  u[3] = 2 * g[2];
}

// The last point lacks a factor of two, which would not fit. The sums' transform makes up for it.
DARTER_INLINE void transform_taps(const Vec (&g)[3], Vec (&u)[6]) {
  u[0] = 6 * g[0];
  u[1] = -4 * (g[0] + g[2] + g[1]);
  u[2] = -4 * (g[0] + g[2] - g[1]);
  u[3] = g[0] + 4 * g[2] + 2 * g[1];
  u[4] = g[0] + 4 * g[2] - 2 * g[1];
  u[5] = 12 * g[2];
}

using DARTER_ISA::transform_pixels;
DARTER_INLINE void transform_pixels(const Shorts (&d)[6], Shorts (&v)[6]) {
  const Shorts even_one = d[4] - 4 * d[2], odd_one = d[3] - 4 * d[1];
  const Shorts even_two = d[4] - d[2], odd_two = 2 * (d[3] - d[1]);
  v[0] = even_two + 4 * (d[0] - d[2]);
  v[1] = even_one + odd_one;
  v[2] = even_one - odd_one;
  v[3] = even_two + odd_two;
  v[4] = even_two - odd_two;
  v[5] = d[5] - d[3] - 2 * odd_two;
}

using DARTER_ISA::transform_sums;
DARTER_INLINE void transform_sums(const Wrapping (&s)[6], Wrapping (&y)[4]) {
  const Wrapping even_one = s[1] + s[2], odd_one = s[1] - s[2];
  const Wrapping even_two = s[3] + s[4], odd_two = 2 * (s[3] - s[4]);
  y[0] = s[0] + even_one + even_two;
  y[1] = odd_one + odd_two;
  y[2] = even_one + 4 * even_two;
  y[3] = odd_one + 4 * odd_two + 2 * s[5];
}

template <int kM>
void transform_weights(Source taps, int64_t width, Destination points) {
  for (int64_t lane = 0; lane < width; lane += kLanes) {
    transform_sides<3, kM + 2, transform_taps>(tile_reader<3>(taps.data + lane, taps.pitch),
                                               tile_writer<kM + 2>(points.data + lane, points.pitch));
  }
}

template <class Lanes, int kIn, int kOut, void (*kTransform)(const Lanes (&)[kIn], Lanes (&)[kOut])>
DARTER_INLINE void on_bits(const Vec (&from)[kIn], Vec (&to)[kOut]) {
  Lanes in[kIn], out[kOut];
  DARTER_UNROLL
  for (int i = 0; i < kIn; ++i) in[i] = reinterpret_cast<Lanes>(from[i]);
  kTransform(in, out);
  DARTER_UNROLL
  for (int i = 0; i < kOut; ++i) to[i] = reinterpret_cast<Vec>(out[i]);
}

template <int kM>
DARTER_INLINE Ints unscaled(Vec sums) {
  constexpr uint32_t kInverseOfNine = 0x38e38e39;
  if constexpr (kM == 2) return bits_of(sums) >> 2;
  return reinterpret_cast<Ints>(reinterpret_cast<Wrapping>(sums) * kInverseOfNine) >> 6;
}

// One vector of a tile's channels, of which `count` are left. The zero point stays in, and the sums start
// from what takes it off.
template <int kM, bool kInside>
DARTER_INLINE void transform_tile(const WinogradTiles& tiles, Source x, int zero, int64_t top, int64_t left,
                                  int64_t count, float* points) {
  constexpr int kSide = kM + 2;
  const int64_t height = tiles.vertical.input, width = tiles.horizontal.input;
  const auto read = [&](int column, Vec(&values)[kSide]) DARTER_INLINE_LAMBDA {
    const float* from = x[top * width + left + column];
    const bool column_inside = static_cast<uint64_t>(left + column) < width;
    DARTER_UNROLL
    for (int row = 0; row < kSide; ++row, from = opaque(from + width * x.pitch)) {
      const bool inside = kInside || (column_inside && static_cast<uint64_t>(top + row) < height);
      values[row] = reinterpret_cast<Vec>(inside ? load_shorts(reinterpret_cast<const uint8_t*>(from), count)
                                                 : Shorts{} + static_cast<int16_t>(zero));
    }
  };
  transform_sides<kSide, kSide, on_bits<Shorts, kSide, kSide, transform_pixels>>(
      read, tile_writer<kSide>(points, tiles.point_pitch));
}

template <int kM>
void transform_input(const WinogradTiles& tiles, Source x, int zero) {
  const int64_t height = tiles.vertical.input, width = tiles.horizontal.input;
  Corner corner(tiles);
  for (int64_t tile = 0; tile < tiles.count; ++tile, corner.advance(tiles)) {
    const int64_t top = corner.line.at - tiles.vertical.pad, left = corner.pixel.at - tiles.horizontal.pad;
    const bool inside = top >= 0 && left >= 0 && top + kM + 2 <= height && left + kM + 2 <= width;
    for (int64_t channel = 0; channel < tiles.channels; channel += 2 * kLanes) {
      const Source image = x.from(corner.image * height * width, channel / 4);
      const int64_t count = tiles.channels - channel;
      float* points = tiles.points[tile] + channel / 2;
      if (inside && count >= 2 * kLanes) {
        transform_tile<kM, true>(tiles, image, zero, top, left, 2 * kLanes, points);
      } else {
        transform_tile<kM, false>(tiles, image, zero, top, left, count, points);
      }
    }
  }
}

template <int kM>
void transform_output(const WinogradTiles& tiles, const float* starts, const IntegerEpilogue& epilogue) {
  constexpr int kSide = kM + 2;
  // The lines of neighbouring tiles wait here, to go through the epilogue together.
  constexpr int64_t kLineWords = 1024;
  alignas(Vec) float sums[kM][kLineWords + kLanes];
  const IntegerFinisher finish(epilogue, tiles.channels);
  const int64_t width = tiles.horizontal.output, pitch = parts_of(tiles.channels, kLanes) * kLanes;
  Corner corner(tiles);
  int64_t pending = 0;
  for (int64_t tile = 0; tile < tiles.count; ++tile, corner.advance(tiles)) {
    const int64_t lines = least(kM, tiles.vertical.output - corner.line.at);
    const int64_t pixels = least(kM, width - corner.pixel.at);
    const int64_t first = (corner.image * tiles.vertical.output + corner.line.at) * width + corner.pixel.at;
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel)
        will_write(epilogue.y.at(first + line * width + pixel, 0));
    }
    for (int64_t channel = 0; channel < tiles.channels; channel += kLanes) {
      const Ints start = bits_of(load(starts + channel));
      const auto write = [&](int line, Vec(&values)[kM]) DARTER_INLINE_LAMBDA {
        float* to = sums[line] + pending * pitch + channel;
        DARTER_UNROLL
        for (int i = 0; i < kM; ++i) store(to + i * pitch, from_bits(unscaled<kM>(values[i]) + start));
      };
      transform_sides<kSide, kM, on_bits<Wrapping, kSide, kM, transform_sums>>(
          tile_reader<kSide>(tiles.points[tile] + channel, tiles.point_pitch), write);
    }
    pending += pixels;
    if ((pending + kM) * pitch <= kLineWords && corner.pixel.at + pixels < width && tile + 1 < tiles.count)
      continue;
    for (int64_t line = 0; line < lines; ++line)
      finish({sums[line], pitch}, first + line * width + pixels - pending, pending);
    pending = 0;
  }
}

}  // namespace

void integer_winograd_weights(int m, Source taps, int64_t width, Destination points) {
  (m == 2 ? transform_weights<2> : transform_weights<4>)(taps, width, points);
}

void integer_winograd_input(const WinogradTiles& tiles, Source x, int zero) {
  (tiles.vertical.tiling.outputs == 2 ? transform_input<2> : transform_input<4>)(tiles, x, zero);
}

void integer_winograd_output(const WinogradTiles& tiles, const float* starts,
                             const IntegerEpilogue& epilogue) {
  (tiles.vertical.tiling.outputs == 2 ? transform_output<2> : transform_output<4>)(tiles, starts, epilogue);
}

}  // namespace darter::cpu::DARTER_ISA
