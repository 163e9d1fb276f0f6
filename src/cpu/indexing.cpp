// The primitives that choose elements. Their operands are dense, or for Frames rows.
#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/operation.h"
#include "cpu/scalar.h"

namespace darter::cpu {
namespace {

template <class Bytes>
Operation gather(const Preparation& preparation, const ir::Node& node, ir::Gather op, Bytes bytes) {
  const ir::ValueId x = node.inputs[0], indices = node.inputs[1], y = node.outputs[0];
  const Shape& out = preparation.shape(y);
  const int64_t rows = preparation.shape(x)[1];
  const Split split = preparation.share(out[0] * out[1], out[2] + 16);
  return {"gather", split.parts, 0, [=, per_batch = out[1]](const Frame& frame, int64_t task) {
            const Range range = split[task];
            const auto* const chosen = frame.at<int64_t>(indices);
            auto* const to = frame.at<std::byte>(y);
            for (int64_t i = range.begin, batch = i / per_batch; i < range.end; ++batch) {
              const std::byte* const from = frame.at<std::byte>(x) + batch * rows * bytes;
              for (const int64_t end = std::min((batch + 1) * per_batch, range.end); i < end; ++i) {
                const int64_t index = std::clamp(chosen[i], -rows, rows - 1);
                if (op.pads && index < 0) {
                  std::memset(to + i * bytes, 0, bytes);
                } else {
                  std::memcpy(to + i * bytes, from + (index < 0 ? index + rows : index) * bytes, bytes);
                }
              }
            }
          }};
}

template <class T>
Operation scatter(const Preparation& preparation, const ir::Node& node, ir::Fn merge) {
  const std::vector<ir::ValueId>& ids = node.inputs;
  const ir::ValueId y = node.outputs[0];
  const int64_t width = preparation.shape(y)[1];
  const int64_t count = preparation.shape(ids[ir::Scatter::kIndices])[0];
  // Each task owns some rows and looks at every index, which keeps the updates of a row in order.
  Split split = preparation.share(preparation.shape(y)[0], width);
  split.parts = std::min<int64_t>(split.parts, preparation.threads);
  return {"scatter", split.parts, 0, [=](const Frame& frame, int64_t task) {
            const Range rows = split[task];
            std::copy_n(frame.at<T>(ids[ir::Scatter::kData]) + rows.begin * width, rows.size() * width,
                        frame.at<T>(y) + rows.begin * width);
            for (int64_t m = 0; m < count; ++m) {
              int64_t row = frame.at<int64_t>(ids[ir::Scatter::kIndices])[m];
              if (row < 0) row += split.total;
              if (row < rows.begin || row >= rows.end) continue;
              T* to = frame.at<T>(y) + row * width;
              const T* update = frame.at<T>(ids[ir::Scatter::kUpdates]) + m * width;
              for (int64_t i = 0; i < width; ++i) to[i] = combine(merge, to[i], update[i]);
            }
          }};
}

// Whether one position of a line ranks before another.
template <class T>
struct Ranking {
  const T* line;
  bool largest;

