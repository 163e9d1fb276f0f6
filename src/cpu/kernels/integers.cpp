// To u8 from floats or from another grid, and from u8 to what the integer products read.
#include "cpu/kernels/bytes.h"
#include "cpu/kernels/kernels.h"

namespace darter::cpu::DARTER_ISA {
namespace {

DARTER_INLINE Ints steps_of(Vec v) { return nearest(at_most(v, splat(UINT8_MAX))); }

// Writes a row, whose vectors `real` gives in steps, by their column and the count of lanes that are left.
template <class Real>
DARTER_INLINE void quantise_row(Real real, int zero_point, int64_t columns, uint8_t* to) {
  const Shorts zero = Shorts{} + static_cast<int16_t>(zero_point);
  Ints steps[4] = {};
  int64_t column = 0;
  for (; column + 4 * kLanes <= columns; column += 4 * kLanes) {
    DARTER_UNROLL
    for (int i = 0; i < 4; ++i) steps[i] = steps_of(real(column + i * kLanes, kLanes));
    store(reinterpret_cast<float*>(to + column), reinterpret_cast<Vec>(pack_steps(steps, zero)));
  }
  const int64_t left = columns - column;
  if (left == 0) return;
  DARTER_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (i * kLanes < left) steps[i] = steps_of(real(column + i * kLanes, left - i * kLanes));
  }
  store(reinterpret_cast<float*>(to + column), reinterpret_cast<Vec>(pack_steps(steps, zero)), left / 4);
}

// Rows that follow each other on both sides are one row.
void join_rows(int64_t x_pitch, int64_t y_pitch, int64_t& rows, int64_t& columns) {
  if (x_pitch != columns || y_pitch != columns) return;
  columns *= rows;
  rows = 1;
}

}  // namespace

void quantise(const MixedRows& x, const float* factors, int64_t rows, int64_t columns, const MixedRows& y) {
  if (!factors) join_rows(x.pitch, y.pitch, rows, columns);
  const ir::Grid from = x.grid;
  for (int64_t row = 0; row < rows; ++row) {
    const auto write = [&](auto real) DARTER_INLINE_LAMBDA {
      // The division is ONNX's own, which a reciprocal would not match at ties.
      quantise_row([=, step = y.grid.step](int64_t i, int64_t count) { return real(i, count) / step; },
                   y.grid.zero, columns, static_cast<uint8_t*>(y.at(row, 0)));
    };
    const auto* floats = static_cast<const float*>(x.at(row, 0));
    const auto* steps = static_cast<const uint8_t*>(x.at(row, 0));
    if (from.step != 0) {
      write([=](int64_t i, int64_t count) {
        return floats_of(load_steps(steps + i, count) - from.zero) * from.step;
      });
    } else if (factors) {
      write([=](int64_t i, int64_t count) { return load(floats + i, count) * load(factors + i, count); });
    } else {
      write([=](int64_t i, int64_t count) { return load(floats + i, count); });
    }
  }
}

void scale_to_steps(Source x, const float* factors, int64_t rows, int64_t columns, const MixedRows& y) {
  auto* to = static_cast<uint8_t*>(y.data);
  const int64_t pitch = y.pitch;
  const int zero = y.grid.zero;
  for (int64_t row = 0; row < rows; ++row, to += pitch) {
    quantise_row([=](int64_t i, int64_t count) { return load(x[row] + i, count) * load(factors + i); }, zero,
                 columns, to);
  }
}

void quantise_planes(Source x, const float* factors, int64_t planes, int64_t count, ir::Grid grid, float* y) {
  for (int64_t i = 0; i < count; i += kLanes) {
    Ints words{};
    for (int64_t plane = planes; plane-- > 0;) {
      const Vec v = load(x[plane] + i, count - i) * (factors ? factors[plane] : 1);
      words = words << 8 | nearest(nearest_step(v / grid.step, static_cast<float>(grid.zero)));
    }
    store(y + i, from_bits(words), count - i);
  }
}

void centre_bytes(Source x, int zero, int64_t rows, int64_t columns, Destination y) {
  join_rows(4 * x.pitch, 2 * y.pitch, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    const auto* from = reinterpret_cast<const uint8_t*>(x[row]);
    for (int64_t column = 0; column < columns; column += 2 * kLanes) {
      const Shorts centred = load_shorts(from + column, columns - column) - static_cast<int16_t>(zero);
      store(y[row] + column / 2, reinterpret_cast<Vec>(centred), parts_of(columns - column, 2));
    }
  }
}

void sign_bytes(Source x, int64_t rows, int64_t words, Destination y) {
  join_rows(x.pitch, y.pitch, rows, words);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < words; i += kLanes) {
      const auto steps = reinterpret_cast<Bytes>(load(x[row] + i, words - i));
      store(y[row] + i, reinterpret_cast<Vec>(steps ^ 0x80), words - i);
    }
  }
}

void widen_bytes(const uint8_t* x, int64_t count, float* y) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(y + i, floats_of(load_steps(x + i, kLanes)));
  for (; i < count; ++i) y[i] = x[i];
}

void narrow_to_bytes(const float* x, int64_t count, uint8_t* y) {
  const int64_t whole = count & -4;
  quantise_row([=](int64_t i, int64_t left) { return load(x + i, left); }, 0, whole, y);
  for (int64_t i = whole; i < count; ++i) y[i] = static_cast<uint8_t>(x[i]);
}

}  // namespace darter::cpu::DARTER_ISA
