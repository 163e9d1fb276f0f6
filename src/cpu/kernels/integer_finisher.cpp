#include "cpu/kernels/integer_finisher.h"

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/math.h"

namespace darter::cpu::DARTER_ISA {
namespace {

using ir::Fn;
using Stage = IntegerFinisher::Stage;

enum class Form : uint8_t { absent, floats, steps };
// What a stage does to its input besides scaling it. Only `of_floats` reads floats and not i32.
enum class Function : uint8_t { none, of_floats, silu, hard_swish, gelu };

Form form_of(const MixedRows& rows) {
  return rows.data == nullptr ? Form::absent : rows.grid.step != 0 ? Form::steps : Form::floats;
}

template <Function kFunction, Form kResult>
DARTER_INLINE auto function_of(const ir::Activation& activation) {
  if constexpr (kFunction == Function::silu && kResult == Form::steps) {
    return [sigmoid = RoughSigmoid(activation.a)](Vec v) { return v * sigmoid(v); };
  } else if constexpr (kFunction == Function::silu) {
    return [sigmoid = Sigmoid(activation.a)](Vec v) { return v * sigmoid(v); };
  } else if constexpr (kFunction == Function::hard_swish) {
    return [a = splat(activation.a), b = splat(activation.b)](Vec v) { return v * unit_clip(a * v + b); };
  } else if constexpr (kFunction == Function::gelu && kResult == Form::steps) {
    return [](Vec v) { return rough_gelu(v); };
  } else {
    return [](Vec v) { return kFunction == Function::gelu ? gelu(v) : v; };
  }
}

// One vector of columns, in groups of four rows.
template <Function kFunction, Form kResidual, Form kResult>
DARTER_INLINE void finish_column(const Stage& stage, int64_t vector, int64_t count, Source x,
                                 const uint8_t* residual, int64_t residual_pitch, uint8_t* y, int64_t y_pitch,
                                 int64_t groups) {
  constexpr bool kFolds = kFunction == Function::none;
  const auto function = function_of<kFunction, kResult>(stage.function);
  const Lanes lanes(count);
  const Vec scale = stage.scale[vector], bias = stage.bias[vector], factor = splat(stage.residual_factor);
  const Vec unit = stage.unit[vector], low = splat(stage.low), high = splat(stage.high);
  const Ints residual_zero = Ints{} + (kFolds ? 0 : stage.residual.grid.zero);
  const Shorts zero = Shorts{} + static_cast<int16_t>(stage.y.grid.zero);
  const Bytes lowest = Bytes{} + static_cast<uint8_t>(kResult == Form::steps ? stage.low : 0);
  const bool adds_before = kFolds || stage.adds_before;
  for (; groups > 0; --groups, x.data = x[4], y += 4 * y_pitch) {
    // All are read first, since they may be one row, and its result may replace it.
    const Vec sums[] = {load(x[0]), load(x[1]), load(x[2]), load(x[3])};
    Ints steps[4];
    DARTER_UNROLL
    for (int i = 0; i < 4; ++i, residual += residual_pitch) {
      const Vec sum = sums[i];
      Vec v = (kFunction == Function::of_floats ? sum : floats_of(bits_of(sum))) * scale + bias;
      Vec added{};
      if constexpr (kResidual == Form::steps) added = floats_of(load_steps(residual, count) - residual_zero);
      if constexpr (kResidual == Form::floats) added = lanes.load(reinterpret_cast<const float*>(residual));
      if (kResidual != Form::absent && adds_before) v += added * factor;
      v = function(v);
      if (kResidual != Form::absent && !adds_before) v += added * factor;
      if constexpr (kResult == Form::steps) {
        steps[i] = nearest(at_most(kFolds ? v : v * unit, high));
      } else {
        lanes.store(reinterpret_cast<float*>(y + i * y_pitch), kFolds ? at_most(at_least(v, low), high) : v);
      }
    }
    if constexpr (kResult == Form::steps)
      store_quarters(y, y_pitch, larger(pack_steps(steps, zero), lowest), count);
  }
}

template <Function kFunction, Form kResidual, Form kResult>
void finish_rows(const Stage& stage, Source x, const void* residual, void* y, int64_t rows) {
  constexpr int64_t kResidualSize = kResidual == Form::absent ? 0 : kResidual == Form::steps ? 1 : 4;
  constexpr int64_t kResultSize = kResult == Form::steps ? 1 : 4;
  const int64_t residual_pitch = stage.residual.pitch * kResidualSize, y_pitch = stage.y.pitch * kResultSize;
  // A row that is left over makes a group by standing for all four.
  for (int64_t row = 0; row < rows;) {
    const int64_t groups = most((rows - row) / 4, 1), apart = rows - row >= 4 ? 1 : 0;
    for (int64_t column = 0; column < stage.columns; column += kLanes) {
      const auto finish = [&](int64_t count) DARTER_INLINE_LAMBDA {
        finish_column<kFunction, kResidual, kResult>(
            stage, column / kLanes, count, {x[row] + column, x.pitch * apart},
            static_cast<const uint8_t*>(residual) + row * residual_pitch + column * kResidualSize,
            residual_pitch * apart, static_cast<uint8_t*>(y) + row * y_pitch + column * kResultSize,
            y_pitch * apart, groups);
      };
      kLanes > 8 && stage.columns - column < kLanes ? finish(8) : finish(kLanes);
    }
    row += apart != 0 ? 4 * groups : 1;
  }
}

template <Function kFunction>
void choose_kernel(Stage& stage, Form residual, Form result) {
  const auto with = [&]<Form kResult>() {
    if (residual == Form::absent) return finish_rows<kFunction, Form::absent, kResult>;
    return residual == Form::steps ? finish_rows<kFunction, Form::steps, kResult>
                                   : finish_rows<kFunction, Form::floats, kResult>;
  };
  stage.run = result == Form::steps ? with.template operator()<Form::steps>()
                                    : with.template operator()<Form::floats>();
}

// Completes a stage that has its operands and its bounds. Each table may be null.
template <Function kFunction>
void prepare(Stage& stage, const float* scale, const float* bias, const float* factors) {
  const ir::Grid result = stage.y.grid, added = stage.residual.grid;
  const Form residual = form_of(stage.residual);
  choose_kernel<kFunction>(stage, residual, result.step != 0 ? Form::steps : Form::floats);
  const float unit = result.step != 0 ? 1 / result.step : 1;
  if (result.step != 0) {
    const auto zero = static_cast<float>(result.zero);
    // The upper bound applies before the rounding, which it keeps from overflowing, and the lower after it.
    stage.high = nearest_step(splat(stage.high * unit), zero)[0] - zero;
    stage.low = nearest_step(splat(stage.low * unit), zero)[0];
  }
  // With no function in the way, the unit and the residual's zero point fold into the tables.
  constexpr bool kFolds = kFunction == Function::none;
  const float folded = kFolds ? unit : 1;
  stage.residual_factor = residual == Form::steps ? added.step * folded : folded;
  const float offset =
      kFolds && residual == Form::steps ? stage.residual_factor * static_cast<float>(added.zero) : 0;
  for (int64_t i = 0; i * kLanes < stage.columns; ++i) {
    stage.scale[i] = (scale ? load(scale + i * kLanes) : splat(1)) * folded;
    stage.bias[i] = (bias ? load(bias + i * kLanes) : Vec{}) * folded - offset;
    stage.unit[i] = (factors ? load(factors + i * kLanes, stage.columns - i * kLanes) : splat(1)) * unit;
  }
}

}  // namespace

IntegerFinisher::IntegerFinisher(const IntegerEpilogue& epilogue, int64_t columns) {
  const ir::Activation& activation = epilogue.activation;
  last_.columns = columns;
  last_.residual = epilogue.residual;
  last_.y = epilogue.y;
  last_.adds_before = epilogue.order == ir::Residual::before;
  last_.function = activation;
  const float *scale = epilogue.scale, *bias = epilogue.bias, *factors = epilogue.factors;
  const bool clamps = activation.fn == Fn::relu || activation.fn == Fn::clip;
  if (!factors && (activation.fn == Fn::identity || (clamps && epilogue.order != ir::Residual::after))) {
    if (clamps) last_.low = activation.fn == Fn::clip ? __builtin_fminf(activation.a, activation.b) : 0;
    if (activation.fn == Fn::clip) last_.high = activation.b;
    prepare<Function::none>(last_, scale, bias, factors);
  } else if (activation.fn == Fn::silu) {
    prepare<Function::silu>(last_, scale, bias, factors);
  } else if (activation.fn == Fn::hard_swish) {
    prepare<Function::hard_swish>(last_, scale, bias, factors);
  } else if (activation.fn == Fn::gelu) {
    prepare<Function::gelu>(last_, scale, bias, factors);
  } else {
    between_ = activation;
    to_floats_.columns = columns;
    to_floats_.y.pitch = parts_of(columns, kLanes) * kLanes;
    if (last_.adds_before) {
      to_floats_.residual = last_.residual;
      last_.residual = {};
    }
    prepare<Function::none>(to_floats_, scale, bias, nullptr);
    prepare<Function::of_floats>(last_, nullptr, nullptr, factors);
  }
}

void IntegerFinisher::operator()(Destination sums, int64_t first_row, int64_t rows) const {
  const Source x{sums.data, sums.pitch};
  if (to_floats_.run) {
    to_floats_.run(to_floats_, x, to_floats_.residual.at(first_row, 0), sums.data, rows);
    activate(between_, x, {}, rows, last_.columns, sums);
  }
  last_.run(last_, x, last_.residual.at(first_row, 0), last_.y.at(first_row, 0), rows);
}

}  // namespace darter::cpu::DARTER_ISA
