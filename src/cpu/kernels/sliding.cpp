// Depthwise and narrowly grouped convolutions, and pooling. Images are [line][pixel][channel], and a vector
// holds adjacent channels. Taps outside the image are skipped, so nothing is padded or copied.
#include "cpu/kernels/bytes.h"
#include "cpu/kernels/kernels.h"

namespace darter::cpu::DARTER_ISA {
namespace {

// The taps first..end-1 of a window lie inside the image, and tap `first` is at `position`.
struct Taps {
  int64_t first, end, position;
};

DARTER_INLINE Taps taps_inside(const Axis& axis, int64_t output) {
  const int64_t origin = output * axis.stride - axis.pad;
  int64_t first = most(-origin, 0);
  int64_t end = axis.input - origin;
  if (axis.dilation > 1) {
    first = parts_of(first, axis.dilation);
    end = parts_of(end, axis.dilation);
  }
  return {first, most(least(end, axis.size), first), origin + first * axis.dilation};
}

// Adjacent output pixels whose sums stay in registers, and share the input pixels that they load.
constexpr int kRun = 7;

// How many channels a group has.
enum class Group : uint8_t { one, some_lanes, all_lanes };

// Gives each lane the j-th channel of its group.
template <Group kGroup>
DARTER_INLINE Vec load_channel(const float* address, Lanes lanes, int group_size, int j) {
  if constexpr (kGroup == Group::one) return lanes.load(address);
  if constexpr (kGroup == Group::all_lanes) return splat(address[j]);
  return permute_in_halves(lanes.load(address), (lane_numbers() & -group_size) + j);
}

// Adds one line of taps to one vector of channels of a run, whose first tap is at `x` and at pixel `origin`.
// With kWidth zero, the window is any and nothing is shared. In a regular run only the outer half of the
// first and the last window can lie outside the image.
template <int kWidth, int kStride, bool kRegular, class Read>
DARTER_INLINE void convolve_line(const Axis& axis, Source x, int64_t origin, const float* weights, Read read,
                                 Vec (&sums)[kRun]) {
  const auto is_inside = [&](int64_t position) DARTER_INLINE_LAMBDA {
    return static_cast<uint64_t>(origin + position) < axis.input;
  };
  if constexpr (kWidth == 0) {
    for (int64_t s = 0; s < axis.size; ++s) {
      const Vec weight = load(weights + s * kLanes);
      const float* address = x[s * axis.dilation];
      DARTER_UNROLL
      for (int i = 0; i < kRun; ++i, address = opaque(address + axis.stride * x.pitch)) {
        if (kRegular || is_inside(s * axis.dilation + i * axis.stride)) sums[i] += read(address) * weight;
      }
    }
  } else {
    constexpr int kReach = (kRun - 1) * kStride + kWidth;
    Vec taps[kWidth];
    DARTER_UNROLL
    for (int s = 0; s < kWidth; ++s) taps[s] = load(weights + s * kLanes);
    DARTER_UNROLL
    for (int position = 0; position < kReach; ++position) {
      // An instruction can add up to twice the pitch by itself.
      if (position % 3 == 0) x.data = opaque(position == 0 ? x.data : x[3]);
      const bool is_inner = position >= kWidth / 2 && position < kReach - kWidth / 2;
      if (!(kRegular && is_inner) && __builtin_expect(!is_inside(position), 0)) continue;
      const Vec value = read(x[position % 3]);
      DARTER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const int s = position - i * kStride;
        if (s >= 0 && s < kWidth) sums[i] = multiply_add(value, taps[s], sums[i]);
      }
    }
  }
}

// Stands for the width of a window that is taken four taps at a time, and so may have any.
constexpr int kInPieces = -1;

template <int kStride, class Read>
DARTER_INLINE void convolve_pieces(const Axis& axis, Source x, int64_t origin, const float* weights,
                                   Read read, Vec (&sums)[kRun]) {
  constexpr int kPiece = 4;
  // The other taps meet the image for no pixel of the run.
  int64_t s = most(-origin - (kRun - 1) * kStride, 0);
  const int64_t end = least(axis.size, axis.input - origin);
  for (; s + kPiece <= end; s += kPiece)
    convolve_line<kPiece, kStride, false>(axis, {x[s], x.pitch}, origin + s, weights + s * kLanes, read,
                                          sums);
  for (; s < end; ++s)
    convolve_line<1, kStride, false>(axis, {x[s], x.pitch}, origin + s, weights + s * kLanes, read, sums);
}

// Some channels of a run. A regular one has all its pixels and, unless masks are free, whole vectors.
template <int kWidth, int kStride, Group kGroup, bool kRegular>
[[gnu::noinline]] void convolve_run(const Depthwise& op, const Finisher& finisher, const Taps& lines,
                                    int64_t row, int64_t pixel, int64_t channel, int64_t end_channel) {
  const Sliding& sliding = op.sliding;
  const Axis& axis = sliding.horizontal;
  const int group_size = kGroup == Group::one ? 1 : op.group_size;
  const int64_t line_weights = (kWidth > 0 ? kWidth : axis.size) * kLanes;
  const int64_t vector_weights = sliding.vertical.size * group_size * line_weights;
  const int64_t inside_weights = (lines.end - lines.first) * group_size * line_weights;
  const float* weights =
      op.weights + channel / kLanes * vector_weights + lines.first * group_size * line_weights;
  const int64_t origin = pixel * axis.stride - axis.pad;
  const int64_t line_pitch = axis.input * sliding.x.pitch;
  const int64_t ring = op.ring_lines * line_pitch;
  const int64_t line_step = sliding.vertical.dilation * line_pitch;
  const int64_t first_line = lines.position * line_pitch;
  const Source x = {sliding.x[origin], sliding.x.pitch};
  // The lines that the window moves on to. Those of a ring were just written, and need no hints.
  const int64_t next_line = lines.position + (lines.end - lines.first - 1) * sliding.vertical.dilation + 1;
  const int64_t coming_lines = op.prefetch ? sliding.vertical.stride : 0;
  for (; channel < end_channel; channel += kLanes, weights += vector_weights - inside_weights) {
    const Lanes lanes(kRegular && !Lanes::kAreFree ? kLanes : end_channel - channel);
    Vec sums[kRun];
    DARTER_UNROLL
    for (Vec& sum : sums) sum = load(op.epilogue.bias + channel);
    for (int64_t line = next_line; line < next_line + coming_lines; ++line) {
      const float* pixels = sliding.x[line * axis.input + pixel * axis.stride] + channel;
      DARTER_UNROLL
      for (int i = 0; i < kRun * kStride; ++i, pixels = opaque(pixels + x.pitch)) will_read_later(pixels);
    }
    const float* const end = weights + inside_weights;
    for (int64_t line = first_line; weights != end; line += line_step) {
      if (line >= ring) line -= ring;
      for (int j = 0; j < group_size; ++j, weights = opaque(weights + line_weights)) {
        const auto read = [&](const float* address) DARTER_INLINE_LAMBDA {
          return load_channel<kGroup>(address, lanes, group_size, j);
        };
        const Source taps{x.data + channel + line, x.pitch};
        if constexpr (kWidth == kInPieces) {
          convolve_pieces<kStride>(axis, taps, origin, weights, read, sums);
        } else {
          convolve_line<kWidth, kStride, kRegular>(axis, taps, origin, weights, read, sums);
        }
      }
    }
    finisher.write(sums, sliding.y, row, kRegular ? kRun : axis.output - pixel, channel, lanes);
  }
}

template <int kWidth, int kStride, Group kGroup>
void convolve(const Depthwise& op) {
  const Sliding& sliding = op.sliding;
  const Axis& axis = sliding.horizontal;
  const Finisher finisher(op.epilogue);
  const int64_t reach = (kRun - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
  const int64_t whole_channels = Lanes::kAreFree ? sliding.channels : sliding.channels & -kLanes;
  // A second pass of the epilogue comes while its rows are still in the first-level cache.
  const int64_t pixels_at_once = 64 * kLanes / sliding.channels;
  int64_t finished = 0;
  for (int64_t line = 0; line < sliding.lines; ++line) {
    Taps lines = taps_inside(sliding.vertical, sliding.first_line + line);
    if (lines.first < lines.end && lines.position >= op.ring_lines) lines.position %= op.ring_lines;
    for (int64_t pixel = 0; pixel < axis.output;) {
      const int64_t row = line * axis.output + pixel;
      const int64_t origin = pixel * axis.stride - axis.pad;
      const bool is_inside = origin >= -(kWidth / 2) && origin + reach <= axis.input + kWidth / 2;
      const bool is_regular = (is_inside || kWidth == kInPieces) && pixel + kRun <= axis.output;
      const int64_t regular = is_regular ? whole_channels : 0;
      if (regular > 0)
        convolve_run<kWidth, kStride, kGroup, true>(op, finisher, lines, row, pixel, 0, regular);
      if (regular < sliding.channels)
        convolve_run<kWidth, kStride, kGroup, false>(op, finisher, lines, row, pixel, regular,
                                                     sliding.channels);

      // The last run of a line overlaps the one before it rather than be short.
      pixel = pixel + kRun >= axis.output ? axis.output : least(pixel + kRun, axis.output - kRun);
      const int64_t written = line * axis.output + pixel;
      if (written - finished >= pixels_at_once || written == sliding.lines * axis.output) {
        finisher.in_memory(sliding.y, finished, written - finished, sliding.channels);
        finished = written;
      }
    }
  }
}

enum class Pooling : uint8_t { sum, max, max_of_bytes };

template <Pooling kPooling>
DARTER_INLINE Vec pooled(Vec a, Vec b) {
  if constexpr (kPooling == Pooling::max_of_bytes)
    return reinterpret_cast<Vec>(larger(reinterpret_cast<Bytes>(a), reinterpret_cast<Bytes>(b)));
  return kPooling == Pooling::max ? larger(a, b) : a + b;
}

// kVectors vectors of channels of one output pixel, of which only the last may lack some lanes.
template <Pooling kPooling, int kVectors>
DARTER_INLINE void pool_pixel(const Sliding& sliding, const Taps& lines, const Taps& pixels, int64_t channel,
                              float divisor, float* y) {
  const Lanes last(sliding.channels - channel - (kVectors - 1) * kLanes);
  Vec results[kVectors];
  DARTER_UNROLL
  for (Vec& result : results) result = splat(kPooling == Pooling::max ? -kInfinity : 0);
  for (int64_t r = 0; r < lines.end - lines.first; ++r) {
    const int64_t line = lines.position + r * sliding.vertical.dilation;
    const float* x = sliding.x[line * sliding.horizontal.input + pixels.position] + channel;
    for (int64_t s = pixels.first; s < pixels.end; ++s, x += sliding.horizontal.dilation * sliding.x.pitch) {
      DARTER_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const Vec value = j + 1 < kVectors ? load(x + j * kLanes) : last.load(x + j * kLanes);
        results[j] = pooled<kPooling>(results[j], value);
      }
    }
  }
  DARTER_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    store(y + channel + j * kLanes, kPooling == Pooling::sum ? results[j] / divisor : results[j],
          sliding.channels - channel - j * kLanes);
  }
}

