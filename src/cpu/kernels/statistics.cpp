// Reductions and normalisation.
#include "cpu/kernels/folding.h"
#include "cpu/kernels/kernels.h"

namespace darter::cpu::DARTER_ISA {
namespace {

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
template <class Run>
void with_fold(Fold fold, Run run) {
  switch (fold) {
    case Fold::product: return run(1.F, [](Vec a, Vec b) { return a * b; });
    case Fold::min: return run(kInfinity, [](Vec a, Vec b) { return smaller(a, b); });
    case Fold::max: return run(-kInfinity, [](Vec a, Vec b) { return larger(a, b); });
    default: return run(0.F, kAdd);
  }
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
