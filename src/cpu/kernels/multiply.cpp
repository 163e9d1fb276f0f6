// The matrix product behind every dense convolution.
//
// A tile of up to 6 rows by kPanelVectors vectors of c stays in registers. Each step of depth loads one row
// of the packed panel b and broadcasts one word from each row of a, which is read where it lies. The panel
// streams from the second-level cache, and meanwhile the tiles share the job of fetching the next one into
// it.
#include "cpu/kernels/integer_finisher.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/words.h"

namespace darter::cpu::DARTER_ISA {
namespace {

constexpr int64_t kCacheLine = 64, kLineWords = kCacheLine / 4;
// The steps of depth that share one round of hints and loop counting, which would crowd out the few products
// of a single step on short vectors.
constexpr int kSteps = kShortVectors ? 8 : 1;
// With this many cache lines of b, two tiles fetch a whole panel between them.
constexpr int kHintsPerRound = kSteps * kPanelVectors * sizeof(Vec) / kCacheLine / 2;

// The bytes by which the hints of each round move on, so that the tiles fetch one panel between them.
DARTER_INLINE int64_t hint_step(int64_t vectors, int64_t tiles) {
  return least(parts_of(kSteps * vectors * sizeof(Vec), tiles), kHintsPerRound * kCacheLine);
}

// The part of the depth that one pass over the rows covers.
struct Pass {
  const int64_t* offsets;
  int64_t segments, skipped, depth;
  const float* b;
  bool first, last;
};

struct Awaited {
  Source rows;  // In words.
  bool bytes;
};

Awaited awaited(const MixedRows& rows) {
  const bool bytes = rows.grid.step != 0;
  return {{static_cast<const float*>(rows.data), bytes ? rows.pitch / 4 : rows.pitch}, bytes};
}

// How far a pass has come.
struct Cursor {
  const float* line;  // Of a.
  int64_t in_line, row;
  const char* ahead;   // Where to go on prefetching.
  int64_t ahead_step;  // In bytes for each round.
  int64_t a_step;      // In words for each hint about the next tile's rows of a.
  Destination sums;    // Where integer sums go.
  Awaited residual, y;
};

// The sums of a tile. Only the last vector of a row may lack some lanes in memory.
template <int kRows, int kVectors>
struct Tile {
  Vec sums[kRows][kVectors];

  template <class Visit>
  DARTER_INLINE void each(Visit visit) {
    DARTER_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DARTER_UNROLL
      for (int j = 0; j < kVectors; ++j) visit(sums[i][j], i, j);
    }
  }

  DARTER_INLINE void add(const float* from, int64_t pitch, Lanes last) {
    each([&](Vec& sum, int i, int j) DARTER_INLINE_LAMBDA {
      if (j == 0) from = opaque(i == 0 ? from : from + pitch);
      sum += j + 1 < kVectors ? load(from + j * kLanes) : last.load(from + j * kLanes);
    });
  }

  DARTER_INLINE void write(float* to, int64_t pitch, Lanes last) {
    each([&](Vec& sum, int i, int j) DARTER_INLINE_LAMBDA {
      if (j == 0) to = opaque(i == 0 ? to : to + pitch);
      j + 1 < kVectors ? store(to + j * kLanes, sum) : last.store(to + j * kLanes, sum);
    });
  }
};

template <int kRows, int kVectors, void (*kHint)(const void*)>
DARTER_INLINE void announce(Source tile) {
  DARTER_UNROLL
  for (int i = 0; i < kRows; ++i, tile.data = opaque(tile[1])) {
    DARTER_UNROLL
    for (int j = 0; j < kVectors * kLanes; j += kLineWords) kHint(tile.data + j);
  }
}

// The same for an operand of an integer epilogue, which comes a few tiles later.
template <int kRows, int kVectors, void (*kHint)(const void*)>
DARTER_INLINE void announce(Awaited& operand) {
  if (operand.rows.data == nullptr) return;
  operand.bytes ? announce<kRows, 1, kHint>(operand.rows) : announce<kRows, kVectors, kHint>(operand.rows);
  operand.rows.data = operand.rows[kRows];
}

// The rows of a tile of a, where all rows are one segment at one pitch. An instruction can add up to twice
// the pitch by itself, so two registers reach them all.
template <int kRows>
class EvenRows {
 public:
  static constexpr bool kHasSegments = false;

