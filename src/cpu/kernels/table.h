// What one instruction set offers. Kernels work on one thread and on a block that suits the caches; the code
// that cuts up the work is compiled only once, and calls them through this table.
// All distances count 32-bit words, and no address need be aligned.
#pragma once

#include <cstdint>

#include "ir/function.h"

namespace darter::cpu {

// Rows whose elements are adjacent.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t pitch = 0;

  // Always inlined, or the linker could keep the copy of a higher instruction set for everyone.
  [[gnu::always_inline]] T* operator[](int64_t row) const { return data + row * pitch; }
  [[gnu::always_inline]] Rows from(int64_t row, int64_t column = 0) const {
    return {data ? data + row * pitch + column : nullptr, pitch};
  }
};
using Source = Rows<const float>;
using Destination = Rows<float>;

// A matrix with any strides.
struct Plane {
  const float* data;
  int64_t row_stride, column_stride;
};

// What happens to sums before they are stored. The bias is padded to whole vectors.
struct Epilogue {
  const float* bias = nullptr;
  ir::Activation activation;
  ir::Residual order = ir::Residual::none;
  Source residual;

  [[gnu::always_inline]] Epilogue from(int64_t row, int64_t column) const {
    return {bias ? bias + column : nullptr, activation, order, residual.from(row, column)};
  }
};

// Rows of floats, or of the steps of a grid. The pitch counts elements.
struct MixedRows {
  void* data = nullptr;
  int64_t pitch = 0;
  ir::Grid grid;

  [[gnu::always_inline]] MixedRows from(int64_t row, int64_t column = 0) const {
    return {at(row, column), pitch, grid};
  }
  [[gnu::always_inline]] void* at(int64_t row, int64_t column) const {
    return data ? static_cast<char*>(data) + (row * pitch + column) * (grid.step != 0 ? 1 : 4) : nullptr;
  }
};

// What happens to integer sums before they are stored. The tables are padded to whole vectors, and the
// columns are a multiple of eight.
struct IntegerEpilogue {
  const float *scale, *bias;
  ir::Activation activation;
  ir::Residual order;
  MixedRows residual, y;
  const float* factors = nullptr;  // For each column of a result in u8, just before it is quantised.

  [[gnu::always_inline]] IntegerEpilogue from(int64_t row, int64_t column) const {
    return {scale ? scale + column : nullptr,
            bias ? bias + column : nullptr,
            activation,
            order,
            residual.from(row, column),
            y.from(row, column),
            factors ? factors + column : nullptr};
  }
};

// The rows of a register tile.
constexpr int kTileRows = 6;

// c = epilogue(a b) for one panel of b. A word of a or b is an f32, or two or four narrower numbers that
// follow each other in depth.
struct Product {
  // A row of a is `segments` runs of `depth` words, which start `offsets` away from the row's address. That
  // makes it the patch of an output pixel. After `line_rows` rows the next line of pixels starts,
  // `line_pitch` after the last one.
  Source a;
  int64_t rows = 0, depth = 0;
  int64_t segments = 1;
  const int64_t* offsets = nullptr;
  int64_t line_rows = INT64_MAX, line_pitch = 0;

  const float* b = nullptr;  // [segments * depth][columns, rounded up to whole vectors]
  int64_t columns = 0;
  // How much depth of b to keep in the cache while all rows pass over it.
  int64_t depth_block = INT64_MAX;
  // Whether what follows b will be needed next and is not in the cache.
  bool prefetch = false;
  const float* next_b = nullptr;  // What to fetch in its place, where the depth is one block.

  Destination c;
  Epilogue epilogue;
  // Integer sums start from the i32 that `epilogue.bias` points to. Without a c they go through this
  // epilogue. With one they take only its scale and bias, and then go on as floats. If it has no scale, they
  // are stored as they are, and the rows of c are whole vectors with no gaps.
  IntegerEpilogue integer;
};

struct Axis {
  int64_t size, stride, dilation, pad;  // Of the window; `pad` is before the first pixel.
  int64_t input, output;                // Extents.
};

// A window that slides over some channels of one image.
struct Sliding {
  Axis vertical, horizontal;
  int64_t channels;
  Source x;  // By pixel.

  int64_t first_line, lines;
  Destination y;  // By pixel, from the first line on.
};

// Wider groups give a matrix product enough depth, and Winograd's method then saves more.
constexpr int kWidestSlidingGroup = 8;

