// The primitives that are made of dot products, which are summed in double.
#include <algorithm>
#include <cmath>

#include "base/f8.h"
#include "ref/primitives.h"

namespace darter::ref {
namespace {

// Four sums, because a single one would wait for each addition.
double dot(const double* a, const double* b, int64_t count) {
  double sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    sums[0] += a[i] * b[i];
    sums[1] += a[i + 1] * b[i + 1];
    sums[2] += a[i + 2] * b[i + 2];
    sums[3] += a[i + 3] * b[i + 3];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Array swap_axes(const Array& array, size_t a, size_t b) {
  Shape shape = array.shape();
  Strides strides = array.strides();
  std::swap(shape[a], shape[b]);
  std::swap(strides[a], strides[b]);
  return array.view(shape, strides);
}

Array with_leading_axes_of(const Array& matrices, Shape shape) {
  std::copy(matrices.shape().end() - 2, matrices.shape().end(), shape.end() - 2);
  return broadcast_to(matrices, shape);
}

// The window of one output pixel as [groups, R, S, C / groups], with zeros for the padding.
void read_patch(const ir::Conv& op, const ir::ConvSizes& size, const float* x, int64_t pixel, double* patch) {
  const ir::Window& window = op.window;
  const int64_t n = pixel / size.q / size.p;
  const int64_t top = pixel / size.q % size.p * window.stride[0] - window.pad_begin[0];
  const int64_t left = pixel % size.q * window.stride[1] - window.pad_begin[1];
  const int64_t channels = size.c / op.groups;
  for (int64_t group = 0; group < op.groups; ++group) {
    for (int64_t r = 0; r < window.size[0]; ++r) {
      for (int64_t s = 0; s < window.size[1]; ++s) {
        const int64_t h = top + r * window.dilation[0];
        const int64_t w = left + s * window.dilation[1];
        const bool inside = h >= 0 && h < size.h && w >= 0 && w < size.w;
        for (int64_t c = group * channels; c < (group + 1) * channels; ++c) {
          *patch++ = inside ? x[((n * size.h + h) * size.w + w) * size.c + c] : 0;
        }
      }
    }
  }
}

ir::ConvSizes sizes_of(const ir::Conv& op, const Shape& x, const Shape& y) {
  if (!op.window.is_pointwise()) return {x[0], x[1], x[2], x[3], y[1], y[2], y[3]};
  const int64_t pixels = element_count(y) / y.back();
  return {1, 1, pixels, x.back(), 1, pixels, y.back()};
}

void convert(std::vector<float>& values, ir::Fn fn, const ir::Grid& grid) {
  if (!grid) return;
  for (float& value : values)
    value = apply({.fn = fn, .a = grid.step, .b = static_cast<float>(grid.zero)}, value);
}

// One time step of one sequence. `extra` is the LSTM's cell, which is updated, or the GRU's hidden bias.
void step(ir::Recurrent::Kind kind, const double* gates, const double* weights, int64_t hidden, double* state,
          double* extra) {
  const std::vector<double> before(state, state + hidden);
  const auto product = [&](int gate, int64_t i, const std::vector<double>& vector) {
    return dot(weights + (gate * hidden + i) * hidden, vector.data(), hidden);
  };
  const auto sum = [&](int gate, int64_t i) { return gates[gate * hidden + i] + product(gate, i, before); };
  if (kind == ir::Recurrent::Kind::lstm) {
    enum Gate { kInput, kOutput, kForget, kCell };
    for (int64_t i = 0; i < hidden; ++i) {
      extra[i] = sigmoid(sum(kForget, i)) * extra[i] + sigmoid(sum(kInput, i)) * std::tanh(sum(kCell, i));
      state[i] = sigmoid(sum(kOutput, i)) * std::tanh(extra[i]);
    }
    return;
  }
  enum Gate { kUpdate, kReset, kHidden };
  std::vector<double> reset_state(hidden);
  for (int64_t i = 0; i < hidden; ++i) reset_state[i] = sigmoid(sum(kReset, i)) * before[i];
  for (int64_t i = 0; i < hidden; ++i) {
    const double recurrent = kind == ir::Recurrent::Kind::gru
                                 ? product(kHidden, i, reset_state) + extra[i]
                                 : sigmoid(sum(kReset, i)) * (product(kHidden, i, before) + extra[i]);
    const double update = sigmoid(sum(kUpdate, i));
    state[i] = (1 - update) * std::tanh(gates[kHidden * hidden + i] + recurrent) + update * before[i];
  }
}

}  // namespace

Outputs compute(const ir::Conv& op, Inputs in, const ir::Type& result) {
  const ir::ConvSizes size = sizes_of(op, in[ir::Conv::kX].shape(), result.shape);
  std::vector<float> x = in[ir::Conv::kX].floats();
  std::vector<double> weights = elements<double>(in[ir::Conv::kWeights]);
  if (op.is_f8()) {
    for (double& weight : weights) weight = from_f8(static_cast<uint8_t>(static_cast<int8_t>(weight)));
  }
  const std::vector<float> scale = in[ir::Conv::kScale].floats();
  const std::vector<float> bias = in[ir::Conv::kBias].floats();
  std::vector<float> y = op.residual == ir::Residual::none ? std::vector<float>(element_count(result.shape))
                                                           : in[ir::Conv::kResidual].floats();
  const ir::Link activation{.fn = op.activation.fn, .a = op.activation.a, .b = op.activation.b};
  if (op.integer) {
    convert(x, ir::Fn::dequantise, {1, op.integer->x_zero});
    convert(y, ir::Fn::dequantise, op.integer->residual);
  }
  const int64_t depth = in[ir::Conv::kWeights].size() / size.k;
  const int64_t filters_per_group = size.k / op.groups;
  std::vector<double> patch(op.groups * depth);
  for (int64_t pixel = 0; pixel < size.n * size.p * size.q; ++pixel) {
    read_patch(op, size, x.data(), pixel, patch.data());
    for (int64_t k = 0; k < size.k; ++k) {
      const double sum = dot(patch.data() + k / filters_per_group * depth, weights.data() + k * depth, depth);
      const auto value = static_cast<float>(sum * scale[k] + bias[k]);
      float& out = y[pixel * size.k + k];
      out = op.residual == ir::Residual::after ? apply(activation, value) + out
                                               : apply(activation, value + out);
    }
  }
  if (op.integer) convert(y, ir::Fn::quantise, op.integer->y);
  return {make_array(result, y)};
}

Outputs compute(const ir::MatMul& /*op*/, Inputs in, const ir::Type& result) {
  const size_t rank = result.shape.size();
  const int64_t rows = result.shape[rank - 2];
  const int64_t columns = result.shape[rank - 1];
  const int64_t depth = in[0].shape().back();
  const auto a = elements<double>(with_leading_axes_of(in[0], result.shape));
  const auto b = elements<double>(swap_axes(with_leading_axes_of(in[1], result.shape), rank - 2, rank - 1));
  std::vector<double> y(element_count(result.shape));
  for (int64_t i = 0; i < y.size(); ++i) {
    const int64_t row = i / columns;
    y[i] = dot(a.data() + row * depth, b.data() + (row / rows * columns + i % columns) * depth, depth);
  }
  return {make_array(result, y)};
}

Outputs compute(const ir::Attention& op, Inputs in, const ir::Type& result) {
  using ir::Attention;
  const auto product = [](const Array& a, const Array& b) {
    const ir::Type type{DType::f32, {a.shape()[0], a.shape()[1], a.shape()[2], b.shape()[3]}};
    return compute(ir::MatMul{}, std::vector{a, b}, type)[0];
  };
  if (in[Attention::kValue].size() == 0) return {Array::full(result.dtype, result.shape, 0)};
  const Array scores =
      product(swap_axes(in[Attention::kQuery], 1, 2), swap_axes(swap_axes(in[Attention::kKey], 1, 2), 2, 3));
  const ir::Type type{DType::f32, scores.shape()};
  std::vector<float> bias{0};
  if (in.size() > Attention::kBias) {
    Shape period = type.shape;
    period[0] = in[Attention::kBias].shape()[0];
    bias = broadcast_to(in[Attention::kBias], period).floats();
  }
  const std::span<float> values = scores.values<float>();
  for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] * op.scale + bias[i % bias.size()];
  const Array weights = compute(ir::Softmax{.axis = 3}, {&scores, 1}, type)[0];
  return {swap_axes(product(weights, swap_axes(in[Attention::kValue], 1, 2)), 1, 2).dense()};
}

Outputs compute(const ir::Recurrent& op, Inputs in, const ir::Type& result) {
  using ir::Recurrent;
  const bool lstm = op.kind == Recurrent::Kind::lstm;
  const int64_t batch = result.shape[1];
  const int64_t hidden = result.shape[2];
  const auto gates = elements<double>(in[Recurrent::kGates]);
  const auto weights = elements<double>(in[Recurrent::kWeights]);
  auto state = elements<double>(in[Recurrent::kState]);
  auto extra = elements<double>(in[Recurrent::kCellOrBias]);
  std::vector<double> states;
  for (int64_t t = 0; t < result.shape[0]; ++t) {
    for (int64_t b = 0; b < batch; ++b) {
      step(op.kind, gates.data() + (t * batch + b) * in[Recurrent::kGates].shape()[2], weights.data(), hidden,
           state.data() + b * hidden, extra.data() + (lstm ? b * hidden : 0));
    }
    states.insert(states.end(), state.begin(), state.end());
  }
  Outputs outputs{make_array(result, states)};
  if (lstm) outputs.push_back(make_array({DType::f32, {batch, hidden}}, extra));
  return outputs;
}

}  // namespace darter::ref