template <Pooling kPooling>
void pool_lines(const Sliding& sliding, bool mean) {
  for (int64_t line = 0; line < sliding.lines; ++line) {
    const Taps lines = taps_inside(sliding.vertical, sliding.first_line + line);
    for (int64_t pixel = 0; pixel < sliding.horizontal.output; ++pixel) {
      const Taps pixels = taps_inside(sliding.horizontal, pixel);
      const int64_t taps = (lines.end - lines.first) * (pixels.end - pixels.first);
      const auto divisor = static_cast<float>(mean ? most(taps, 1) : 1);
      float* y = sliding.y[line * sliding.horizontal.output + pixel];
      int64_t channel = 0;
      for (; sliding.channels - channel > 3 * kLanes; channel += 4 * kLanes) {
        pool_pixel<kPooling, 4>(sliding, lines, pixels, channel, divisor, y);
      }
      for (; channel < sliding.channels; channel += kLanes)
        pool_pixel<kPooling, 1>(sliding, lines, pixels, channel, divisor, y);
    }
  }
}

}  // namespace

void depthwise(const Depthwise& op) {
  const Axis& axis = op.sliding.horizontal;
  const auto is = [&](int64_t width, int stride) {
    return axis.size == width && axis.stride == stride && axis.dilation == 1;
  };
  if constexpr (kLanes <= kWidestSlidingGroup) {
    if (op.group_size == kLanes) {
      if (is(3, 1)) return convolve<3, 1, Group::all_lanes>(op);
      if (is(3, 2)) return convolve<3, 2, Group::all_lanes>(op);
      return convolve<0, 0, Group::all_lanes>(op);
    }
  }
  if (op.group_size > 1) {
    if (is(3, 1)) return convolve<3, 1, Group::some_lanes>(op);
    if (is(3, 2)) return convolve<3, 2, Group::some_lanes>(op);
    return convolve<0, 0, Group::some_lanes>(op);
  }
  if (is(3, 1)) return convolve<3, 1, Group::one>(op);
  if (is(3, 2)) return convolve<3, 2, Group::one>(op);
  if (is(5, 1)) return convolve<5, 1, Group::one>(op);
  if (is(5, 2)) return convolve<5, 2, Group::one>(op);
  if (is(7, 1)) return convolve<7, 1, Group::one>(op);
  if (axis.size > 3 && is(axis.size, 1)) return convolve<kInPieces, 1, Group::one>(op);
  if (axis.size > 3 && is(axis.size, 2)) return convolve<kInPieces, 2, Group::one>(op);
  convolve<0, 0, Group::one>(op);
}

void pool(const Sliding& sliding, Fold fold) {
  if (fold == Fold::max) return pool_lines<Pooling::max>(sliding, false);
  pool_lines<Pooling::sum>(sliding, fold == Fold::mean);
}

void pool_bytes(const Sliding& sliding) { pool_lines<Pooling::max_of_bytes>(sliding, false); }

}  // namespace darter::cpu::DARTER_ISA
