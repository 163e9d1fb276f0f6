// The primitives that make each output pixel from a few input pixels, with vectors across the channels.
#include <array>
#include <cmath>
#include <cstring>

#include "base/format.h"
#include "cpu/enlarge.h"
#include "cpu/operation.h"

namespace darter::cpu {
namespace {

using Mode = ir::GridSample::Mode;
using Padding = ir::GridSample::Padding;

// Tasks of work(frame, image, line) over the lines of the node's output.
template <class Work>
Operation over_output_lines(const Preparation& preparation, const ir::Node& node, const char* kernel,
                            int64_t scratch_floats, Work work) {
  const Shape& shape = preparation.shape(node.outputs[0]);
  const Split split = preparation.share(shape[0] * shape[1], shape[2] * shape[3] * 4);
  return {kernel, split.parts, scratch_floats, [=, height = shape[1]](const Frame& frame, int64_t task) {
            for (int64_t line = split[task].begin; line < split[task].end; ++line)
              work(frame, line / height, line % height);
          }};
}

// With the pitch in words, also for u8.
RowsOperand word_rows(const Preparation& preparation, ir::ValueId id) {
  return {id, preparation.layout.pitch(id) * size_of(preparation.graph().dtype(id)) / 4};
}

Operation resize_bytes(const Preparation& preparation, const ir::Node& node) {
  const RowsOperand x = word_rows(preparation, node.inputs[0]), y = word_rows(preparation, node.outputs[0]);
  const Shape &in = preparation.shape(x.id), &out = preparation.shape(y.id);
  const ir::ValueId rows = node.inputs[ir::Resize::kRows], columns = node.inputs[ir::Resize::kColumns];
  return over_output_lines(
      preparation, node, "resize_u8", 0, [=](const Frame& frame, int64_t image, int64_t line) {
        const Source from = x.source(frame).from((image * in[1] + frame.at<int32_t>(rows)[line]) * in[2]);
        const Destination to = y.destination(frame).from((image * out[1] + line) * out[2]);
        for (int64_t pixel = 0; pixel < out[2]; ++pixel)
          std::memcpy(to[pixel], from[frame.at<int32_t>(columns)[pixel]], in[3]);
      });
}

// An axis that a window leaves as it is.
Axis each_of(int64_t pixels) { return {1, 1, 1, 0, pixels, pixels}; }

// The vertical half of a pool. A line without gaps is one pixel of many channels.
Sliding columns_of(Sliding sliding, Destination y) {
  const int64_t joined = sliding.x.pitch == sliding.channels ? sliding.horizontal.input : 1;
  sliding.horizontal = each_of(sliding.horizontal.input / joined);
  sliding.channels *= joined;
  sliding.x.pitch *= joined;
  sliding.y = y;
  return sliding;
}

// The taps of a grid point along one axis that fall on the image.
class GridTaps {
 public:
  GridTaps(const ir::GridSample& op, float normalised, int64_t extent)
      : op_(op), extent_(static_cast<float>(extent)) {
    const float centre =
        op.align_corners ? (normalised + 1) / 2 * (extent_ - 1) : ((normalised + 1) * extent_ - 1) / 2;
    const double base = std::floor(centre);
    const auto t = static_cast<float>(centre - base);
    if (op.mode == Mode::nearest) {
      add(std::nearbyint(pad(centre)), 1);
    } else if (op.mode == Mode::linear) {
      add(base, 1 - t);
      add(base + 1, t);
    } else {
      // Keys' kernel with a = -0.75, within and beyond one pixel.
      const auto inner = [](float d) { return (1.25F * d - 2.25F) * d * d + 1; };
      const auto outer = [](float d) { return -0.75F * (d - 1) * (d - 2) * (d - 2); };
      add(base - 1, outer(t + 1));
      add(base, inner(t));
      add(base + 1, inner(1 - t));
      add(base + 2, outer(2 - t));
    }
  }

  int count = 0;
  std::array<int32_t, 4> indices{};
  std::array<float, 4> weights{};

 private:
  double pad(double position) const {
    if (op_.padding == Padding::zeros) return position;
    // The mirrors stand on the outer pixels' centres or on their edges.
    const double margin = op_.align_corners ? 0 : 0.5;
    const double period = 2 * (extent_ - 1 + 2 * margin);
    if (op_.padding == Padding::reflection && period > 0) {
      const double phase = std::fmod(std::abs(position + margin), period);
      position = std::min(phase, period - phase) - margin;
    }
    return std::clamp<double>(position, 0, extent_ - 1);
  }

  void add(double position, float weight) {
    position = pad(position);
    if (!(position >= 0 && position < extent_)) return;  // NaN too.
    indices[count] = static_cast<int32_t>(position);
    weights[count++] = weight;
  }