  DARTER_INLINE EvenRows(const Product& product, Cursor& cursor)
      : pitch_(product.a.pitch), upper_(cursor.line), lower_(upper_ + 3 * pitch_) {
    cursor.line += kRows * pitch_;
  }
  DARTER_INLINE const float* operator[](int i) const { return (i < 3 ? upper_ : lower_) + i % 3 * pitch_; }
  DARTER_INLINE void move(int64_t words) {
    upper_ = opaque(upper_ + words);
    if (kRows > 3) lower_ = opaque(lower_ + words);
  }

 private:
  int64_t pitch_;
  const float *upper_, *lower_;
};

// The same where they are patches, which may lie on several lines.
template <int kRows>
class Patches {
 public:
  static constexpr bool kHasSegments = true;

  DARTER_INLINE Patches(const Product& product, Cursor& cursor) {
    if (__builtin_expect(cursor.in_line + kRows <= product.line_rows, 1)) {
      const float* next = cursor.line + cursor.in_line * product.a.pitch;
      DARTER_UNROLL
      for (const float*& row : rows_) {
        row = next;
        next += product.a.pitch;
      }
      cursor.in_line += kRows;
      return;
    }
    DARTER_UNROLL
    for (const float*& row : rows_) {
      if (cursor.in_line == product.line_rows) {
        cursor.line += product.line_pitch;
        cursor.in_line = 0;
      }
      row = cursor.line + cursor.in_line++ * product.a.pitch;
    }
  }
  DARTER_INLINE const float* operator[](int i) const { return rows_[i] + word_; }
  DARTER_INLINE void move(int64_t words) {
    // A single step is too little work for an addition on every row.
    if constexpr (kSteps == 1) {
      word_ = opaque(word_ + words);
    } else {
      DARTER_UNROLL
      for (const float*& row : rows_) row = opaque(row + words);
    }
  }

