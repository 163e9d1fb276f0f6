// Reductions, softmax and normalisation. Along a row, each lane gathers a part and the lanes are combined at
// the end. Down columns, each lane is a column of its own, and a vector takes several rows if they fit.
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/math.h"

namespace darter::cpu::DARTER_ISA {
namespace {

// Combines get(0) to get(count - 1). Blocks keep the rounding error of a long sum small, and the two chains
// within a block overlap.
template <class Get, class Combine>
DARTER_INLINE Vec fold_vectors(int64_t count, float neutral, Get get, Combine combine) {
  constexpr int64_t kBlock = 256;
  Vec total = splat(neutral);
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t end = least(start + kBlock, count);
    Vec even = splat(neutral);
    Vec odd = even;
    for (int64_t i = start; i < end; i += 2) {
      even = combine(even, get(i));
      if (i + 1 < end) odd = combine(odd, get(i + 1));
    }
    total = combine(total, combine(even, odd));
  }
  return total;
}

// Combines function(x[i]) over a row.
template <class Function, class Combine>
DARTER_INLINE float fold_row(const float* x, int64_t count, float neutral, Function function,
                             Combine combine) {
  const auto get = [&](int64_t i) {
    const int64_t left = count - i * kLanes;
    return fill_rest(function(load(x + i * kLanes, left)), left, neutral);
  };
  return across(fold_vectors(parts_of(count, kLanes), neutral, get, combine), combine);
}

constexpr auto kSame = [](Vec v) { return v; };
constexpr auto kAdd = [](Vec a, Vec b) { return a + b; };
// For a softmax, where a NaN may get lost on the way to the peak, since it is not on the way to the sum.
constexpr auto kHigher = [](Vec a, Vec b) { return at_least(a, b); };

// The last step of a softmax, on its powers, or of its logarithm, on their exponents.
struct Normaliser {
  Vec multiplier, subtrahend;

  DARTER_INLINE static Normaliser of(Vec sum, bool log) {
    return log ? Normaliser{splat(1), logarithm(sum)} : Normaliser{1 / sum, Vec{}};
  }
  DARTER_INLINE Vec operator()(Vec v) const { return v * multiplier - subtrahend; }
};

template <class Run>
void with_fold(Fold fold, Run run) {
  switch (fold) {
    case Fold::product: return run(1.F, [](Vec a, Vec b) { return a * b; });
    case Fold::min: return run(kInfinity, [](Vec a, Vec b) { return smaller(a, b); });
    case Fold::max: return run(-kInfinity, [](Vec a, Vec b) { return larger(a, b); });
    default: return run(0.F, kAdd);
  }
}

// Up to a vector of columns, as a sequence of vectors. Short rows that follow each other in memory share one.
class Strip {
 public:
  DARTER_INLINE Strip(int64_t rows, int64_t columns, bool is_dense)
      : columns_(least(columns, kLanes)), rows_(rows), rows_at_once_(is_dense ? kLanes / columns_ : 1) {}

  DARTER_INLINE int64_t vectors() const { return rows_at_once_ > 1 ? parts_of(rows_, rows_at_once_) : rows_; }
  // The lanes beyond the vector's rows are `rest`.
  DARTER_INLINE Vec read(Source x, int64_t vector, float rest) const {
    return fill(load(x[vector * rows_at_once_], lanes(vector)), vector, rest);
  }
  DARTER_INLINE Vec fill(Vec v, int64_t vector, float rest) const {
    return fill_rest(v, lanes(vector), rest);
  }
  DARTER_INLINE void write(Destination y, int64_t vector, Vec v) const {
    store(y[vector * rows_at_once_], v, lanes(vector));
  }

