// The matrix product on AMX, in bf16 and in 8 bits. A packed panel is already what its right operand must be.
//
// Registers 0 to 3 hold the sums of two tiles of rows by two vectors of columns, 4 and 5 those rows of a, and
// 6 and 7 those columns of b. The sums leave through the stack for the usual epilogues. The instructions are
// in assembly, so that the file needs no flags of its own.
#include "cpu/kernels/integer_finisher.h"
#include "cpu/kernels/kernels.h"

#ifdef __AVX512F__

namespace darter::cpu::DARTER_ISA {
namespace {

constexpr int kHeight = 16, kPanel = kLanes * kPanelVectors, kLineBytes = 64;

// The pitches count words.
template <int kRegister>
DARTER_INLINE void load_tile(const float* from, int64_t pitch) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(pitch), "n"(kRegister) : "memory");
}

// For what is read once, and should not push the rest out of the first-level cache.
template <int kRegister>
DARTER_INLINE void stream_tile(const float* from, int64_t pitch) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(pitch), "n"(kRegister) : "memory");
}

template <int kRegister>
DARTER_INLINE void store_tile(float* to, int64_t pitch) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(to), "r"(pitch), "n"(kRegister) : "memory");
}

template <bool kIsInteger, int kRow, int kColumn>
DARTER_INLINE void add_tile_product() {
  if constexpr (kIsInteger) {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"n"(2 * kRow + kColumn), "n"(4 + kRow),
                 "n"(6 + kColumn));
  } else {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"n"(2 * kRow + kColumn), "n"(4 + kRow),
                 "n"(6 + kColumn));
  }
}

// Gives the registers their shapes for one product. Other libraries on the thread have shapes of their own.
class Registers {
 public:
  Registers(int64_t rows, int64_t depth) {
    struct alignas(kLineBytes) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {};
      uint8_t rows[16] = {};
    } shapes;
    for (int i = 0; i < 8; ++i) {
      shapes.row_bytes[i] = static_cast<uint16_t>(4 * (i == 4 || i == 5 ? depth : kLanes));
      shapes.rows[i] = static_cast<uint8_t>(i < 6 ? rows : depth);
    }
    asm volatile("ldtilecfg %0" ::"m"(shapes));
  }
  Registers(const Registers&) = delete;
  Registers& operator=(const Registers&) = delete;
  ~Registers() { asm volatile("tilerelease"); }
};

// A tile reads rows at one pitch. Where the lines of a lie a whole number of such places apart, it runs on
// from one into the next, and the sums of the places between them are dropped.
class RowTiles {
 public:
  struct Tile {
    const float* a;
    int64_t place;  // Of its first row. Place p is row p % period of line p / period, if that has such a row.
    int64_t first;  // The first place that no earlier tile holds.
  };

  explicit RowTiles(const Product& product)
      : product_(product), line_rows_(least(product.line_rows, product.rows)) {
    joins_ = line_rows_ < product.rows && product.a.pitch > 0 && product.line_pitch % product.a.pitch == 0 &&
             product.line_pitch / product.a.pitch >= line_rows_;
    period_ = joins_ ? product.line_pitch / product.a.pitch : line_rows_;
    end_ = (product.rows - 1) / line_rows_ * period_ + (product.rows - 1) % line_rows_ + 1;
    height_ = least(kHeight, joins_ ? end_ : line_rows_);
  }

  int64_t height() const { return height_; }
  bool are_left() const { return next_ < end_; }

  // One that would run past the rows starts earlier instead.
  Tile take() {
    const int64_t line = next_ / period_, first = next_;
    const int64_t place = least(first, (joins_ ? end_ : (line + 1) * period_) - height_);
    next_ = place + height_;
    if (next_ % period_ >= line_rows_) next_ += period_ - next_ % period_;
    return {product_.a[place - line * period_] + line * product_.line_pitch, place, first};
  }

