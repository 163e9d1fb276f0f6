// The way out for one piece: the 16 rows and 64 columns of sums that a warp holds in 32 registers a lane.
// In shared memory a piece has 128-byte rows under the 128-byte swizzle, as the copy engine wants it.
#pragma once

#include "cuda/hopper/epilogue.cuh"
#include "cuda/hopper/gemm.h"

namespace darter::cuda {

constexpr int kPieceBytes = kPieceRows * kRowBytes;

// As with_kind(), for the kinds that can_play() allows.
template <GemmRole kRole, class Function>
DARTER_DEVICE void with_kind_of(const Epilogue& epilogue, Function function) {
  using Kind = Epilogue::Kind;
  constexpr Kind kSecond = kRole == GemmRole::scales ? Kind::add_and_clamp : Kind::gelu;
  if constexpr (kRole == GemmRole::plain) {
    with_kind(epilogue, function);
  } else if constexpr (kRole == GemmRole::leaves_moments) {
    function.template operator()<Kind::add_and_clamp>();
  } else if (epilogue.kind == Kind::clamp) {
    function.template operator()<Kind::clamp>();
  } else if (epilogue.kind == kSecond) {
    function.template operator()<kSecond>();
  } else if constexpr (kRole == GemmRole::normalises) {
    function.template operator()<Kind::silu>();
  }
}

template <int kCount>
DARTER_DEVICE void take_piece(float (&values)[32], const float (&sums)[kCount], int index) {
#pragma unroll
  for (int i = 0; i < 32; ++i) values[i] = sums[32 * index + i];
}

// This lane's row of the four matrices that make up 16 columns.
DARTER_DEVICE uint32_t matrix_row(uint32_t piece, int sixteen) {
  const int lane = ptx::lane_index();
  return piece + lane % 16 * kRowBytes + ((2 * sixteen + lane / 16) ^ lane % 8) * 16;
}

DARTER_DEVICE void read_piece(uint32_t (&pairs)[16], uint32_t piece) {
#pragma unroll
  for (int sixteen = 0; sixteen < 4; ++sixteen)
    ptx::load_matrices(pairs + 4 * sixteen, matrix_row(piece, sixteen));
}

DARTER_DEVICE void write_piece(uint32_t piece, const uint32_t* pairs) {
#pragma unroll
  for (int sixteen = 0; sixteen < 4; ++sixteen)
    ptx::store_matrices(matrix_row(piece, sixteen), pairs + 4 * sixteen);
}

// The pixel that this one repeats, in an image of 2^shift times fewer rows and columns.
DARTER_DEVICE int upsampled_source(int pixel, const Divisor& width, int shift) {
  if (shift == 0) return pixel;
  const int line = width.divide(pixel);
  return (line >> shift) * (width.value() >> shift) + ((pixel - line * width.value()) >> shift);
}

DARTER_DEVICE const std::byte* residual_at(const GemmArguments& arguments, int pixel, int filter) {
  pixel = upsampled_source(pixel, arguments.width, arguments.upsample_shift);
  return bytes_of(arguments.epilogue.residual) +
         2 * (int64_t{pixel} * arguments.epilogue.residual_pitch + filter);
}

// Starts copying a piece of a residual that the copy engine cannot address. Each lane takes half a row.
DARTER_DEVICE void gather_residual(const GemmArguments& arguments, uint32_t piece, int pixel, int filter) {
  const int row = ptx::lane_index() % kPieceRows;
  if (pixel + row >= arguments.pixels) return;
  const std::byte* from = residual_at(arguments, pixel + row, filter);
#pragma unroll
  for (int sixteen = 0; sixteen < 4; ++sixteen) {
    const int column = 16 * sixteen + ptx::lane_index() / 16 * 8;
    if (filter + column < arguments.filters)
      ptx::copy_async_cached(matrix_row(piece, sixteen), from + 2 * column);
  }
}

// Calls function(i, pixel, filter) for each i where sums 2i and 2i + 1 of a warp's 16 rows begin inside the
// output.
template <int kPairs, class Function>
DARTER_DEVICE void for_pairs_inside(const GemmArguments& arguments, int pixel, int filter,
                                    Function function) {
  pixel += ptx::lane_index() / 4;
  filter += ptx::lane_index() % 4 * 2;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    if (pixel + i % 2 * 8 < arguments.pixels && filter + i / 2 * 8 < arguments.filters) {
      function(i, pixel + i % 2 * 8, filter + i / 2 * 8);
    }
  }
}

// Results in f32 are rare, so they go straight from the registers.
template <int kCount>
DARTER_DEVICE void store_wide(const GemmArguments& arguments, const float (&values)[kCount], int pixel,
                              int filter) {
  auto* output = static_cast<float*>(arguments.epilogue.y.data);
  const bool in_pairs =
      (reinterpret_cast<uintptr_t>(output) / 4 | arguments.epilogue.y_pitch | arguments.filters) % 2 == 0;
  for_pairs_inside<kCount / 2>(arguments, pixel, filter, [&](int i, int row, int column) {
    float* to = output + int64_t{row} * arguments.epilogue.y_pitch + column;
    if (in_pairs) {
      *reinterpret_cast<float2*>(to) = {values[2 * i], values[2 * i + 1]};
    } else {
      to[0] = values[2 * i];
      if (column + 1 < arguments.filters) to[1] = values[2 * i + 1];
    }
  });
}

}  // namespace darter::cuda
