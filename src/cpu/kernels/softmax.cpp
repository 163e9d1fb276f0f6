// Softmax, by itself and inside attention.
#include "cpu/kernels/folding.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/math.h"

namespace darter::cpu::DARTER_ISA {
namespace {

// A NaN may get lost on the way to the peak, but not on the way to the sum.
constexpr auto kHigher = [](Vec a, Vec b) { return at_least(a, b); };

// The last step of a softmax, on its powers, or of its logarithm, on their exponents.
struct Normaliser {
  Vec multiplier, subtrahend;

  DARTER_INLINE static Normaliser of(Vec sum, bool log) {
    return log ? Normaliser{splat(1), logarithm(sum)} : Normaliser{1 / sum, Vec{}};
  }
  DARTER_INLINE Vec operator()(Vec v) const { return v * multiplier - subtrahend; }
};

// Replaces whole vectors of scores by 2^(slope (score - peak)), and gives each row's 1 / sum.
template <int kRows>
DARTER_INLINE void raise_scores(Destination scores, int64_t columns, const float* peaks, float slope,
                                float* reciprocals) {
  // Weights this far below the peak change no sum. Masks make many, and as denormals they would be slow.
  constexpr float kNegligible = -86;
  Vec sums[kRows] = {};
  for (int64_t i = 0; i < columns; i += kLanes) {
    Vec weights[kRows];
    DARTER_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vec exponent = (load(scores[row] + i) - peaks[row]) * slope;
      const Vec power = bounded_power_of_two(at_least(exponent, splat(kNegligible)));
      weights[row] = exponent < kNegligible ? Vec{} : power;
    }
    DARTER_UNROLL
    for (int row = 0; row < kRows; ++row) {
      store(scores[row] + i, weights[row]);
      sums[row] += weights[row];
    }
  }
  DARTER_UNROLL
  for (int row = 0; row < kRows; ++row) reciprocals[row] = 1 / sum_across(sums[row]);
}

}  // namespace

void attention_weights(Destination scores, float factor, Source bias, int64_t rows, int64_t columns,
                       float* reciprocals) {
  // Each stage takes several rows, so that one row's wait for its lanes to combine overlaps the next row.
  constexpr int64_t kRowsAtOnce = 8;
  const int64_t padded = parts_of(columns, kLanes) * kLanes;
  // A positive factor keeps the peak where it is, so it can wait for the powers.
  const bool scales_first = bias.data || !(factor > 0);
  const float slope = (scales_first ? 1 : factor) * kLog2OfE;
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t count = least(kRowsAtOnce, rows - first);
    float peaks[kRowsAtOnce];
    for (int64_t row = 0; row < count; ++row) {
      float* y = scores[first + row];
      const auto score = [&](int64_t i) DARTER_INLINE_LAMBDA {
        Vec value = load(y + i);
        if (!scales_first) return value;
        value = bias.data ? factor * value + load(bias[first + row] + i, columns - i) : factor * value;
        store(y + i, value);
        return value;
      };
      const int64_t last = padded - kLanes;
      Vec even = fill_rest(score(last), columns - last, -kInfinity), odd = even;
      store(y + last, even);
      int64_t i = 0;
      for (; i + kLanes < last; i += 2 * kLanes) {
        even = kHigher(even, score(i));
        odd = kHigher(odd, score(i + kLanes));
      }
      if (i < last) even = kHigher(even, score(i));
      peaks[row] = across(kHigher(even, odd), kHigher);
    }
    in_groups(count, [&]<int kRows>(int64_t row) {
      raise_scores<kRows>(scores.from(first + row), padded, peaks + row, slope, reciprocals + first + row);
    });
  }
}

void softmax_rows(Source x, int64_t rows, int64_t columns, bool log, Destination y) {
  in_groups(rows, [&]<int kRows>(int64_t first) {
    const auto each = [&](auto visit) DARTER_INLINE_LAMBDA {
      const auto column = [&](int64_t i, int64_t count) DARTER_INLINE_LAMBDA {
        DARTER_UNROLL
        for (int row = 0; row < kRows; ++row) visit(row, x[first + row] + i, y[first + row] + i, count);
      };
      int64_t i = 0;
      for (; i + kLanes <= columns; i += kLanes) column(i, kLanes);
      if (i < columns) column(i, columns - i);
    };
    Vec peaks[kRows], sums[kRows] = {};
    DARTER_UNROLL
    for (Vec& peak : peaks) peak = splat(-kInfinity);
    each([&](int row, const float* from, float* /*to*/, int64_t count) DARTER_INLINE_LAMBDA {
      peaks[row] = kHigher(peaks[row], fill_rest(load(from, count), count, -kInfinity));
    });
    DARTER_UNROLL
    for (Vec& peak : peaks) peak = splat(across(peak, kHigher));
    each([&](int row, const float* from, float* to, int64_t count) DARTER_INLINE_LAMBDA {
      const Vec shifted = load(from, count) - peaks[row], power = power_of_two(shifted * kLog2OfE);
      store(to, log ? shifted : power, count);
      sums[row] += fill_rest(power, count, 0);
    });
    Normaliser normalisers[kRows];
    DARTER_UNROLL
    for (int row = 0; row < kRows; ++row)
      normalisers[row] = Normaliser::of(splat(sum_across(sums[row])), log);
    each([&](int row, const float* /*from*/, float* to, int64_t count)
             DARTER_INLINE_LAMBDA { store(to, normalisers[row](load(to, count)), count); });
  });
}

void softmax_columns(Source x, int64_t rows, int64_t columns, bool log, Destination y) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const Strip strip(rows, columns - column, x.pitch == columns && y.pitch == columns && columns < kLanes);
    const Destination to = y.from(0, column);
    const auto get = [&, from = x.from(0, column)](int64_t i) { return strip.read(from, i, -kInfinity); };
    const Vec peak = strip.join_rows(fold_vectors(strip.vectors(), -kInfinity, get, kHigher), kHigher);
    Vec sum{};
    for (int64_t i = 0; i < strip.vectors(); ++i) {
      const Vec shifted = get(i) - peak, power = power_of_two(shifted * kLog2OfE);
      strip.write(to, i, log ? shifted : power);
      sum += strip.fill(power, i, 0);
    }
    const Normaliser normalise = Normaliser::of(strip.join_rows(sum, kAdd), log);
    for (int64_t i = 0; i < strip.vectors(); ++i)
      strip.write(to, i, normalise(strip.read({to.data, to.pitch}, i, 0)));
  }
}

}  // namespace darter::cpu::DARTER_ISA
