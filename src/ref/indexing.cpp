// The primitives that choose and move elements.
#include <algorithm>
#include <numeric>

#include "ref/arithmetic.h"
#include "ref/primitives.h"

namespace darter::ref {
namespace {

template <class T>
T merged(ir::Scatter::Merge merge, T present, T update) {
  using Merge = ir::Scatter::Merge;
  switch (merge) {
    case Merge::add: return plus(present, update);
    case Merge::mul: return times(present, update);
    case Merge::min: return smaller(present, update);
    case Merge::max: return larger(present, update);
    default: return update;
  }
}

template <class T>
Array scatter(const ir::Scatter& op, Inputs in, const ir::Type& result) {
  std::vector<T> y = elements<T>(in[ir::Scatter::kData]);
  const std::vector<T> updates = elements<T>(in[ir::Scatter::kUpdates]);
  const std::vector<int64_t> indices = in[ir::Scatter::kIndices].ints();
  const int64_t rows = result.shape[0];
  const int64_t width = result.shape[1];
  for (int64_t m = 0; m < indices.size(); ++m) {
    const int64_t row = indices[m] < 0 ? indices[m] + rows : indices[m];
    if (row < 0 || row >= rows) continue;
    for (int64_t c = 0; c < width; ++c) {
      y[row * width + c] = merged(op.merge, y[row * width + c], updates[m * width + c]);
    }
  }
  return make_array(result, y);
}

// The positions of a line's values, in order. NaN is the largest, and ties keep their order.
template <class T>
std::vector<int64_t> ranking(const T* line, int64_t count, bool largest) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  const auto less = [](T a, T b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return largest ? less(line[b], line[a]) : less(line[a], line[b]);
  });
  return order;
}

template <class T>
Outputs top_k(const ir::TopK& op, const Array& input, const ir::Type& result) {
  const std::vector<T> x = elements<T>(input);
  const int64_t width = input.shape().back();
  std::vector<T> values;
  std::vector<int64_t> positions;
  for (int64_t start = 0; start < x.size(); start += width) {
    const std::vector<int64_t> order = ranking(&x[start], width, op.largest);
    for (int64_t i = 0; i < op.k; ++i) {
      values.push_back(x[start + order[i]]);
      positions.push_back(order[i]);
    }
  }
  return {make_array(result, values), make_array({DType::i64, result.shape}, positions)};
}

float intersection_over_union(const float* a, const float* b) {
  const auto overlap = [&](int axis) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    return std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
  };
  const auto area = [](const float* box) { return std::abs((box[2] - box[0]) * (box[3] - box[1])); };
  const float intersection = overlap(0) * overlap(1);
  return intersection > 0 ? intersection / (area(a) + area(b) - intersection) : 0;
}

}  // namespace

Outputs compute(const ir::Concat& op, Inputs in, const ir::Type& result) {
  const Array y(result.dtype, result.shape);
  const int64_t outer = split_at(result.shape, op.axis, op.axis).outer;
  size_t start = 0;
  for (const Array& input : in) {
    const Array part = input.to(result.dtype);
    const size_t bytes = part.bytes() / outer;
    for (int64_t i = 0; i < outer; ++i) {
      std::copy_n(part.data() + i * bytes, bytes, y.data() + i * (y.bytes() / outer) + start);
    }
    start += bytes;
  }
  return {y};
}

Outputs compute(const ir::Gather& op, Inputs in, const ir::Type& result) {
  const Array y(result.dtype, result.shape);
  const Array data = in[0].dense();
  const std::vector<int64_t> indices = in[1].ints();
  const int64_t rows = data.shape()[1];
  const int64_t bytes = result.shape[2] * size_of(result.dtype);
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t row = std::clamp<int64_t>(indices[i] < 0 ? indices[i] + rows : indices[i], 0, rows - 1);
    std::copy_n(data.data() + (i / result.shape[1] * rows + row) * bytes, bytes, y.data() + i * bytes);
    if (op.pads && indices[i] < 0) std::fill_n(y.data() + i * bytes, bytes, std::byte{0});
  }
  return {y};
}

Outputs compute(const ir::Frames& op, Inputs in, const ir::Type& result) {
  const std::vector<float> x = elements<float>(in[0]);
  const Shape& shape = in[0].shape();
  const int64_t pixels = shape[2] * shape[3], channels = shape[4];
  std::vector<float> y;
  for (int64_t image = 0; image < result.shape[0]; ++image) {
    for (int64_t i = 0; i < pixels * op.window.size; ++i) {
      const int frame =
          op.window.source(static_cast<int>(image % op.count), static_cast<int>(i % op.window.size));
      const int64_t pixel = (image / op.count * shape[1] + frame) * pixels + i / op.window.size;
      for (int64_t c = 0; c < channels; ++c)
        y.push_back(frame >= 0 && frame < shape[1] ? x[pixel * channels + c] : 0);
    }
  }
  return {make_array(result, y)};
}

Outputs compute(const ir::Scatter& op, Inputs in, const ir::Type& result) {
  return {is_float(result.dtype) ? scatter<double>(op, in, result) : scatter<int64_t>(op, in, result)};
}

Outputs compute(const ir::TopK& op, Inputs in, const ir::Type& result) {
  return is_float(result.dtype) ? top_k<double>(op, in[0], result) : top_k<int64_t>(op, in[0], result);
}

Outputs compute(const ir::Nms& op, Inputs in, const ir::Type& result) {
  using ir::Nms;
  const std::vector<float> boxes = in[Nms::kBoxes].floats();
  const std::vector<float> scores = in[Nms::kScores].floats();
  const std::vector<int64_t> classes =
      in.size() > Nms::kClasses ? in[Nms::kClasses].ints() : std::vector<int64_t>(boxes.size() / 4);
  const int64_t count = in[Nms::kScores].shape()[2];
  std::vector<int64_t> y;
  for (int64_t group = 0; group < result.shape[0] * result.shape[1]; ++group) {
    const int64_t first = group / result.shape[1] * count;
    std::vector<int64_t> kept;
    for (const int64_t box : ranking(scores.data() + group * count, count, true)) {
      const auto suppresses = [&](int64_t better) {
        return classes[first + better] == classes[first + box] &&
               intersection_over_union(&boxes[(first + better) * 4], &boxes[(first + box) * 4]) >
                   op.iou_threshold;
      };
      if (kept.size() < op.limit && scores[group * count + box] > op.score_threshold &&
          std::none_of(kept.begin(), kept.end(), suppresses)) {
        kept.push_back(box);
      }
    }
    kept.resize(op.limit, -1);
    y.insert(y.end(), kept.begin(), kept.end());
  }
  return {make_array(result, y)};
}

}  // namespace darter::ref