  bool operator()(int64_t first, int64_t second) const {
    const T a = line[first];
    const T b = line[second];
    if (a < b) return !largest;
    if (a > b) return largest;
    if (std::isnan(a) != std::isnan(b)) return std::isnan(a) == largest;
    return first < second;
  }
};

template <class T>
Operation top_k(const Preparation& preparation, const ir::Node& node, const ir::TopK& op) {
  const ir::ValueId x = node.inputs[0];
  const std::vector<ir::ValueId>& outputs = node.outputs;
  const int64_t width = preparation.shape(x).back();
  const Split split = preparation.share(element_count(preparation.shape(x)) / width, width * 4);
  return {"top_k", split.parts, 2 * width, [=](const Frame& frame, int64_t task) {
            auto* order = reinterpret_cast<int64_t*>(frame.scratch);
            for (int64_t row = split[task].begin; row < split[task].end; ++row) {
              const T* line = frame.at<T>(x) + row * width;
              std::iota(order, order + width, 0);
              std::partial_sort(order, order + op.k, order + width, Ranking<T>{line, op.largest});
              for (int64_t i = 0; i < op.k; ++i) {
                frame.at<T>(outputs[0])[row * op.k + i] = line[order[i]];
                frame.at<int64_t>(outputs[1])[row * op.k + i] = order[i];
              }
            }
          }};
}

float shared_length(const float* a, const float* b) {
  return std::min(std::max(a[0], a[2]), std::max(b[0], b[2])) -
         std::max(std::min(a[0], a[2]), std::min(b[0], b[2]));
}

float overlap_ratio(const float* a, const float* b) {
  const float width = shared_length(a, b);
  const float height = shared_length(a + 1, b + 1);
  if (!(width > 0 && height > 0)) return 0;
  const float areas = std::abs((a[2] - a[0]) * (a[3] - a[1])) + std::abs((b[2] - b[0]) * (b[3] - b[1]));
  return width * height / (areas - width * height);
}

// `classes` may be null. The candidates wait in a heap, since most are never reached.
void suppress(const ir::Nms& op, const float* boxes, const float* scores, const int32_t* classes,
              int64_t count, int32_t* heap, int32_t* kept) {
  int32_t* end = heap;
  for (int32_t i = 0; i < count; ++i) {
    if (scores[i] > op.score_threshold) *end++ = i;
  }
  const auto later = [ranking = Ranking<float>{scores, true}](int32_t a, int32_t b) { return ranking(b, a); };
  std::make_heap(heap, end, later);
  int64_t found = 0;
  while (end != heap && found < op.limit) {
    std::pop_heap(heap, end--, later);
    const int64_t candidate = *end;
    const auto suppresses = [&](int64_t other) {
      return (!classes || classes[other] == classes[candidate]) &&
             overlap_ratio(boxes + 4 * other, boxes + 4 * candidate) > op.iou_threshold;
    };
    if (std::none_of(kept, kept + found, suppresses)) kept[found++] = *end;
  }
  std::fill(kept + found, kept + op.limit, -1);
}

}  // namespace

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Gather& op) {
  const int64_t bytes =
      preparation.shape(node.outputs[0])[2] * size_of(preparation.graph().dtype(node.inputs[0]));
  // Along the last axis a row is one float, which is not worth a call.
  return bytes == sizeof(float)
             ? gather(preparation, node, op, std::integral_constant<int64_t, sizeof(float)>())
             : gather(preparation, node, op, bytes);
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Frames& op) {
  const RowsOperand x = preparation.rows(node.inputs[0]), y = preparation.rows(node.outputs[0]);
  const Shape& shape = preparation.shape(x.id);
  const int64_t width = shape[3], channels = shape[4];
  const Split lines = preparation.share(shape[0] * op.count * shape[2], width * op.window.size * channels);
  return {"frames", lines.parts, 0, [=](const Frame& frame, int64_t task) {
            for (int64_t line = lines[task].begin; line < lines[task].end; ++line) {
              int64_t clip = line;
              const int64_t row = take(clip, shape[2]), position = take(clip, op.count);
              for (int tap = 0; tap < op.window.size; ++tap) {
                const int source = op.window.source(static_cast<int>(position), tap);
                const int64_t first = ((clip * shape[1] + source) * shape[2] + row) * width;
                for (int64_t i = 0; i < width; ++i) {
                  float* to = y.destination(frame)[line * width + i] + tap * channels;
                  source >= 0 && source < shape[1] ? std::copy_n(x.source(frame)[first + i], channels, to)
                                                   : std::fill_n(to, channels, 0.0F);
                }
              }
            }
          }};
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Scatter& op) {
  // By ir::Scatter::Merge.
  constexpr ir::Fn kMerges[] = {ir::Fn::identity, ir::Fn::add, ir::Fn::mul, ir::Fn::min, ir::Fn::max};
  const bool floats = is_float(preparation.graph().dtype(node.outputs[0]));
  return (floats ? scatter<float> : scatter<int64_t>)(preparation, node, kMerges[static_cast<int>(op.merge)]);
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::TopK& op) {
  return (is_float(preparation.graph().dtype(node.inputs[0])) ? top_k<float> : top_k<int64_t>)(preparation,
                                                                                               node, op);
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Nms& op) {
  const ir::ValueId boxes = node.inputs[ir::Nms::kBoxes];
  const ir::ValueId scores = node.inputs[ir::Nms::kScores];
  const ir::ValueId classes = node.inputs.size() > ir::Nms::kClasses ? node.inputs[ir::Nms::kClasses] : -1;
  const ir::ValueId y = node.outputs[0];
  const Shape& shape = preparation.shape(scores);
  const int64_t count = shape[2];
  const Split split = preparation.share(shape[0] * shape[1], count * 4);
  return {"nms", split.parts, count, [=, groups = shape[1]](const Frame& frame, int64_t task) {
            for (int64_t group = split[task].begin; group < split[task].end; ++group) {
              const int64_t first_box = group / groups * count;
              suppress(op, frame.at(boxes) + 4 * first_box, frame.at(scores) + group * count,
                       classes < 0 ? nullptr : frame.at<int32_t>(classes) + first_box, count,
                       reinterpret_cast<int32_t*>(frame.scratch), frame.at<int32_t>(y) + group * op.limit);
            }
          }};
}

}  // namespace darter::cpu