  // Gives each lane the combination of all the lanes of its column.
  template <class Combine>
  DARTER_INLINE Vec join_rows(Vec v, Combine combine) const {
    if (rows_at_once_ == 1) return v;
    const auto columns = static_cast<int32_t>(columns_);
    Ints lanes = __builtin_convertvector(
        (__builtin_convertvector(lane_numbers(), Vec) + 0.5F) / static_cast<float>(columns), Ints);
    lanes = lane_numbers() - lanes * columns;
    Vec result = permute(v, lanes);
    for (int64_t row = 1; row < rows_at_once_; ++row) result = combine(result, permute(v, lanes += columns));
    return result;
  }

 private:
  DARTER_INLINE int64_t lanes(int64_t vector) const {
    return least(rows_at_once_, rows_ - vector * rows_at_once_) * columns_;
  }

  int64_t columns_, rows_, rows_at_once_;
};

// Calls run<rows>(first row). One row's chain of steps would leave most units waiting.
template <class Run>
DARTER_INLINE void in_groups(int64_t rows, Run run) {
  constexpr int kGroup = 4;
  int64_t row = 0;
  for (; row + kGroup <= rows; row += kGroup) run.template operator()<kGroup>(row);
  for (; row < rows; ++row) run.template operator()<1>(row);
}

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

// Each row's mean of function(row, vector). Blocks keep the rounding error of a long sum small.
template <int kRows, class Function>
DARTER_INLINE void row_means(Source x, int64_t columns, Function function, float (&means)[kRows]) {
  constexpr int64_t kBlock = 128 * kLanes;
  const int64_t whole = columns & -kLanes;
  Vec totals[kRows] = {};
  for (int64_t start = 0; start < whole; start += kBlock) {
    Vec sums[kRows] = {};
    for (int64_t i = start; i < least(start + kBlock, whole); i += kLanes) {
      DARTER_UNROLL
      for (int row = 0; row < kRows; ++row) sums[row] += function(row, load(x[row] + i));
    }
    DARTER_UNROLL
    for (int row = 0; row < kRows; ++row) totals[row] += sums[row];
  }
  DARTER_UNROLL
  for (int row = 0; row < kRows; ++row) {
    if (whole < columns)
      totals[row] +=
          fill_rest(function(row, load_first(x[row] + whole, columns - whole)), columns - whole, 0);
    means[row] = sum_across(totals[row]) / static_cast<float>(columns);
  }
}

}  // namespace

void fold_rows(Fold fold, Source x, int64_t rows, int64_t columns, float* y) {
  const auto divisor = static_cast<float>(fold == Fold::mean ? columns : 1);
  with_fold(fold, [&](float neutral, auto combine) {
    for (int64_t row = 0; row < rows; ++row)
      y[row] = fold_row(x[row], columns, neutral, kSame, combine) / divisor;
  });
}

void fold_columns(Fold fold, Source x, int64_t rows, int64_t columns, float* y) {
  if (x.pitch == columns && 2 * columns <= kLanes) {
    const Strip strip(rows, columns, true);
    return with_fold(fold, [&](float neutral, auto combine) {
      const Vec parts = fold_vectors(
          strip.vectors(), neutral, [&](int64_t i) { return strip.read(x, i, neutral); }, combine);
      store(y, strip.join_rows(parts, combine) / static_cast<float>(fold == Fold::mean ? rows : 1), columns);
    });
  }
  // A band of rows at a time. The processor cannot foresee reads that go down its columns, so hints fetch
  // the next band.
  const int64_t band = columns > kLanes ? most(32, rows / 256) : most(rows, 1);
  with_fold(fold, [&](float neutral, auto combine) {
    for (int64_t row = 0; row < most(rows, 1); row += band) {
      const auto divisor = static_cast<float>(fold == Fold::mean && row + band >= rows ? rows : 1);
      for (int64_t column = 0; column < columns; column += kLanes) {
        const int64_t count = columns - column;
        const auto get = [&](int64_t i) {
          will_read_later(x[row + band + i] + column);
          return load(x[row + i] + column, count);
        };
        Vec result = fold_vectors(least(band, rows - row), neutral, get, combine);
        if (row > 0) result = combine(result, load(y + column, count));
        store(y + column, result / divisor, count);
      }
    }
  });
}