 private:
  const float* rows_[kRows];
  int64_t word_ = 0;
};

template <Word kWord, int kCount, int kRows, int kVectors, class Left>
DARTER_INLINE void take_steps(Tile<kRows, kVectors>& tile, Left& a, const float*& b) {
  // As a member, the step is a constant in the instruction. In a sum, GCC gives each step a register.
  struct [[gnu::may_alias]] Words {
    float at[kCount];
  };
  DARTER_UNROLL
  for (int k = 0; k < kCount; ++k) {
    tile.each([&](Vec& sum, int i, int j) {
      sum = add_product<kWord>(reinterpret_cast<const Words*>(a[i])->at[k],
                               load(b + (k * kVectors + j) * kLanes), sum);
    });
  }
  a.move(kCount);
  b = opaque(b + kCount * kVectors * kLanes);
}

template <Word kWord, template <int> class Left, bool kHints, int kRows, int kVectors>
void multiply_tiles(const Product& product, const Finisher& finisher, const Pass& pass, int64_t count,
                    Cursor& cursor) {
  constexpr int kWidth = kVectors * kLanes;
  static constexpr float kNoBias[kWidth] = {};
  const float* bias = pass.first && product.epilogue.bias ? product.epilogue.bias : kNoBias;
  const Lanes last(product.columns - kWidth + kLanes);
  const bool adds_residual = pass.last && product.epilogue.order != ir::Residual::none;
  Source residual = product.epilogue.residual.from(cursor.row);
  const bool keeps_integers = is_integer(kWord) && cursor.sums.data != nullptr;
  Destination c = keeps_integers ? cursor.sums : product.c.from(cursor.row);
  cursor.row += count * kRows;

  for (; count > 0; --count, c.data = c[kRows]) {
    Left<kRows> a(product, cursor);
    if (kHints && keeps_integers) {
      announce<kRows, kVectors, will_read>(cursor.residual);
      announce<kRows, kVectors, will_write>(cursor.y);
    } else if (kHints) {
      if (adds_residual) announce<kRows, kVectors, will_read>({residual[kRows], residual.pitch});
      if (pass.first) announce<kRows, kVectors, will_write>({c[kRows], c.pitch});
    }
    // Or the compiler keeps the cursor in registers, and spills those of the innermost loop.
    if constexpr (kHints && is_integer(kWord)) asm volatile("" ::: "memory");

    // Accumulate.
    Tile<kRows, kVectors> tile;
    tile.each([&](Vec& sum, int /*i*/, int j) { sum = load(bias + j * kLanes); });
    const float* b = pass.b;
    const char* ahead = cursor.ahead;
    const int64_t ahead_step = cursor.ahead_step, a_step = cursor.a_step;
    const float* next_a = a[kRows - 1] + product.a.pitch;
    const auto add_segment = [&]() DARTER_INLINE_LAMBDA {
      const float* const end = b + pass.depth * kWidth;
      if (pass.depth % kSteps != 0) {
        for (int64_t odd = pass.depth & 3; odd > 0; --odd) take_steps<kWord, 1>(tile, a, b);
        if (pass.depth & 4) take_steps<kWord, 4>(tile, a, b);
      }
      while (b != end) {
        // Narrow tiles have no load to spare, and short vectors none for the rows of a.
        if constexpr (kHints && kVectors == kPanelVectors) {
          DARTER_UNROLL
          for (int i = 0; i < kHintsPerRound; ++i) will_read_later(ahead + i * kCacheLine);
          ahead = opaque(ahead + ahead_step);
        }
        if constexpr (!kShortVectors && kVectors > 1) {
          will_read(next_a);
          next_a += a_step;
        }
        take_steps<kWord, kSteps>(tile, a, b);
      }
    };
    if constexpr (Left<kRows>::kHasSegments) {
      const int64_t* offset = pass.offsets;
      for (a.move(*offset);; a.move(offset[0] - offset[-1] - pass.depth)) {
        add_segment();
        if (++offset == pass.offsets + pass.segments) break;
      }
    } else {
      add_segment();
    }
    if constexpr (kHints) cursor.ahead = ahead;

    // Finish and store.
    if (keeps_integers) {
      tile.each([&](Vec& sum, int i, int j) { store(c.data + (i * kVectors + j) * kLanes, sum); });
      continue;
    }
    if constexpr (is_integer(kWord)) {
      tile.each([&](Vec& sum, int /*i*/, int j) {
        sum = floats_of(bits_of(sum)) * load(product.integer.scale + j * kLanes) +
              load(product.integer.bias + j * kLanes);
      });
    } else if (!pass.first) {
      tile.add(c.data, c.pitch, last);
    }
    if (pass.last) {
      if (finisher.adds_before) tile.add(residual.data, residual.pitch, last);
      if (finisher.clamps) tile.each([&](Vec& sum, int /*i*/, int /*j*/) { sum = finisher.clamp(sum); });
      if (finisher.adds_after) tile.add(residual.data, residual.pitch, last);
    }
    tile.write(c.data, c.pitch, last);
    if (adds_residual) residual.data = residual[kRows];
  }
}

using TileKernel = void (*)(const Product&, const Finisher&, const Pass&, int64_t, Cursor&);

template <Word kWord, template <int> class Left, bool kHints, int kRows = kTileRows,
          int kVectors = kPanelVectors>
TileKernel tile_kernel(int64_t rows, int64_t vectors) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_kernel<kWord, Left, kHints, kRows - 1, kVectors>(rows, vectors);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return tile_kernel<kWord, Left, kHints, kRows, kVectors - 1>(rows, vectors);
  }
  return multiply_tiles<kWord, Left, kHints, kRows, kVectors>;
}

