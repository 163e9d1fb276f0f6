// Copies a matrix of 32-bit words with any strides into rows. The source may lie at any byte of a model file.
#include "cpu/kernels/kernels.h"

namespace darter::cpu::DARTER_ISA {
namespace {

// Below this many rows or columns, a square of vectors is mostly empty.
constexpr int64_t kFewestToTranspose = kLanes / 4 + 1;

// Squares of kLanes vectors are transposed in registers: each round interleaves the two halves of the square.
void transpose(Source x, int64_t rows, int64_t columns, Destination y) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t row = 0; row < rows; row += kLanes) {
      Vec square[kLanes];
      DARTER_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        square[i] = column + i < columns ? load(x[column + i] + row, rows - row) : Vec{};
      }
      DARTER_UNROLL
      for (int distance = kLanes / 2; distance > 0; distance /= 2) {
        DARTER_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if ((i & distance) == 0) zip(square[i], square[i + distance]);
        }
      }
      DARTER_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (row + i < rows) store(y[row + i] + column, square[i], columns - column);
      }
    }
  }
}

// The same for a few columns into dense rows, as from the planes of a colour image. Each vector of the result
// picks its lanes from one vector of every column.
template <int kColumns>
void interleave(Source x, int64_t rows, float* y) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    Vec planes[kColumns];
    DARTER_UNROLL
    for (int column = 0; column < kColumns; ++column) planes[column] = load(x[column] + row, rows - row);
    DARTER_UNROLL
    for (int part = 0; part < kColumns; ++part) {
      const Ints element = lane_numbers() + part * kLanes;
      Vec result{};
      DARTER_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        result = element % kColumns == column ? permute(planes[column], element / kColumns) : result;
      }
      const int64_t left = (rows - row) * kColumns - part * kLanes;
      if (left > 0) store(y + row * kColumns + part * kLanes, result, left);
    }
  }
}

void copy_words(const float* x, int64_t x_stride, int64_t count, float* y, int64_t y_stride) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    __builtin_memcpy(y + i * y_stride, static_cast<const void*>(x + i * x_stride), sizeof(float));
  }
}

// As for the pixels of a colour image.
template <int kColumns>
void copy_short_rows(Plane x, int64_t rows, Destination y) {
  for (int64_t row = 0; row < rows; ++row)
    __builtin_memcpy(y[row], static_cast<const void*>(x.data + row * x.row_stride), kColumns * sizeof(float));
}

}  // namespace

void copy(Plane x, int64_t rows, int64_t columns, Destination y) {
  if (x.row_stride == columns * x.column_stride && y.pitch == columns) {
    columns *= rows;
    rows = 1;
  }
  if (x.column_stride == 1 && columns >= 2 && columns <= 4) {
    (columns == 2 ? copy_short_rows<2> : columns == 3 ? copy_short_rows<3> : copy_short_rows<4>)(x, rows, y);
  } else if (x.column_stride == 1 || x.column_stride == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = x.data + row * x.row_stride;
      for (int64_t column = 0; column < columns; column += kLanes) {
        const int64_t count = columns - column;
        store(y[row] + column, x.column_stride == 1 ? load(from + column, count) : splat(load(from, 1)[0]),
              count);
      }
    }
  } else if (x.row_stride == 1 && columns == 2 && y.pitch == 2) {
    interleave<2>({x.data, x.column_stride}, rows, y.data);
  } else if (x.row_stride == 1 && columns == 3 && y.pitch == 3) {
    interleave<3>({x.data, x.column_stride}, rows, y.data);
  } else if (x.row_stride == 1 && least(rows, columns) >= kFewestToTranspose) {
    transpose({x.data, x.column_stride}, rows, columns, y);
  } else if (columns >= rows) {
    for (int64_t row = 0; row < rows; ++row)
      copy_words(x.data + row * x.row_stride, x.column_stride, columns, y[row], 1);
  } else {
    for (int64_t column = 0; column < columns; ++column) {
      copy_words(x.data + column * x.column_stride, x.row_stride, rows, y.data + column, y.pitch);
    }
  }
}

void repeat_groups(Source x, int group_size, int times, int64_t rows, int64_t first, int64_t columns,
                   Destination y) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t count = least(columns - column, kLanes);
    const int64_t group = (first + column) / group_size;
    const Ints sources =
        (lane_numbers() / group_size + static_cast<int>(group % times)) / times * group_size +
        lane_numbers() % group_size;
    const Source from = x.from(0, group / times * group_size);
    const Lanes read(sources[count - 1] + 1), written(count);
    for (int64_t row = 0; row < rows; ++row)
      written.store(y[row] + column, permute(read.load(from[row]), sources));
  }
}

}  // namespace darter::cpu::DARTER_ISA