  // Calls visit(row of the tile, row of the product, count) for each run of the tile's own rows.
  template <class Visit>
  void each_run(const Tile& tile, Visit visit) const {
    const int64_t end = tile.place + height_;
    for (int64_t place = tile.first, line = place / period_; place < end; place = ++line * period_) {
      const int64_t in_line = place - line * period_;
      visit(place - tile.place, line * line_rows_ + in_line, least(line_rows_ - in_line, end - place));
    }
  }

 private:
  const Product& product_;
  int64_t line_rows_, period_, end_, height_, next_ = 0;
  bool joins_;
};

// The fetching of the next panel, a few lines in each step.
struct Hints {
  const char *next = nullptr, *end = nullptr;
  int64_t lines = 0;
};

template <bool kIsInteger, bool kTall, bool kWide>
void multiply_block(const Product& product, const RowTiles::Tile* tiles, int64_t step, int64_t column,
                    float* sums, Hints& hints) {
  static constexpr float kNoBias[kPanel] = {};
  const float* bias = (product.epilogue.bias ? product.epilogue.bias : kNoBias) + column;
  load_tile<0>(bias, 0);
  if constexpr (kWide) load_tile<1>(bias + kLanes, 0);
  if constexpr (kTall) load_tile<2>(bias, 0);
  if constexpr (kTall && kWide) load_tile<3>(bias + kLanes, 0);

  const int64_t width = parts_of(product.columns, kLanes) * kLanes, pitch = product.a.pitch;
  const float *upper = tiles[0].a, *lower = tiles[kTall ? 1 : 0].a, *b = product.b + column;
  Hints own = hints;
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    const int64_t first = product.offsets ? product.offsets[segment] : 0;
    for (int64_t word = first, end = first + product.depth; word < end; word += step, b += step * width) {
      stream_tile<6>(b, width);
      load_tile<4>(upper + word, pitch);
      add_tile_product<kIsInteger, 0, 0>();
      if constexpr (kWide) {
        stream_tile<7>(b + kLanes, width);
        add_tile_product<kIsInteger, 0, 1>();
      }
      if constexpr (kTall) {
        load_tile<5>(lower + word, pitch);
        add_tile_product<kIsInteger, 1, 0>();
      }
      if constexpr (kTall && kWide) add_tile_product<kIsInteger, 1, 1>();
      for (int64_t i = 0; i < own.lines && own.next < own.end; ++i, own.next += kLineBytes)
        will_read_later(own.next);
    }
  }
  hints = own;

  store_tile<0>(sums + column, width);
  if constexpr (kWide) store_tile<1>(sums + column + kLanes, width);
  if constexpr (kTall) store_tile<2>(sums + kHeight * width + column, width);
  if constexpr (kTall && kWide) store_tile<3>(sums + kHeight * width + column + kLanes, width);
}

template <bool kIsInteger>
void write_floats(const Product& product, const Finisher& finisher, Destination sums, int64_t row,
                  int64_t rows) {
  constexpr int kAtOnce = 4;
  for (int64_t done = 0; done < rows; done += kAtOnce) {
    for (int64_t column = 0; column < product.columns; column += kLanes) {
      Vec some[kAtOnce];
      DARTER_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        some[i] = load(sums[least(done + i, rows - 1)] + column);
        if constexpr (kIsInteger)
          some[i] = floats_of(bits_of(some[i])) * load(product.integer.scale + column) +
                    load(product.integer.bias + column);
      }
      finisher.write(some, product.c, row + done, rows - done, column, Lanes(product.columns - column));
    }
  }
  finisher.in_memory(product.c, row, rows, product.columns);
}

// The products then hide the wait for the rows that their epilogue reads and writes.
void announce(const MixedRows& rows, int64_t row, int64_t count, int64_t columns) {
  const int64_t bytes = rows.data == nullptr ? 0 : rows.grid.step != 0 ? columns : 4 * columns;
  for (int64_t byte = 0; byte < bytes; byte += kLineBytes) {
    for (int64_t i = 0; i < count; ++i) will_read(static_cast<const char*>(rows.at(row + i, 0)) + byte);
  }
}

