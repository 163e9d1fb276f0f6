// The three transforms of Winograd's F(m x m, 3 x 3) for m = 2 and 4. Each applies a one-dimensional
// transform down the columns of a tile and then along its rows. A vector holds adjacent channels, so every
// lane does the same. F(2) evaluates at 0, 1, -1 and infinity, and F(4) at 0, +-kA, +-kB and infinity.
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/winograd_tiles.h"

namespace darter::cpu::DARTER_ISA {
namespace {

// Nearly reciprocal points round several times less than the usual 1 and 2, and these have exact powers.
constexpr float kA = 0.625F, kB = 1.5F;
constexpr float kAA = kA * kA, kBB = kB * kB;

DARTER_INLINE void transform_taps(const Vec (&g)[3], Vec (&u)[4]) {
  u[0] = g[0];
  u[1] = (g[0] + g[2] + g[1]) * 0.5F;
  u[2] = (g[0] + g[2] - g[1]) * 0.5F;
  u[3] = g[2];
}

DARTER_INLINE void transform_taps(const Vec (&g)[3], Vec (&u)[6]) {
  constexpr float kOverA = 1 / (2 * kAA * (kAA - kBB));
  constexpr float kOverB = 1 / (2 * kBB * (kBB - kAA));
  u[0] = g[0] * (1 / (kAA * kBB));
  u[1] = (g[0] + kAA * g[2] + kA * g[1]) * kOverA;
  u[2] = (g[0] + kAA * g[2] - kA * g[1]) * kOverA;
  u[3] = (g[0] + kBB * g[2] + kB * g[1]) * kOverB;
  u[4] = (g[0] + kBB * g[2] - kB * g[1]) * kOverB;
  u[5] = g[2];
}

using DARTER_ISA::transform_pixels;
DARTER_INLINE void transform_pixels(const Vec (&d)[6], Vec (&v)[6]) {
  const Vec even_a = d[4] - kBB * d[2];
  const Vec odd_a = d[3] - kBB * d[1];
  const Vec even_b = d[4] - kAA * d[2];
  const Vec odd_b = d[3] - kAA * d[1];
  v[0] = even_a - kAA * (d[2] - kBB * d[0]);
  v[1] = even_a + kA * odd_a;
  v[2] = even_a - kA * odd_a;
  v[3] = even_b + kB * odd_b;
  v[4] = even_b - kB * odd_b;
  v[5] = d[5] - kBB * d[3] - kAA * odd_a;
}

using DARTER_ISA::transform_sums;
DARTER_INLINE void transform_sums(const Vec (&s)[6], Vec (&y)[4]) {
  const Vec even_a = s[1] + s[2];
  const Vec odd_a = s[1] - s[2];
  const Vec even_b = s[3] + s[4];
  const Vec odd_b = s[3] - s[4];
  y[0] = s[0] + even_a + even_b;
  y[1] = kA * odd_a + kB * odd_b;
  y[2] = kAA * even_a + kBB * even_b;
  y[3] = s[5] + kAA * kA * odd_a + kBB * kB * odd_b;
}

template <int kM, bool kInside>
DARTER_INLINE void transform_tile(const WinogradTiles& tiles, Source x, int64_t top, int64_t left,
                                  float* points) {
  constexpr int kSide = kM + 2;
  const int64_t height = tiles.vertical.input;
  const int64_t width = tiles.horizontal.input;
  for (int64_t channel = 0; channel < tiles.channels; channel += kLanes) {
    const Lanes lanes(tiles.channels - channel);
    const auto read = [&](int column, Vec(&values)[kSide]) DARTER_INLINE_LAMBDA {
      const float* from = x[top * width + left + column] + channel;
      const bool column_inside = static_cast<uint64_t>(left + column) < width;
      DARTER_UNROLL
      for (int row = 0; row < kSide; ++row, from = opaque(from + width * x.pitch)) {
        const bool inside = kInside || (column_inside && static_cast<uint64_t>(top + row) < height);
        if (kInside) will_read(from + (kM + 2) * x.pitch);
        values[row] = inside ? lanes.load(from) : Vec{};
      }
    };
    transform_square<kSide, kSide, transform_pixels>(
        read, square_writer<kSide>(points + channel, tiles.point_pitch));
  }
}

template <int kM>
void transform_input(const WinogradTiles& tiles, Source x) {
  const int64_t height = tiles.vertical.input;
  const int64_t width = tiles.horizontal.input;
  Corner corner(tiles);
  for (int64_t tile = 0; tile < tiles.count; ++tile, corner.advance(tiles)) {
    const int64_t top = corner.line - tiles.vertical.pad;
    const int64_t left = corner.pixel - tiles.horizontal.pad;
    const Source image = x.from(corner.image * height * width);
    if (top >= 0 && left >= 0 && top + kM + 2 <= height && left + kM + 2 <= width) {
      transform_tile<kM, true>(tiles, image, top, left, tiles.points[tile]);
    } else {
      transform_tile<kM, false>(tiles, image, top, left, tiles.points[tile]);
    }
  }
}

template <int kM>
void transform_output(const WinogradTiles& tiles, const Epilogue& epilogue, Destination y) {
  constexpr int kSide = kM + 2;
  const Finisher finisher(epilogue);
  const int64_t width = tiles.horizontal.output;
  Corner corner(tiles);
  int64_t pending =
      0;  // Pixels to the left in each line of the tile that wait for the epilogue's second pass.
  for (int64_t tile = 0; tile < tiles.count; ++tile, corner.advance(tiles)) {
    const int64_t lines = least(kM, tiles.vertical.output - corner.line);
    const int64_t pixels = least(kM, width - corner.pixel);
    const int64_t first = (corner.image * tiles.vertical.output + corner.line) * width + corner.pixel;
    for (int64_t channel = 0; channel < tiles.channels; channel += kLanes) {
      const Lanes lanes(tiles.channels - channel);
      const Vec bias = load(epilogue.bias + channel);
      const auto write = [&](int line, Vec(&values)[kM]) DARTER_INLINE_LAMBDA {
        DARTER_UNROLL
        for (Vec& value : values) value += bias;
        if (line < lines) finisher.write(values, y, first + line * width, pixels, channel, lanes);
      };
      transform_square<kSide, kM, transform_sums>(
          square_reader<kSide>(tiles.points[tile] + channel, tiles.point_pitch), write);
    }
    pending += pixels;
    if (pending * tiles.channels < 32 * kLanes && corner.pixel + pixels < width && tile + 1 < tiles.count)
      continue;
    for (int64_t line = 0; line < lines; ++line) {
      finisher.in_memory(y, first + line * width + pixels - pending, pending, tiles.channels);
    }
    pending = 0;
  }
}

}  // namespace

void winograd_weights(int m, Source taps, int64_t width, Destination points) {
  (m == 2 ? transform_weights<2, transform_taps> : transform_weights<4, transform_taps>)(taps, width, points);
}

void winograd_input(const WinogradTiles& tiles, Source x) {
  (tiles.m == 2 ? transform_input<2> : transform_input<4>)(tiles, x);
}

void winograd_output(const WinogradTiles& tiles, const Epilogue& epilogue, Destination y) {
  (tiles.m == 2 ? transform_output<2> : transform_output<4>)(tiles, epilogue, y);
}

}  // namespace darter::cpu::DARTER_ISA
