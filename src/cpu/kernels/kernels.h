// The kernels of one instruction set, as table.h describes them, and what they share.
#pragma once

#include "cpu/kernels/simd.h"
#include "cpu/kernels/table.h"

namespace darter::cpu::DARTER_ISA {

void multiply(const Product& product);
void multiply_bare(const Product& product);
void multiply_bf16(const Product& product);
void narrow_to_bf16(Source x, int64_t rows, int64_t columns, Destination y);
void multiply_pairs(const Product& product);
void multiply_dot_pairs(const Product& product);
void multiply_bounded_quads(const Product& product);
void multiply_dot_quads(const Product& product);
void quantise(const MixedRows& x, const float* factors, int64_t rows, int64_t columns, const MixedRows& y);
void scale_to_steps(Source x, const float* factors, int64_t rows, int64_t columns, const MixedRows& y);
void quantise_planes(Source x, const float* factors, int64_t planes, int64_t count, ir::Grid grid, float* y);
void sign_bytes(Source x, int64_t rows, int64_t words, Destination y);
void centre_bytes(Source x, int zero, int64_t rows, int64_t columns, Destination y);
void widen_bytes(const uint8_t* x, int64_t count, float* y);
void narrow_to_bytes(const float* x, int64_t count, uint8_t* y);
void depthwise(const Depthwise& depthwise);
void pool(const Sliding& sliding, Fold fold);
void pool_bytes(const Sliding& sliding);
void winograd_weights(Tiling down, Tiling across, const float* const* taps, int64_t width,
                      float* const* points);
void winograd_input(const WinogradTiles& tiles, Source x);
void winograd_output(const WinogradTiles& tiles, const Epilogue& epilogue, Destination y);
void integer_winograd_weights(int m, Source taps, int64_t width, Destination points);
void integer_winograd_input(const WinogradTiles& tiles, Source x, int zero);
void integer_winograd_output(const WinogradTiles& tiles, const float* starts,
                             const IntegerEpilogue& epilogue);
void strassen_sum(const Terms<const float*>& terms, int64_t pitch, int64_t rows, int64_t depth, float* a);
void strassen_multiply(const StrassenProduct& product);
void copy(Plane x, int64_t rows, int64_t columns, Destination y);
void repeat_groups(Source x, int group_size, int times, int64_t rows, int64_t first, int64_t columns,
                   Destination y);
void scale(Source x, const float* factors, int64_t rows, int64_t columns, Destination y);
void scale_rows(Source x, const float* factors, int64_t rows, int64_t columns, Destination y);
bool link(const ir::Link& link, const float* x, const float* y, const float* z, int64_t count, float* result);
void blend(Source x, const int32_t* indices, const float* weights, int64_t taps, int64_t rows,
           int64_t columns, Destination y);
void fold_rows(Fold fold, Source x, int64_t rows, int64_t columns, float* y);
void fold_columns(Fold fold, Source x, int64_t rows, int64_t columns, float* y);
void locate_in_rows(Source x, int64_t rows, int64_t columns, const float* values, int64_t* y);
void locate_in_columns(Source x, int64_t rows, int64_t columns, const float* values, int64_t* y);
void attention_weights(Destination scores, float factor, Source bias, int64_t rows, int64_t columns,
                       float* reciprocals);
void softmax_rows(Source x, int64_t rows, int64_t columns, bool log, Destination y);
void softmax_columns(Source x, int64_t rows, int64_t columns, bool log, Destination y);
void column_moments(Source x, int64_t rows, int64_t columns, float* means, float* squares);
void affine(Source x, const float* factors, const float* offsets, const ir::Activation& activation,
            int64_t rows, int64_t columns, Destination y);
void norm_rows(Source x, const float* scale, const float* bias, int64_t rows, int64_t columns, float epsilon,
               bool centred, Destination y);

// y = activation(x) + addend, where the addend may be null.
void activate(const ir::Activation& activation, Source x, Source addend, int64_t rows, int64_t columns,
              Destination y);

// An epilogue in two stages. A residual and a clamp cost next to nothing while the sums are in registers. Any
// other activation is a second pass over what was just stored, so that its code exists only once.
class Finisher {
 public:
  explicit Finisher(const Epilogue& epilogue) : epilogue_(epilogue) {
    const ir::Activation& activation = epilogue.activation;
    clamps = activation.fn == ir::Fn::relu || activation.fn == ir::Fn::clip;
    has_second_pass = !clamps && activation.fn != ir::Fn::identity;
    adds_before = epilogue.order == ir::Residual::before;
    adds_after = epilogue.order == ir::Residual::after && !has_second_pass;
    if (activation.fn == ir::Fn::clip) {
      low = activation.a;
      high = activation.b;
    }
  }

  DARTER_INLINE Vec clamp(Vec sum) const { return at_most(at_least(sum, splat(low)), splat(high)); }

  // The first stage for up to kCount rows of one vector, `step` apart, which it stores.
  template <int kCount>
  DARTER_INLINE void write(Vec (&sums)[kCount], Destination y, int64_t row, int64_t rows, int64_t column,
                           Lanes lanes, int64_t step = 1) const {
    const auto add_residual = [&]() DARTER_INLINE_LAMBDA {
      const float* from = epilogue_.residual[row] + column;
      DARTER_UNROLL
      for (int i = 0; i < kCount; ++i, from = opaque(from + step * epilogue_.residual.pitch)) {
        if (i < rows) sums[i] += lanes.load(from);
      }
    };
    if (adds_before) add_residual();
    if (clamps) {
      DARTER_UNROLL
      for (Vec& sum : sums) sum = clamp(sum);
    }
    if (adds_after) add_residual();
    float* to = y[row] + column;
    DARTER_UNROLL
    for (int i = 0; i < kCount; ++i, to = opaque(to + step * y.pitch)) {
      if (!kShortVectors) will_write(to + 2 * kCount * y.pitch);
      if (i < rows) lanes.store(to, sums[i]);
    }
  }

  // The second stage for `rows` rows of y from `row` on.
  DARTER_INLINE void in_memory(Destination y, int64_t row, int64_t rows, int64_t columns,
                               int64_t step = 1) const {
    if (!has_second_pass) return;
    const Source addend = epilogue_.order == ir::Residual::after ? epilogue_.residual.from(row) : Source{};
    activate(epilogue_.activation, {y[row], step * y.pitch}, {addend.data, step * addend.pitch}, rows,
             columns, {y[row], step * y.pitch});
  }

  bool adds_before, clamps, adds_after, has_second_pass;
  float low = 0, high = kInfinity;

 private:
  Epilogue epilogue_;
};

}  // namespace darter::cpu::DARTER_ISA