  const ir::GridSample& op_;
  float extent_;
};

}  // namespace

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Pool& op) {
  const bool bytes = preparation.graph().dtype(node.inputs[0]) == DType::u8;
  const RowsOperand x = word_rows(preparation, node.inputs[0]), y = word_rows(preparation, node.outputs[0]);
  const Shape& in = preparation.shape(x.id);
  const Shape& out = preparation.shape(y.id);
  const Sliding whole{.vertical = axis_of(op.window, 0, in[1], out[1]),
                      .horizontal = axis_of(op.window, 1, in[2], out[2]),
                      .channels = bytes ? in[3] / 4 : in[3],
                      .lines = 1};
  const Fold fold = op.kind == ir::Pool::Kind::max    ? Fold::max
                    : op.kind == ir::Pool::Kind::mean ? Fold::mean
                                                      : Fold::sum;
  // Overlapping windows share their columns, so each line first pools those, into the scratch.
  const Axis &down = whole.vertical, &across = whole.horizontal;
  constexpr int64_t kSecondPass = 4;  // Its cost, in taps.
  const bool shares_columns = down.size * across.size > down.size * across.stride + across.size + kSecondPass;
  const int64_t pitch = x.pitch == whole.channels ? x.pitch : round_up(whole.channels, 16);
  return over_output_lines(
      preparation, node, bytes ? "pool_u8" : "pool", shares_columns ? across.input * pitch : 0,
      [=](const Frame& frame, int64_t image, int64_t line) {
        const auto run = [&](const Sliding& sliding) {
          bytes ? frame.kernels.pool_bytes(sliding) : frame.kernels.pool(sliding, fold);
        };
        Sliding sliding = whole;
        sliding.x = x.source(frame).from(image * whole.vertical.input * whole.horizontal.input);
        sliding.first_line = line;
        if (shares_columns) {
          run(columns_of(sliding, {frame.scratch, pitch}));
          sliding.vertical = each_of(1);
          sliding.first_line = 0;
          sliding.x = {frame.scratch, pitch};
        }
        sliding.y =
            y.destination(frame).from((image * whole.vertical.output + line) * whole.horizontal.output);
        run(sliding);
      });
}

// Each output line is first blended from whole input lines, and then from that line's pixels. A result in
// another layout, such as a segmenter's planes, goes there from the cache.
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Resize& /*op*/) {
  const std::vector<ir::ValueId>& ids = node.inputs;
  if (preparation.graph().dtype(ids[ir::Resize::kX]) == DType::u8) return resize_bytes(preparation, node);
  if (std::optional<Operation> enlarging = prepare_enlarging(preparation, node)) return *std::move(enlarging);
  const RowsOperand x = preparation.rows(ids[ir::Resize::kX]);
  const ir::ValueId y = node.outputs[0];
  const Shape& in = preparation.shape(x.id);
  const Shape& out = preparation.shape(y);
  const Strides& strides = preparation.strides(y);
  const int64_t line_taps = preparation.shape(ids[ir::Resize::kRows])[1];
  const int64_t pixel_taps = preparation.shape(ids[ir::Resize::kColumns])[1];
  const int64_t channels = in[3];
  const bool in_place = strides[3] == 1 || channels == 1;
  ScratchPlan scratch;
  scratch.reserve(in[2] * channels);
  const int64_t pixels_offset = scratch.reserve(in_place ? 0 : out[2] * channels);
  return over_output_lines(
      preparation, node, "resize", scratch.floats, [=](const Frame& frame, int64_t image, int64_t line) {
        const Source lines{x.source(frame)[image * in[1] * in[2]], in[2] * x.pitch};
        const int32_t* indices = frame.at<int32_t>(ids[ir::Resize::kRows]) + line * line_taps;
        const float* weights = frame.at(ids[ir::Resize::kRowWeights]) + line * line_taps;
        Source blended{frame.scratch, channels};
        if (line_taps == 1 && weights[0] == 1) {
          blended = {lines[indices[0]], x.pitch};
        } else {
          const int64_t run = x.pitch == channels ? in[2] : 1;
          for (int64_t pixel = 0; pixel < in[2]; pixel += run) {
            frame.kernels.blend(lines.from(0, pixel * x.pitch), indices, weights, line_taps, 1,
                                run * channels, {frame.scratch + pixel * channels, 0});
          }
        }
        float* result = frame.at(y) + image * strides[0] + line * strides[1];
        const Destination pixels =
            in_place ? Destination{result, strides[2]} : Destination{frame.scratch + pixels_offset, channels};
        frame.kernels.blend(blended, frame.at<int32_t>(ids[ir::Resize::kColumns]),
                            frame.at(ids[ir::Resize::kColumnWeights]), pixel_taps, out[2], channels, pixels);
        if (in_place) return;
        if (strides[2] == 1)
          return frame.kernels.copy({pixels.data, 1, channels}, channels, out[2], {result, strides[3]});
        for (int64_t channel = 0; channel < channels; ++channel) {
          frame.kernels.copy({pixels.data + channel, channels, 1}, out[2], 1,
                             {result + channel * strides[3], strides[2]});
        }
      });
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::GridSample& op) {
  const ir::ValueId x = node.inputs[0];
  const ir::ValueId grid = node.inputs[1];
  const ir::ValueId y = node.outputs[0];
  const Shape& in = preparation.shape(x);
  const Shape& out = preparation.shape(y);
  if (in[1] * in[2] > INT32_MAX) fail("GridSample takes images of up to 2^31 pixels, not {}", to_string(in));
  return over_output_lines(
      preparation, node, "grid_sample", 0, [=](const Frame& frame, int64_t image, int64_t line) {
        const int64_t channels = in[3];
        const Source pixels{frame.at(x) + image * in[1] * in[2] * channels, channels};
        const int64_t first = (image * out[1] + line) * out[2];
        for (int64_t point = first; point < first + out[2]; ++point) {
          const GridTaps across(op, frame.at(grid)[2 * point], in[2]);
          const GridTaps down(op, frame.at(grid)[2 * point + 1], in[1]);
          std::array<int32_t, 16> indices;
          std::array<float, 16> weights;
          int taps = 0;
          for (int i = 0; i < down.count; ++i) {
            for (int j = 0; j < across.count; ++j, ++taps) {
              indices[taps] = static_cast<int32_t>(down.indices[i] * in[2] + across.indices[j]);
              weights[taps] = down.weights[i] * across.weights[j];
            }
          }
          frame.kernels.blend(pixels, indices.data(), weights.data(), taps, 1, channels,
                              {frame.at(y) + point * channels, 0});
        }
      });
}

}  // namespace darter::cpu
