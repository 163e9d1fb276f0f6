// The primitives that work on one line of a tensor at a time. Floats are summed in double.
#include <limits>
#include <numeric>

#include "ref/arithmetic.h"
#include "ref/primitives.h"

namespace darter::ref {
namespace {

// Hands `change` each line along the axes first..last. What it leaves there is the result's line.
template <class T, class Change>
Array map_lines(const Array& input, int first, int last, const ir::Type& result, Change change) {
  const std::vector<T> x = elements<T>(input);
  const AxisSplit split = split_at(input.shape(), first, last);
  std::vector<T> y(element_count(result.shape));
  std::vector<T> line;
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t inner = 0; inner < split.inner; ++inner) {
      line.resize(split.extent);
      for (size_t i = 0; i < line.size(); ++i) line[i] = x[(outer * line.size() + i) * split.inner + inner];
      change(line);
      for (size_t i = 0; i < line.size(); ++i) y[(outer * line.size() + i) * split.inner + inner] = line[i];
    }
  }
  return make_array(result, y);
}

// The extremes of no elements: what is beyond every value of the type.
template <class T>
std::pair<T, T> range_of(DType dtype) {
  using Limits = std::numeric_limits<T>;
  if constexpr (Limits::has_infinity) return {-Limits::infinity(), Limits::infinity()};
  switch (dtype) {
    case DType::boolean: return {0, 1};
    case DType::i8: return {INT8_MIN, INT8_MAX};
    case DType::u8: return {0, UINT8_MAX};
    case DType::i32: return {INT32_MIN, INT32_MAX};
    default: return {Limits::min(), Limits::max()};
  }
}

template <class T>
T position_of_extreme(const std::vector<T>& line, bool largest) {
  size_t best = 0;
  for (size_t i = 1; i < line.size() && !std::isnan(line[best]); ++i) {
    if (std::isnan(line[i]) || (largest ? line[i] > line[best] : line[i] < line[best])) best = i;
  }
  return static_cast<T>(best);
}

template <class T>
T reduce(ir::Reduce::Kind kind, const std::vector<T>& line, DType dtype) {
  using Kind = ir::Reduce::Kind;
  const auto fold = [&](T start, T (*merge)(T, T)) {
    return std::accumulate(line.begin(), line.end(), start, merge);
  };
  switch (kind) {
    case Kind::sum: return fold(0, plus);
    case Kind::mean:
      return std::is_integral_v<T> && line.empty() ? 0 : fold(0, plus) / static_cast<T>(line.size());
    case Kind::product: return fold(1, times);
    case Kind::min: return fold(range_of<T>(dtype).second, smaller<T>);
    case Kind::max: return fold(range_of<T>(dtype).first, larger<T>);
    default: return position_of_extreme(line, kind == Kind::arg_max);
  }
}

template <class T>
Array reduce(const ir::Reduce& op, const Array& x, const ir::Type& result) {
  return map_lines<T>(x, op.first, op.last, result,
                      [&](std::vector<T>& line) { line = {reduce(op.kind, line, x.dtype())}; });
}

template <class T>
Array scan(const ir::Scan& op, const Array& x, const ir::Type& result) {
  return map_lines<T>(x, op.axis, op.axis, result, [&](std::vector<T>& line) {
    T sum = 0;
    for (size_t i = 0; i < line.size(); ++i) {
      T& value = line[op.reverse ? line.size() - 1 - i : i];
      const T before = sum;
      sum = plus(sum, value);
      value = op.exclusive ? before : sum;
    }
  });
}

}  // namespace

Outputs compute(const ir::Reduce& op, Inputs in, const ir::Type& result) {
  return {is_float(in[0].dtype()) ? reduce<double>(op, in[0], result) : reduce<int64_t>(op, in[0], result)};
}

Outputs compute(const ir::Scan& op, Inputs in, const ir::Type& result) {
  return {is_float(in[0].dtype()) ? scan<double>(op, in[0], result) : scan<int64_t>(op, in[0], result)};
}

Outputs compute(const ir::Norm& op, Inputs in, const ir::Type& result) {
  const std::vector<float> scale = in[ir::Norm::kScale].floats();
  const std::vector<float> bias = in[ir::Norm::kBias].floats();
  const int axis = static_cast<int>(result.shape.size()) - 1;
  return {map_lines<double>(in[ir::Norm::kX], axis, axis, result, [&](std::vector<double>& line) {
    const double mean = op.centred ? reduce(ir::Reduce::Kind::mean, line, DType::f64) : 0;
    double squares = 0;
    for (const double value : line) squares += (value - mean) * (value - mean);
    const double deviation = std::sqrt(squares / static_cast<double>(line.size()) + op.epsilon);
    for (size_t i = 0; i < line.size(); ++i) line[i] = (line[i] - mean) / deviation * scale[i] + bias[i];
  })};
}

Outputs compute(const ir::GroupNorm& op, Inputs in, const ir::Type& result) {
  const std::vector<float> scale = in[ir::Norm::kScale].floats();
  const std::vector<float> bias = in[ir::Norm::kBias].floats();
  const ir::Link activation{.fn = op.activation.fn, .a = op.activation.a, .b = op.activation.b};
  const auto group_of = [&](size_t i) { return i % scale.size() / (scale.size() / op.groups); };
  return {map_lines<double>(in[ir::Norm::kX], 1, 2, result, [&](std::vector<double>& image) {
    const double count = static_cast<double>(image.size()) / op.groups;
    std::vector<double> means(op.groups), variances(op.groups);
    for (size_t i = 0; op.centred && i < image.size(); ++i) means[group_of(i)] += image[i] / count;
    for (size_t i = 0; i < image.size(); ++i) {
      image[i] -= means[group_of(i)];
      variances[group_of(i)] += image[i] * image[i] / count;
    }
    for (size_t i = 0; i < image.size(); ++i) {
      const double standard = image[i] / std::sqrt(variances[group_of(i)] + op.epsilon);
      image[i] =
          apply(activation, static_cast<float>(standard * scale[i % scale.size()] + bias[i % scale.size()]));
    }
  })};
}

Outputs compute(const ir::Softmax& op, Inputs in, const ir::Type& result) {
  return {map_lines<double>(in[0], op.axis, op.axis, result, [&](std::vector<double>& line) {
    const double largest = reduce(ir::Reduce::Kind::max, line, DType::f64);
    double sum = 0;
    for (const double value : line) sum += std::exp(value - largest);
    for (double& value : line)
      value = op.log ? value - largest - std::log(sum) : std::exp(value - largest) / sum;
  })};
}

}  // namespace darter::ref