// A convolution whose groups have as many filters as channels, a number that divides the lanes.
struct Depthwise {
  Sliding sliding;
  int64_t ring_lines;  // Line i of the image is stored as line i % ring_lines.
  bool prefetch;       // Whether the image may be out of the cache.
  int group_size;
  const float* weights;  // [channels / lanes][height][group_size][width][lanes]
  Epilogue epilogue;
};

// Winograd's F(outputs, taps) along one axis: F(2, 2), F(4, 2), F(2, 3) or F(4, 3), or F(1, 1) for none.
struct Tiling {
  int outputs = 1, taps = 1;

  [[gnu::always_inline]] int points() const { return outputs + taps - 1; }
};

// The outputs of a tile are a dilation apart, so that many tiles interleave. Its inputs are a dilation or a
// stride apart, of which one is 1.
struct TiledAxis : Axis {
  Tiling tiling;
  int64_t tiles;
};

// Consecutive tiles, counted row by row through the images of a batch.
struct WinogradTiles {
  TiledAxis vertical, horizontal;
  int64_t first, count;
  int64_t channels;
  // The transformed side: one matrix [count][channels, in whole vectors] for each point of a tile.
  Destination points;
  int64_t point_pitch;
};

// first + sign * second, of two parts of a matrix. The sign is 1 or -1, or 0 for the first alone.
template <class Part>
struct Terms {
  Part first;
  int sign;
  Part second;
};

// A part of c to which one of Strassen's products is added: to = epilogue(from + sign * product).
struct Share {
  Source from;
  Destination to;
  int64_t rows;  // As many as the product has, or one less.
  float sign;
  Epilogue epilogue;  // Without its bias, which the first product takes as `from`.
};

// One of Strassen's products for one whole panel, with kTileRows rows or more and whole vectors of depth.
struct StrassenProduct {
  const float* a;  // [rows / kTileRows][depth / lanes][kTileRows][lanes]
  int64_t rows, depth;
  Terms<const float*> b, next_b;
  float* spare;  // For the sum of b's terms.
  Share shares[2];
  int share_count;
};

enum class Fold : uint8_t { sum, mean, product, min, max };

// What the products of four bytes take.
enum class Quads : uint8_t {
  none,
  bounded,      // u8 in a, and in b halves of a word whose two i8 add up to ir::kMostPairSum at most.
  exact,        // u8 in a.
  both_signed,  // i8 in a.
};

struct Kernels {
  const char* name;
  int lanes;  // Floats in a vector.
  int panel;  // The most columns of a Product.
  // Whether bf16 and quads run on AMX, so much faster than the vectors that no transform of theirs pays.
  bool has_matrices = false;

  void (*multiply)(const Product& product);
  // The same with one segment, no lines and no epilogue, for products so small that setting them up counts.
  void (*multiply_bare)(const Product& product);
  // These two are null where the instruction set has no bf16 products. An odd row is padded with a zero.
  void (*multiply_bf16)(const Product& product);
  void (*narrow_to_bf16)(Source x, int64_t rows, int64_t columns, Destination y);

  // Pairs of i16, or four bytes of a times four i8 of b.
  Quads quads = Quads::none;
  void (*multiply_pairs)(const Product& product);
  void (*multiply_quads)(const Product& product);
  // To u8, from floats times a factor for each column where there are any, or from u8. The columns are a
  // multiple of four, and of eight for u8.
  void (*quantise)(const MixedRows& x, const float* factors, int64_t rows, int64_t columns,
                   const MixedRows& y);
  // The same from floats, without the division: the factors, padded to whole vectors, include the step's.
  void (*scale_to_steps)(Source x, const float* factors, int64_t rows, int64_t columns, const MixedRows& y);
  // To u8 from up to four rows of floats, each with its factor, to a word for each column.
  void (*quantise_planes)(Source x, const float* factors, int64_t planes, int64_t count, ir::Grid grid,
                          float* y);
  // u8 less 128, as i8.
  void (*sign_bytes)(Source x, int64_t rows, int64_t words, Destination y);
  // u8 less the zero point, as i16. The columns count bytes, which are read in whole words.
  void (*centre_bytes)(Source x, int zero, int64_t rows, int64_t columns, Destination y);
  // Between u8 and floats that are whole numbers from 0 to 255.
  void (*widen_bytes)(const uint8_t* x, int64_t count, float* y);
  void (*narrow_to_bytes)(const float* x, int64_t count, uint8_t* y);

