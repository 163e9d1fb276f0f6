// The three transforms of Winograd's method. Each applies a one-dimensional transform down the columns of a
// tile and then another along its rows. A vector holds adjacent channels, so every lane does the same.
// F(2, 2) evaluates at 0 and 1, F(2, 3) also at -1, F(4, 2) at +-kC and +-kD, and F(4, 3) at 0, +-kA and
// +-kB. The last point of each is infinity, whose weight is the last tap alone.
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/winograd_tiles.h"

namespace darter::cpu::DARTER_ISA {
namespace {

// Nearly reciprocal points round several times less than the usual 1 and 2, and these have exact powers.
constexpr float kA = 0.625F, kB = 1.5F, kC = 0.5F, kD = 1.375F;
constexpr float kAA = kA * kA, kBB = kB * kB, kCC = kC * kC, kDD = kD * kD;

DARTER_INLINE void transform_taps(const Vec (&g)[1], Vec (&u)[1]) { u[0] = g[0]; }

DARTER_INLINE void transform_taps(const Vec (&g)[2], Vec (&u)[3]) {
  u[0] = g[0];
  u[1] = g[0] + g[1];
  u[2] = g[1];
}

DARTER_INLINE void transform_taps(const Vec (&g)[2], Vec (&u)[5]) {
  constexpr float kOverC = 1 / (2 * kC * (kCC - kDD));
  constexpr float kOverD = 1 / (2 * kD * (kDD - kCC));
  u[0] = (kC * g[1] + g[0]) * kOverC;
  u[1] = (kC * g[1] - g[0]) * kOverC;
  u[2] = (kD * g[1] + g[0]) * kOverD;
  u[3] = (kD * g[1] - g[0]) * kOverD;
  u[4] = g[1];
}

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
DARTER_INLINE void transform_pixels(const Vec (&d)[1], Vec (&v)[1]) { v[0] = d[0]; }

DARTER_INLINE void transform_pixels(const Vec (&d)[3], Vec (&v)[3]) {
  v[0] = d[0] - d[1];
  v[1] = d[1];
  v[2] = d[2] - d[1];
}

DARTER_INLINE void transform_pixels(const Vec (&d)[5], Vec (&v)[5]) {
  const Vec even_c = d[2] - kDD * d[0], odd_c = d[3] - kDD * d[1];
  const Vec even_d = d[2] - kCC * d[0], odd_d = d[3] - kCC * d[1];
  v[0] = odd_c + kC * even_c;
  v[1] = odd_c - kC * even_c;
  v[2] = odd_d + kD * even_d;
  v[3] = odd_d - kD * even_d;
  v[4] = d[4] - kDD * d[2] - kCC * even_c;
}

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
DARTER_INLINE void transform_sums(const Vec (&s)[1], Vec (&y)[1]) { y[0] = s[0]; }

DARTER_INLINE void transform_sums(const Vec (&s)[3], Vec (&y)[2]) {
  y[0] = s[0] + s[1];
  y[1] = s[1] + s[2];
}

DARTER_INLINE void transform_sums(const Vec (&s)[5], Vec (&y)[4]) {
  const Vec even_c = s[0] + s[1], odd_c = s[0] - s[1];
  const Vec even_d = s[2] + s[3], odd_d = s[2] - s[3];
  y[0] = even_c + even_d;
  y[1] = kC * odd_c + kD * odd_d;
  y[2] = kCC * even_c + kDD * even_d;
  y[3] = s[4] + kCC * kC * odd_c + kDD * kD * odd_d;
}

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

template <int kOutputCount, int kTapCount>
struct Scheme {
  static constexpr int kOutputs = kOutputCount, kTaps = kTapCount, kPoints = kOutputs + kTaps - 1;
};

template <class Run>
void with_scheme(Tiling tiling, Run run) {
  if (tiling.taps == 1) return run(Scheme<1, 1>());
  if (tiling.taps == 2) return tiling.outputs == 2 ? run(Scheme<2, 2>()) : run(Scheme<4, 2>());
  tiling.outputs == 2 ? run(Scheme<2, 3>()) : run(Scheme<4, 3>());
}

template <class Run>
void with_schemes(Tiling down, Tiling across, Run run) {
  with_scheme(down, [&](auto first) { with_scheme(across, [&](auto second) { run(first, second); }); });
}

template <class Down, class Across>
void transform_weights(const float* const* taps, int64_t width, float* const* points) {
  for (int64_t lane = 0; lane < width; lane += kLanes) {
    const auto read = [&](int column, Vec(&values)[Down::kTaps]) DARTER_INLINE_LAMBDA {
      DARTER_UNROLL
      for (int row = 0; row < Down::kTaps; ++row) {
        const float* tap = taps[row * Across::kTaps + column];
        values[row] = tap ? load(tap + lane) : Vec{};
      }
    };
    const auto write = [&](int row, Vec(&values)[Across::kPoints]) DARTER_INLINE_LAMBDA {
      DARTER_UNROLL
      for (int column = 0; column < Across::kPoints; ++column) {
        if (float* point = points[row * Across::kPoints + column]) store(point + lane, values[column]);
      }
    };
    transform_sides<Down::kTaps, Down::kPoints, transform_taps, Across::kTaps, Across::kPoints,
                    transform_taps>(read, write);
  }
}

// A tile that is not inside the image, or that lacks some lanes, tests each load.
template <int kRows, int kColumns, bool kInside>
DARTER_INLINE void transform_tile(const WinogradTiles& tiles, Source x, int64_t top, int64_t left,
                                  int64_t channel, int64_t end_channel, float* points) {
  const int64_t height = tiles.vertical.input, width = tiles.horizontal.input;
  const int64_t down = tiles.vertical.stride * tiles.vertical.dilation;
  const int64_t across = tiles.horizontal.stride * tiles.horizontal.dilation;
  const int64_t line_step = down * width * x.pitch, pixel_step = across * x.pitch;
  const float* corner = x[top * width + left];
  for (; channel < end_channel; channel += kLanes) {
    const Lanes lanes(kInside && !Lanes::kAreFree ? kLanes : end_channel - channel);
    const auto read = [&](int column, Vec(&values)[kRows]) DARTER_INLINE_LAMBDA {
      const float* from = corner + column * pixel_step + channel;
      const bool column_inside = static_cast<uint64_t>(left + column * across) < width;
      DARTER_UNROLL
      for (int row = 0; row < kRows; ++row, from = opaque(from + line_step)) {
        const bool inside = kInside || (column_inside && static_cast<uint64_t>(top + row * down) < height);
        if (kInside) will_read(from + kColumns * pixel_step);
        values[row] = inside ? lanes.load(from) : Vec{};
      }
    };
    transform_sides<kRows, kRows, transform_pixels, kColumns, kColumns, transform_pixels>(
        read, tile_writer<kColumns>(points + channel, tiles.point_pitch));
  }
}

DARTER_INLINE bool lies_inside(const Axis& axis, int64_t first, int count) {
  return first >= 0 && first + (count - 1) * axis.stride * axis.dilation < axis.input;
}

template <int kRows, int kColumns>
[[gnu::noinline]] void transform_input(const WinogradTiles& tiles, Source x) {
  const Axis &vertical = tiles.vertical, &horizontal = tiles.horizontal;
  const int64_t whole_channels = Lanes::kAreFree ? tiles.channels : tiles.channels & -kLanes;
  Corner corner(tiles);
  for (int64_t tile = 0; tile < tiles.count; ++tile, corner.advance(tiles)) {
    const int64_t top = corner.line.at * vertical.stride - vertical.pad;
    const int64_t left = corner.pixel.at * horizontal.stride - horizontal.pad;
    const Source image = x.from(corner.image * vertical.input * horizontal.input);
    const int64_t untested =
        lies_inside(vertical, top, kRows) && lies_inside(horizontal, left, kColumns) ? whole_channels : 0;
    transform_tile<kRows, kColumns, true>(tiles, image, top, left, 0, untested, tiles.points[tile]);
    transform_tile<kRows, kColumns, false>(tiles, image, top, left, untested, tiles.channels,
                                           tiles.points[tile]);
  }
}

// How many of a tile's outputs exist.
DARTER_INLINE int64_t outputs_from(const Axis& axis, int64_t first, int64_t count) {
  while (first + (count - 1) * axis.dilation >= axis.output) --count;
  return count;
}

template <class Down, class Across>
[[gnu::noinline]] void transform_output(const WinogradTiles& tiles, const Epilogue& epilogue, Destination y) {
  const Finisher finisher(epilogue);
  const int64_t width = tiles.horizontal.output;
  const int64_t line_step = tiles.vertical.dilation * width, pixel_step = tiles.horizontal.dilation;
  Corner corner(tiles);
  // Pixels to the left in each line of the tile that wait for the epilogue's second pass.
  int64_t pending = 0;
  for (int64_t tile = 0; tile < tiles.count; ++tile, corner.advance(tiles)) {
    const int64_t lines = outputs_from(tiles.vertical, corner.line.at, Down::kOutputs);
    const int64_t pixels = outputs_from(tiles.horizontal, corner.pixel.at, Across::kOutputs);
    const int64_t first = (corner.image * tiles.vertical.output + corner.line.at) * width + corner.pixel.at;
    for (int64_t channel = 0; channel < tiles.channels; channel += kLanes) {
      const Lanes lanes(tiles.channels - channel);
      const Vec bias = load(epilogue.bias + channel);
      const auto write = [&](int line, Vec(&values)[Across::kOutputs]) DARTER_INLINE_LAMBDA {
        DARTER_UNROLL
        for (Vec& value : values) value += bias;
        if (line < lines)
          finisher.write(values, y, first + line * line_step, pixels, channel, lanes, pixel_step);
      };
      transform_sides<Down::kPoints, Down::kOutputs, transform_sums, Across::kPoints, Across::kOutputs,
                      transform_sums>(
          tile_reader<Down::kPoints, Across::kPoints>(tiles.points[tile] + channel, tiles.point_pitch),
          write);
    }
    pending += pixels;
    const bool next_adjoins = pixel_step == 1 && corner.pixel.at + pixels < width && tile + 1 < tiles.count;
    if (next_adjoins && pending * tiles.channels < 32 * kLanes) continue;
    for (int64_t line = 0; line < lines; ++line)
      finisher.in_memory(y, first + line * line_step + pixels - pending, pending, tiles.channels, pixel_step);
    pending = 0;
  }
}

}  // namespace

void winograd_weights(Tiling down, Tiling across, const float* const* taps, int64_t width,
                      float* const* points) {
  with_schemes(down, across, [&]<class Down, class Across>(Down, Across) {
    transform_weights<Down, Across>(taps, width, points);
  });
}

void winograd_input(const WinogradTiles& tiles, Source x) {
  with_schemes(tiles.vertical.tiling, tiles.horizontal.tiling, [&]<class Down, class Across>(Down, Across) {
    transform_input<Down::kPoints, Across::kPoints>(tiles, x);
  });
}

void winograd_output(const WinogradTiles& tiles, const Epilogue& epilogue, Destination y) {
  with_schemes(tiles.vertical.tiling, tiles.horizontal.tiling, [&]<class Down, class Across>(Down, Across) {
    transform_output<Down, Across>(tiles, epilogue, y);
  });
}

}  // namespace darter::cpu::DARTER_ISA