template <Word kWord>
void multiply_pass(const Product& product, const Finisher& finisher, const Pass& pass) {
  // The rows are shared evenly, since a tile of one or two would wait for its loads.
  const int64_t tiles = parts_of(product.rows, kTileRows);
  const int64_t short_rows = product.rows / tiles;
  const int64_t tall_tiles = product.rows % tiles;
  const int64_t vectors = parts_of(product.columns, kLanes);

  Cursor cursor{.line = product.a.data + pass.skipped, .ahead = reinterpret_cast<const char*>(pass.b)};
  auto* kernel = tile_kernel<kWord, Patches, true>;
  if constexpr (kShortVectors) {
    // A tile is so little work that finding its rows counts, and hints pay only for operands from afar.
    const bool lines_join =
        product.rows <= product.line_rows || product.line_pitch == product.line_rows * product.a.pitch;
    if (pass.segments == 1 && lines_join) {
      kernel = product.prefetch ? tile_kernel<kWord, EvenRows, true> : tile_kernel<kWord, EvenRows, false>;
      cursor.line += pass.offsets[0];
    }
  } else if (product.segments == 1) {
    cursor.a_step = least(kTileRows * product.a.pitch / most(product.depth, 1), kLineWords);
  }
  if (product.prefetch) {
    cursor.ahead += pass.segments * pass.depth * vectors * sizeof(Vec);
    if (product.next_b) cursor.ahead = reinterpret_cast<const char*>(product.next_b);
    cursor.ahead_step = hint_step(vectors, tiles);
  }

  const auto in_runs = [&](int64_t at_once, auto finish) {
    for (int64_t done = 0; done < tiles;) {
      const bool tall = done < tall_tiles;
      const int64_t count = least(at_once, (tall ? tall_tiles : tiles) - done);
      const int64_t first_row = cursor.row;
      kernel(short_rows + tall, vectors)(product, finisher, pass, count, cursor);
      finish(first_row, cursor.row - first_row);
      done += count;
    }
  };
  // A second pass of the epilogue comes while its rows are still in the first-level cache.
  if (!is_integer(kWord) || (product.c.data && product.integer.scale)) {
    in_runs(pass.last && finisher.has_second_pass ? 128 / (kLanes * vectors) : tiles,
            [&](int64_t first_row, int64_t rows) {
              if (pass.last) finisher.in_memory(product.c, first_row, rows, product.columns);
            });
  } else if (product.c.data) {
    cursor.sums = product.c;
    in_runs(tiles, [&](int64_t /*first_row*/, int64_t rows) { cursor.sums = cursor.sums.from(rows); });
  } else {
    constexpr int64_t kColumnsAtOnce = 256;
    alignas(Vec) float sums[kColumnsAtOnce * kTileRows];
    cursor.sums = {sums, kLanes * vectors};
    cursor.residual = awaited(product.integer.residual);
    cursor.y = awaited(product.integer.y);
    const IntegerFinisher finish(product.integer, product.columns);
    in_runs(kColumnsAtOnce / (kLanes * vectors) & -2,
            [&](int64_t first_row, int64_t rows) { finish(cursor.sums, first_row, rows); });
  }
}

// Cuts the depth into passes: runs of whole segments, or parts of one segment.
template <Word kWord>
void multiply_panel(const Product& product) {
  static constexpr int64_t kNoOffset = 0;
  const int64_t* offsets = product.offsets ? product.offsets : &kNoOffset;
  const Finisher finisher(product.epilogue);
  if (is_integer(kWord) || product.segments * product.depth <= product.depth_block) {
    multiply_pass<kWord>(product, finisher,
                         {offsets, product.segments, 0, product.depth, product.b, true, true});
    return;
  }
  const int64_t width = parts_of(product.columns, kLanes) * kLanes;
  const int64_t run = most(product.depth_block / product.depth, 1);
  const int64_t part = parts_of(product.depth, parts_of(product.depth, product.depth_block));
  for (int64_t segment = 0; segment < product.segments; segment += run) {
    for (int64_t k = 0; k < product.depth; k += part) {
      multiply_pass<kWord>(product, finisher,
                           {.offsets = offsets + segment,
                            .segments = least(run, product.segments - segment),
                            .skipped = k,
                            .depth = least(part, product.depth - k),
                            .b = product.b + (segment * product.depth + k) * width,
                            .first = segment == 0 && k == 0,
                            .last = segment + run >= product.segments && k + part >= product.depth});
    }
  }
}

