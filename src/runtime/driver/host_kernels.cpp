#include "runtime/driver/host_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ref/evaluate.h"

namespace darter::runtime {
namespace {

using ir::Fn;
using Inputs = std::span<const Array>;

template <class T>
T* elements(const Array& array) {
  return reinterpret_cast<T*>(array.data());
}

// An operand of a Map: dense, or one number for all.
template <class T>
struct Operand {
  Operand(const Array& array, const Shape& shape)
      : single(array.size() == 1),
        held((single ? array : array.view(shape, broadcast_strides(array.shape(), array.strides(), shape)))
                 .to(dtype_of<T>())) {}
  bool single;
  Array held;
};

template <class T, class Function>
Array combined(Inputs in, const ir::Type& type, Function function) {
  using Result = decltype(function(T{}, T{}));
  const Operand<T> first(in[0], type.shape);
  const Operand<T> second = in.size() > 1 ? Operand<T>(in[1], type.shape) : first;
  const Array result(dtype_of<Result>(), type.shape);
  const T *x = elements<T>(first.held), *y = elements<T>(second.held);
  Result* __restrict out = elements<Result>(result);
  const int64_t count = result.size();
  if (second.single) {
    for (int64_t i = 0; i < count; ++i) out[i] = function(x[i], y[0]);
  } else if (first.single) {
    for (int64_t i = 0; i < count; ++i) out[i] = function(x[0], y[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = function(x[i], y[i]);
  }
  return result.to(type.dtype);
}

// Both give NaN for a NaN.
float smaller(float x, float y) { return x < y || x != x ? x : y; }
float larger(float x, float y) { return x > y || x != x ? x : y; }

Array map_floats(const ir::Link& link, Inputs in, const ir::Type& type) {
  const auto each = [&](auto function) { return combined<float>(in, type, function); };
  switch (link.fn) {
    case Fn::add: return each([](float x, float y) { return x + y; });
    case Fn::sub: return each([](float x, float y) { return x - y; });
    case Fn::mul: return each([](float x, float y) { return x * y; });
    case Fn::div: return each([](float x, float y) { return x / y; });
    case Fn::min: return each([](float x, float y) { return smaller(x, y); });
    case Fn::max: return each([](float x, float y) { return larger(x, y); });
    case Fn::less: return each([](float x, float y) { return x < y; });
    case Fn::less_equal: return each([](float x, float y) { return x <= y; });
    case Fn::clip: return each([a = link.a, b = link.b](float x, float) { return smaller(larger(x, a), b); });
    case Fn::exp: return each([](float x, float) { return std::exp(x); });
    default: return {};
  }
}

Array compute(const ir::Map& op, Inputs in, const ir::Type& type) {
  if (op.integer || op.links.size() != 1) return {};
  const ir::Link& link = op.links[0];
  const bool in_order = in.size() == 1 || (in.size() == 2 && link.y == 1 && !link.swapped);
  return in_order ? map_floats(link, in, type) : Array();
}

Array compute(const ir::Concat& op, Inputs in, const ir::Type& type) {
  Array result(type.dtype, type.shape);
  int64_t start = 0;
  for (const Array& part : in) {
    copy_elements(part.dtype() == type.dtype ? part : part.to(type.dtype),
                  result.view(part.shape(), result.strides(), start * result.strides()[op.axis]));
    start += part.shape()[op.axis];
  }
  return result;
}

template <size_t kBytes>
void gather_rows(const std::byte* rows, int64_t count, const int64_t* indices, int64_t wanted, size_t bytes,
                 std::byte* out) {
  if constexpr (kBytes > 0) bytes = kBytes;
  for (int64_t i = 0; i < wanted; ++i) {
    const int64_t index = std::clamp(indices[i], -count, count - 1);
    std::memcpy(out + i * bytes, rows + (index < 0 ? index + count : index) * bytes, bytes);
  }
}

Array compute(const ir::Gather& /*op*/, Inputs in, const ir::Type& type) {
  Array result(type.dtype, type.shape);
  const Array data = in[0].dense(), indices = in[1].to(DType::i64);
  const int64_t count = data.shape()[1], wanted = type.shape[1];
  const size_t bytes = type.shape[2] * size_of(type.dtype);
  const auto kernel = bytes == 4    ? gather_rows<4>
                      : bytes == 8  ? gather_rows<8>
                      : bytes == 16 ? gather_rows<16>
                                    : gather_rows<0>;
  for (int64_t batch = 0; batch < type.shape[0]; ++batch) {
    kernel(data.data() + batch * count * bytes, count, elements<int64_t>(indices) + batch * wanted, wanted,
           bytes, result.data() + batch * wanted * bytes);
  }
  return result;
}

// Each input row is resampled once, and the output's rows are blended from those.
Array compute(const ir::Resize& /*op*/, Inputs in, const ir::Type& type) {
  const Array x = in[ir::Resize::kX].to(DType::f32);
  const std::vector<int64_t> rows = in[ir::Resize::kRows].ints(), columns = in[ir::Resize::kColumns].ints();
  const std::vector<float> row_weights = in[ir::Resize::kRowWeights].floats();
  const std::vector<float> column_weights = in[ir::Resize::kColumnWeights].floats();
  const int64_t height = x.shape()[1], width = x.shape()[2], channels = x.shape()[3];
  const int64_t row_taps = in[ir::Resize::kRows].shape()[1],
                column_taps = in[ir::Resize::kColumns].shape()[1];
  const int64_t line = type.shape[2] * channels;
  Array result = Array::full(DType::f32, type.shape, 0);
  std::vector<float> lines;
  for (int64_t image = 0; image < type.shape[0]; ++image) {
    lines.assign(height * line, 0);
    for (int64_t row = 0; row < height; ++row) {
      const float* from = elements<float>(x) + (image * height + row) * width * channels;
      for (int64_t pixel = 0, tap = 0; pixel < type.shape[2]; ++pixel) {
        float* to = &lines[row * line + pixel * channels];
        for (; tap < (pixel + 1) * column_taps; ++tap) {
          for (int64_t c = 0; c < channels; ++c)
            to[c] += column_weights[tap] * from[columns[tap] * channels + c];
        }
      }
    }
    for (int64_t tap = 0; tap < rows.size(); ++tap) {
      float* __restrict to = elements<float>(result) + (image * type.shape[1] + tap / row_taps) * line;
      const float* from = &lines[rows[tap] * line];
      for (int64_t i = 0; i < line; ++i) to[i] += row_weights[tap] * from[i];
    }
  }
  return result;
}

template <class Op>
Array compute(const Op& /*op*/, Inputs /*in*/, const ir::Type& /*type*/) {
  return {};
}

// Sorts integers whose order is that of the values, and among equal values that of their positions.
std::vector<Array> top_k(const ir::TopK& op, const Array& input, const Shape& shape) {
  const Array x = input.to(DType::f32), values(DType::f32, shape), positions(DType::i64, shape);
  const int64_t width = x.shape().back();
  std::vector<uint64_t> keys(width);
  for (int64_t line = 0; line < x.size() / width; ++line) {
    const float* from = elements<float>(x) + line * width;
    for (int64_t i = 0; i < width; ++i) {
      const auto bits = std::bit_cast<uint32_t>(from[i] + 0.0F);  // Minus zero ties with zero.
      const uint32_t rising = from[i] != from[i] ? UINT32_MAX : bits >> 31 != 0 ? ~bits : bits | 1U << 31;
      keys[i] = uint64_t{op.largest ? ~rising : rising} << 32 | i;
    }
    std::nth_element(keys.begin(), keys.begin() + op.k - 1, keys.end());
    std::sort(keys.begin(), keys.begin() + op.k);
    for (int64_t i = 0; i < op.k; ++i) {
      const auto position = static_cast<uint32_t>(keys[i]);
      elements<float>(values)[line * op.k + i] = from[position];
      elements<int64_t>(positions)[line * op.k + i] = position;
    }
  }
  return {values, positions};
}

template <class T>
void copy_line(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step, int64_t count) {
  constexpr int64_t kSize = sizeof(T);
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * kSize);
  } else if (from_step == 0 && to_step == 1) {
    T value;
    std::memcpy(&value, from, kSize);
    std::fill_n(reinterpret_cast<T*>(to), count, value);
  } else {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * to_step * kSize, from + i * from_step * kSize, kSize);
  }
}

}  // namespace

