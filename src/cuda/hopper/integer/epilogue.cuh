// The epilogue of one piece of integer sums.
//
// In shared memory, a piece of 16-bit floats lies as piece.cuh says. The copy engine's time goes by rows, so
// two pieces of u8 lie side by side in the same form. A tile of one piece across has 64-byte rows under the
// swizzle of that width.
#pragma once

#include "cuda/common/element.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/hopper/integer/gemm.h"
#include "cuda/hopper/piece.cuh"

namespace darter::cuda {

// What an epilogue does. Given constants, the compiler leaves out all else.
struct IntegerRecipe {
  DType y, residual;
  ir::Residual order;
  ir::Fn fn;
  bool saturates = false;  // The zero point is zero, so that rounding to u8 is also a ReLU.
  bool halves = false;     // See takes_halves().
  bool f8 = false;         // The sums are floats, and so are the bytes.

  // The residual and the activation. read(terms) gives the first.
  template <int kCount, class Read>
  DARTER_DEVICE void apply(const Epilogue& epilogue, float (&values)[kCount], Read read) const {
    const auto add_residual = [&](float share) {
      float terms[kCount];
      read(terms);
      const float step = residual == DType::u8 ? share * epilogue.residual_grid.step : share;
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = fmaf(terms[i], step, values[i]);
    };
    if (order == ir::Residual::before) add_residual(halves ? 0.5F : 1);
    if (halves) {
#pragma unroll
      for (float& half : values) half = fmaf(half, fast_tanh(half), half);
    } else {
      activate_fast({fn, epilogue.activation.a, epilogue.activation.b}, values);
    }
    if (order == ir::Residual::after) add_residual(1);
  }

  // Eight bytes of the residual, as steps from the zero point.
  DARTER_DEVICE void unpack(const Epilogue& epilogue, uint2 bits, float* terms) const {
    f8 ? unpack_f8(bits, 1, terms) : unpack_steps(bits, {1, epilogue.residual_grid.zero}, terms);
  }

  // Eight results to u8.
  DARTER_DEVICE uint2 round(const Epilogue& epilogue, const float* values) const {
    if (f8)
      return saturates ? pack_f8<true>(values, epilogue.y_per_step) : pack_f8(values, epilogue.y_per_step);
    return saturates ? pack_steps(values, epilogue.y_per_step)
                     : pack_steps(values, epilogue.y_per_step, epilogue.y_zero);
  }
};

// Calls function(recipe).
template <class Function>
DARTER_DEVICE void with_recipe(IntegerForm form, const Epilogue& epilogue, Function function) {
  using enum ir::Residual;
  using ir::Fn;
  constexpr DType kU8 = DType::u8, kF16 = DType::f16;
  switch (form) {
    case IntegerForm::relu: return function(IntegerRecipe{kU8, kU8, none, Fn::identity, true});
    case IntegerForm::relu_of_u8: return function(IntegerRecipe{kU8, kU8, before, Fn::identity, true});
    case IntegerForm::relu_of_f16: return function(IntegerRecipe{kU8, kF16, before, Fn::identity, true});
    case IntegerForm::silu: return function(IntegerRecipe{kU8, kU8, none, Fn::silu, false, true});
    case IntegerForm::silu_and_u8: return function(IntegerRecipe{kU8, kU8, after, Fn::silu, false, true});
    case IntegerForm::silu_of_f16: return function(IntegerRecipe{kU8, kF16, before, Fn::silu, false, true});
    case IntegerForm::gelu: return function(IntegerRecipe{kU8, kU8, none, Fn::gelu});
    case IntegerForm::floats: return function(IntegerRecipe{kF16, kF16, none, Fn::identity});
    case IntegerForm::added_floats: return function(IntegerRecipe{kF16, kF16, before, Fn::identity});
    default:
      function(IntegerRecipe{epilogue.y.dtype, epilogue.residual.dtype, epilogue.order,
                             epilogue.activation.fn, false, takes_halves(epilogue.activation)});
  }
}

// Where a piece's residual and results lie.
struct IntegerPlaces {
  std::byte *floats, *residual_steps, *result_steps;
  int row_bytes, first_vector;  // Of the steps.
};

class IntegerPiece {
 public:
  // Of the lane's neighbouring filters, in each of its two rows.
  static constexpr int kValues = 2 * kLaneFilters;