// Calls finish(sums, first row, count) for runs of rows.
template <bool kIsInteger, class Finish>
void multiply_rows(const Product& product, int64_t step, const MixedRows& residual, const MixedRows& y,
                   Finish finish) {
  RowTiles rows(product);
  const Registers registers(rows.height(), step);
  const int64_t width = parts_of(product.columns, kLanes) * kLanes;
  Hints hints;
  if (product.prefetch) {
    constexpr int64_t kMostLines = 16;
    const int64_t words = product.segments * product.depth * width;
    const float* next = product.next_b ? product.next_b : product.b + words;
    hints = {reinterpret_cast<const char*>(next), reinterpret_cast<const char*>(next + words),
             least(parts_of(2 * step, parts_of(product.rows, int64_t{2} * kHeight)), kMostLines)};
  }

  alignas(Vec) float sums[2 * kHeight * kPanel];
  while (rows.are_left()) {
    RowTiles::Tile tiles[2];
    int count = 0;
    for (; count < 2 && rows.are_left(); ++count) {
      rows.each_run(tiles[count] = rows.take(), [&](int64_t /*in_tile*/, int64_t row, int64_t run) {
        announce(residual, row, run, product.columns);
        announce(y, row, run, product.columns);
      });
    }
    for (int64_t column = 0; column < width; column += int64_t{2} * kLanes) {
      const bool wide = column + kLanes < width;
      const auto block =
          count == 2 ? wide ? multiply_block<kIsInteger, true, true> : multiply_block<kIsInteger, true, false>
          : wide ? multiply_block<kIsInteger, false, true>
                     : multiply_block<kIsInteger, false, false>;
      block(product, tiles, step, column, sums, hints);
    }
    for (int64_t i = 0; i < count; ++i) {
      rows.each_run(tiles[i], [&](int64_t in_tile, int64_t row, int64_t run) {
        finish(Destination{sums, width}.from(i * kHeight + in_tile), row, run);
      });
    }
  }
}

template <bool kIsInteger>
void multiply_tiles(const Product& product, void (*on_vectors)(const Product&)) {
  // The steps must divide the depth, and a shallow one takes as long as a full one.
  constexpr int64_t kShallowest = 3;
  int64_t step = least(product.depth, kLanes);
  while (step >= kShallowest && product.depth % step != 0) --step;
  if (step < kShallowest) return on_vectors(product);

  if (kIsInteger && product.c.data == nullptr) {
    const IntegerFinisher finisher(product.integer, product.columns);
    return multiply_rows<kIsInteger>(
        product, step, product.integer.residual, product.integer.y,
        [&](Destination sums, int64_t row, int64_t rows) { finisher(sums, row, rows); });
  }
  const Finisher finisher(product.epilogue);
  const Source residual = product.epilogue.residual;
  multiply_rows<kIsInteger>(product, step, {const_cast<float*>(residual.data), residual.pitch},
                            {product.c.data, product.c.pitch},
                            [&](Destination sums, int64_t row, int64_t rows) {
                              write_floats<kIsInteger>(product, finisher, sums, row, rows);
                            });
}

void multiply_bf16_tiles(const Product& product) { multiply_tiles<false>(product, multiply_bf16); }
void multiply_quad_tiles(const Product& product) { multiply_tiles<true>(product, multiply_dot_quads); }

}  // namespace

Kernels amx_kernels() {
  Kernels table = kernels(true);
  table.name = "amx";
  table.has_matrices = true;
  table.multiply_bf16 = multiply_bf16_tiles;
  table.multiply_quads = multiply_quad_tiles;
  return table;
}

}  // namespace darter::cpu::DARTER_ISA

#endif