void copy_elements(const Array& from, const Array& to) {
  if (from.size() == 0) return;
  Shape shape = from.shape();
  std::array strides{from.strides(), to.strides()};
  coalesce(shape, strides);
  const int64_t size = size_of(from.dtype());
  const auto kernel = size == 1   ? copy_line<uint8_t>
                      : size == 2 ? copy_line<uint16_t>
                      : size == 4 ? copy_line<uint32_t>
                                  : copy_line<uint64_t>;
  Shape index(shape.size());
  int64_t source = 0, target = 0;
  for (int64_t lines = from.size() / shape.back(); lines > 0; --lines) {
    kernel(from.data() + source * size, strides[0].back(), to.data() + target * size, strides[1].back(),
           shape.back());
    for (size_t axis = shape.size() - 1; axis-- > 0;) {
      const int64_t step = ++index[axis] < shape[axis] ? 1 : 1 - std::exchange(index[axis], 0);
      source += step * strides[0][axis];
      target += step * strides[1][axis];
      if (index[axis] != 0) break;
    }
  }
}

std::vector<Array> evaluate_on_host(const ir::Graph& graph, const ir::Node& node, Inputs inputs) {
  const ir::Type& type = graph.values[node.outputs[0]].type;
  if (element_count(type.shape) == 0) return ref::evaluate(node.op, inputs);
  const auto* ranking = node.as<ir::TopK>();
  if (ranking != nullptr && type.dtype == DType::f32 && inputs[0].size() <= UINT32_MAX)
    return top_k(*ranking, inputs[0], type.shape);
  Array result = std::visit([&](const auto& op) { return compute(op, inputs, type); }, node.op);
  return result ? std::vector{std::move(result)} : ref::evaluate(node.op, inputs);
}

}  // namespace darter::runtime