  // Asks for the factors of the piece's columns.
  DARTER_DEVICE IntegerPiece(const IntegerTerm& term, const Epilogue& epilogue, int filter)
      : epilogue_(epilogue) {
    const auto* factors = reinterpret_cast<const float4*>(term.factors + 2 * filter) + quad() * kValues / 4;
#pragma unroll
    for (int i = 0; i < kValues / 4; ++i) reinterpret_cast<float4*>(factors_)[i] = __ldg(factors + i);
  }

  DARTER_DEVICE void finish(const IntegerRecipe& recipe, const int* sums, const IntegerPlaces& places) const {
    float values[kValues];
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const int filter = i % kLaneFilters;
      const int bits = sums[filter / 2 * 4 + i / kLaneFilters * 2 + filter % 2];
      const float sum = recipe.f8 ? __int_as_float(bits) : static_cast<float>(bits);
      values[i] = fmaf(sum, factors_[filter], factors_[kLaneFilters + filter]);
    }
    recipe.apply(epilogue_, values, [&](auto& residual) { read(recipe, places, residual); });
    // The results would lie where other lanes have their residual.
    if (recipe.order != ir::Residual::none && recipe.residual != recipe.y) __syncwarp();
    write(recipe, values, places);
  }

 private:
  DARTER_DEVICE static int quad() { return ptx::lane_index() % 4; }
  DARTER_DEVICE static int row() { return ptx::lane_index() / 4; }

  DARTER_DEVICE static uint4& bytes_at(const IntegerPlaces& places, std::byte* first, int half) {
    const int vector = (places.first_vector + quad()) ^ row() * places.row_bytes / kRowBytes;
    return *reinterpret_cast<uint4*>(first + (8 * half + row()) * places.row_bytes + vector * 16);
  }
  // The lane's i-th vector of eight.
  DARTER_DEVICE static uint4& floats_at(std::byte* place, int i) {
    return *reinterpret_cast<uint4*>(place + (i / 2 * 8 + row()) * kRowBytes +
                                     ((2 * quad() + i % 2) ^ row()) * 16);
  }

  DARTER_DEVICE void read(const IntegerRecipe& recipe, const IntegerPlaces& places,
                          float (&values)[kValues]) const {
    const DType dtype = recipe.residual;
    if (dtype == DType::u8) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 bits = bytes_at(places, places.residual_steps, half);
        recipe.unpack(epilogue_, {bits.x, bits.y}, &values[16 * half]);
        recipe.unpack(epilogue_, {bits.z, bits.w}, &values[16 * half + 8]);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Fetched<kVector> run{floats_at(places.floats, i)};
      run.unpack(dtype == DType::f16 ? DType::f16 : DType::bf16, &values[kVector * i]);
    }
  }

  DARTER_DEVICE void write(const IntegerRecipe& recipe, const float (&values)[kValues],
                           const IntegerPlaces& places) const {
    if (recipe.y == DType::u8) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint2 low = recipe.round(epilogue_, &values[16 * half]),
                    high = recipe.round(epilogue_, &values[16 * half + 8]);
        bytes_at(places, places.result_steps, half) = {low.x, low.y, high.x, high.y};
      }
    } else if (recipe.y == DType::f16) {
      write_floats<DType::f16>(values, places.floats);
    } else {
      write_floats<DType::bf16>(values, places.floats);
    }
  }

  template <DType kType>
  DARTER_DEVICE static void write_floats(const float (&values)[kValues], std::byte* place) {
    const auto pair = [&](int i) { return pack_pair<kType>(values[2 * i], values[2 * i + 1]); };
#pragma unroll
    for (int i = 0; i < 4; ++i)
      floats_at(place, i) = {pair(4 * i), pair(4 * i + 1), pair(4 * i + 2), pair(4 * i + 3)};
  }

  const Epilogue& epilogue_;
  alignas(16) float factors_[kValues];
};

}  // namespace darter::cuda