void locate_in_rows(Source x, int64_t rows, int64_t columns, const float* values, int64_t* y) {
  for (int64_t row = 0; row < rows; ++row) {
    Ints found = Ints{} + INT32_MAX;
    // The zeros past the row's end may match, but lie after a real match.
    for (int64_t column = (columns - 1) / kLanes * kLanes; column >= 0; column -= kLanes) {
      const Vec v = load(x[row] + column, columns - column);
      found = (v == values[row]) | is_nan(v) ? lane_numbers() + static_cast<int32_t>(column) : found;
    }
    const auto earlier = [](Vec a, Vec b) { return bits_of(a) < bits_of(b) ? a : b; };
    y[row] = __builtin_bit_cast(int32_t, across(from_bits(found), earlier));
  }
}

void locate_in_columns(Source x, int64_t rows, int64_t columns, const float* values, int64_t* y) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t count = least(columns - column, kLanes);
    const Vec wanted = load(values + column, count);
    Ints found{};
    for (auto row = static_cast<int32_t>(rows); row-- > 0;) {
      const Vec v = load(x[row] + column, count);
      found = (v == wanted) | is_nan(v) ? Ints{} + row : found;
    }
    for (int lane = 0; lane < count; ++lane) y[column + lane] = found[lane];
  }
}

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

void column_moments(Source x, int64_t rows, int64_t columns, float* means, float* squares) {
  fold_columns(Fold::mean, x, rows, columns, means);
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t count = columns - column;
    const Vec mean = load(means + column, count);
    const auto square = [&](int64_t row) {
      const Vec distance = load(x[row] + column, count) - mean;
      return distance * distance;
    };
    store(squares + column, fold_vectors(rows, 0, square, kAdd), count);
  }
}

void affine(Source x, const float* factors, const float* offsets, const ir::Activation& activation,
            int64_t rows, int64_t columns, Destination y) {
  constexpr int64_t kRowsInCache = 16;
  for (int64_t first = 0; first < rows; first += kRowsInCache) {
    const int64_t band = least(kRowsInCache, rows - first);
    for (int64_t row = first; row < first + band; ++row) {
      for (int64_t i = 0; i < columns; i += kLanes) {
        const int64_t left = columns - i;
        store(y[row] + i, load(x[row] + i, left) * load(factors + i, left) + load(offsets + i, left), left);
      }
    }
    if (activation.fn != ir::Fn::identity)
      activate(activation, {y[first], y.pitch}, {}, band, columns, y.from(first));
  }
}

void norm_rows(Source x, const float* scale, const float* bias, int64_t rows, int64_t columns, float epsilon,
               bool centred, Destination y) {
  in_groups(rows, [&]<int kRows>(int64_t first) {
    const Source from = x.from(first);
    const Destination to = y.from(first);
    float means[kRows] = {}, factors[kRows];
    if (centred)
      row_means(
          from, columns, [](int /*row*/, Vec v) { return v; }, means);
    row_means(
        from, columns, [&](int row, Vec v) { return (v - means[row]) * (v - means[row]); }, factors);
    DARTER_UNROLL
    for (float& factor : factors) factor = 1 / __builtin_sqrtf(factor + epsilon);
    for (int64_t i = 0; i < columns; i += kLanes) {
      const Lanes lanes(columns - i);
      const Vec gain = lanes.load(scale + i), offset = lanes.load(bias + i);
      Vec results[kRows];
      DARTER_UNROLL
      for (int row = 0; row < kRows; ++row) {
        will_read(from[row + kRows] + i);
        results[row] = (lanes.load(from[row] + i) - means[row]) * factors[row] * gain + offset;
      }
      DARTER_UNROLL
      for (int row = 0; row < kRows; ++row) lanes.store(to[row] + i, results[row]);
    }
  });
}

}  // namespace darter::cpu::DARTER_ISA