// The tiles of a product that has nothing but its sums to store.
template <int kRows, int kVectors>
DARTER_INLINE void multiply_bare_tiles(const Product& product, int64_t count, Cursor& cursor) {
  for (; count > 0; --count, cursor.sums.data = cursor.sums[kRows]) {
    EvenRows<kRows> a(product, cursor);
    Tile<kRows, kVectors> tile{};
    const float* b = product.b;
    const float* const end = b + product.depth * kVectors * kLanes;
    while (b != end) {
      DARTER_UNROLL
      for (int i = 0; i < kHintsPerRound; ++i) will_read_later(cursor.ahead + i * kCacheLine);
      cursor.ahead = opaque(cursor.ahead + cursor.ahead_step);
      take_steps<Word::f32, kSteps>(tile, a, b);
    }
    tile.write(cursor.sums.data, cursor.sums.pitch, Lanes(kLanes));
  }
}

}  // namespace

void multiply_bare(const Product& product) {
  // As in multiply_pass, the rows are shared evenly. Here no tile may lack more than two.
  const int64_t tiles = parts_of(product.rows, kTileRows), missing = tiles * kTileRows - product.rows;
  if (!kShortVectors || product.columns != kPanelVectors * kLanes || product.depth % kSteps != 0 ||
      missing > 2 * tiles)
    return multiply(product);
  const float* next = product.next_b ? product.next_b : product.b + product.depth * product.columns;
  Cursor cursor{.line = product.a.data,
                .ahead = reinterpret_cast<const char*>(next),
                .ahead_step = product.prefetch ? hint_step(kPanelVectors, tiles) : 0,
                .sums = product.c};
  const int64_t shortest = most(missing - tiles, 0), shorter = missing - 2 * shortest;
  multiply_bare_tiles<kTileRows, kPanelVectors>(product, tiles - shorter - shortest, cursor);
  multiply_bare_tiles<kTileRows - 1, kPanelVectors>(product, shorter, cursor);
  multiply_bare_tiles<kTileRows - 2, kPanelVectors>(product, shortest, cursor);
}

void multiply(const Product& product) { multiply_panel<Word::f32>(product); }

void multiply_pairs(const Product& product) { multiply_panel<Word::pairs>(product); }

#ifdef __AVX2__
void multiply_dot_pairs(const Product& product) { multiply_panel<Word::dot_pairs>(product); }
void multiply_bounded_quads(const Product& product) { multiply_panel<Word::bounded_quads>(product); }
#endif

#if defined(__AVX2__) || defined(__aarch64__)
void multiply_dot_quads(const Product& product) { multiply_panel<Word::dot_quads>(product); }
#endif

#ifdef __AVX512BF16__
void multiply_bf16(const Product& product) { multiply_panel<Word::bf16>(product); }

void narrow_to_bf16(Source x, int64_t rows, int64_t columns, Destination y) {
  if (x.pitch == columns && 2 * y.pitch == columns) {
    columns *= rows;
    rows = 1;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += 2 * kLanes) {
      const int64_t left = columns - column;
      const Vec high = left > kLanes ? load(x[row] + column + kLanes, left - kLanes) : Vec{};
      const __m512bh pairs = _mm512_cvtne2ps_pbh(high, load(x[row] + column, left));
      store(y[row] + column / 2, reinterpret_cast<Vec>(pairs), (left + 1) / 2);
    }
  }
}
#endif

}  // namespace darter::cpu::DARTER_ISA