  void (*depthwise)(const Depthwise& depthwise);
  // `fold` is max, mean or sum.
  void (*pool)(const Sliding& sliding, Fold fold);
  // The maximum of u8, whose channels count words.
  void (*pool_bytes)(const Sliding& sliding);

  // From a row of whole vectors for each tap of a tile to one for each point. A null tap is zeros, and a null
  // point is not wanted.
  void (*winograd_weights)(Tiling down, Tiling across, const float* const* taps, int64_t width,
                           float* const* points);
  void (*winograd_input)(const WinogradTiles& tiles, Source x);
  void (*winograd_output)(const WinogradTiles& tiles, const Epilogue& epilogue, Destination y);
  // The same for F(m x m, 3 x 3), from u8 through pairs of i16 to an integer epilogue. The taps are whole
  // numbers, and so are their points. Each filter's sums start from the i32 in `starts`.
  void (*integer_winograd_weights)(int m, Source taps, int64_t width, Destination points);
  void (*integer_winograd_input)(const WinogradTiles& tiles, Source x, int zero);
  void (*integer_winograd_output)(const WinogradTiles& tiles, const float* starts,
                                  const IntegerEpilogue& epilogue);

  // Sums `rows` rows of each term, `pitch` apart, into rows of one tile of a StrassenProduct's a.
  void (*strassen_sum)(const Terms<const float*>& terms, int64_t pitch, int64_t rows, int64_t depth,
                       float* a);
  void (*strassen_multiply)(const StrassenProduct& product);

  void (*copy)(Plane x, int64_t rows, int64_t columns, Destination y);
  // Gives each group of x `times` in a row, and of that the columns from `first` on, a multiple of the lanes.
  // The size of a group divides the lanes.
  void (*repeat_groups)(Source x, int group_size, int times, int64_t rows, int64_t first, int64_t columns,
                        Destination y);
  // y[row, column] = x[row, column] * factors[column]
  void (*scale)(Source x, const float* factors, int64_t rows, int64_t columns, Destination y);
  // y[row, column] = x[row, column] * factors[row]
  void (*scale_rows)(Source x, const float* factors, int64_t rows, int64_t columns, Destination y);
  // One link of a chain; false, with nothing done, for the rare functions and angles that have no vector
  // form.
  bool (*link)(const ir::Link& link, const float* x, const float* y, const float* z, int64_t count,
               float* result);
  // y = sum over i of weights[i] * the row indices[i] of x, for each of `rows` sets of `taps` taps.
  void (*blend)(Source x, const int32_t* indices, const float* weights, int64_t taps, int64_t rows,
                int64_t columns, Destination y);

  // To one value for each row, or for each column.
  void (*fold_rows)(Fold fold, Source x, int64_t rows, int64_t columns, float* y);
  void (*fold_columns)(Fold fold, Source x, int64_t rows, int64_t columns, float* y);
  // Where each row, or each column, first has its value or a NaN. Positions must fit 32 bits.
  void (*locate_in_rows)(Source x, int64_t rows, int64_t columns, const float* values, int64_t* y);
  void (*locate_in_columns)(Source x, int64_t rows, int64_t columns, const float* values, int64_t* y);
  // Turns rows of scores into the softmax of factor * scores + bias, where the bias may be null, but for a
  // factor for each row that it leaves in `reciprocals`. The rows must have room for whole vectors.
  void (*attention_weights)(Destination scores, float factor, Source bias, int64_t rows, int64_t columns,
                            float* reciprocals);
  void (*softmax_rows)(Source x, int64_t rows, int64_t columns, bool log, Destination y);
  void (*softmax_columns)(Source x, int64_t rows, int64_t columns, bool log, Destination y);
  // Each column's mean, and its sum of squared distances from that.
  void (*column_moments)(Source x, int64_t rows, int64_t columns, float* means, float* squares);
  // y[row, column] = activation(x[row, column] * factors[column] + offsets[column])
  void (*affine)(Source x, const float* factors, const float* offsets, const ir::Activation& activation,
                 int64_t rows, int64_t columns, Destination y);
  void (*norm_rows)(Source x, const float* scale, const float* bias, int64_t rows, int64_t columns,
                    float epsilon, bool centred, Destination y);
};

// `dot_products` says that the processor has VNNI, or NEON's dot products.
namespace baseline {
Kernels kernels(bool dot_products);
}
namespace avx2 {
Kernels kernels(bool dot_products);
}
namespace avx512 {
Kernels kernels(bool dot_products);
Kernels amx_kernels();
}

}  // namespace darter::cpu
