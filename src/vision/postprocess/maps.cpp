// The tasks whose result is a map over the picture: depth, a matte, or a new picture.
#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "vision/postprocess/postprocessor.h"

namespace darter::vision {
namespace {

// PyTorch's interpolate(): bicubic, or bilinear with or without aligned corners.
enum class Smoothing : uint8_t { bicubic, bilinear, corners };

struct Mix {
  std::array<int, 4> cells;
  std::array<float, 4> weights;
};

// For `count` outputs that span the picture, which lies at begin..begin+length of the map's `cells`.
std::vector<Mix> mixes_along(int count, double begin, double length, int cells, Smoothing smoothing) {
  std::vector<Mix> mixes(count);
  for (int i = 0; i < count; ++i) {
    const double position = smoothing == Smoothing::corners
                                ? begin + i * (length - 1) / std::max(count - 1, 1)
                                : begin + (i + 0.5) * length / count - 0.5;
    const double below = std::floor(position);
    const auto t = static_cast<float>(position - below), u = 1 - t;
    constexpr float kA = -0.75F;
    const auto near = [](float x) { return ((kA + 2) * x - (kA + 3)) * x * x + 1; };
    mixes[i].weights = smoothing == Smoothing::bicubic
                           ? std::array{kA * t * u * u, near(t), near(u), kA * u * t * t}
                           : std::array{0.0F, u, t, 0.0F};
    for (int tap = 0; tap < 4; ++tap)
      mixes[i].cells[tap] = static_cast<int>(std::clamp<double>(below - 1 + tap, 0, cells - 1));
  }
  return mixes;
}

// Calls store(index, value) for each element of the picture's part of `map` [1, H, W, C], brought to `size`.
template <class Store>
void resample(const Array& map, const Geometry& geometry, Size size, Smoothing smoothing, Store store) {
  const auto values = map.values<const float>();
  const auto height = static_cast<int>(map.shape()[1]), width = static_cast<int>(map.shape()[2]);
  const int64_t channels = map.shape()[3], pitch = width * channels;
  if (size == Size{width, height} && geometry.scaled == geometry.input) {
    for (size_t i = 0; i < values.size(); ++i) store(i, values[i]);
    return;
  }
  const double across = 1.0 * width / geometry.input.width, down = 1.0 * height / geometry.input.height;
  const auto columns =
      mixes_along(size.width, geometry.left * across, geometry.scaled.width * across, width, smoothing);
  std::vector<float> line(pitch);
  size_t index = 0;
  for (const Mix& row :
       mixes_along(size.height, geometry.top * down, geometry.scaled.height * down, height, smoothing)) {
    std::fill(line.begin(), line.end(), 0.0F);
    for (int tap = 0; tap < 4; ++tap) {
      for (int64_t x = 0; x < pitch; ++x) line[x] += row.weights[tap] * values[row.cells[tap] * pitch + x];
    }
    for (const Mix& column : columns) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        float sum = 0;
        for (int tap = 0; tap < 4; ++tap)
          sum += column.weights[tap] * line[column.cells[tap] * channels + channel];
        store(index++, sum);
      }
    }
  }
}

class MapReader : public Postprocessor {
 public:
  MapReader(const Evidence& evidence, const char* need, bool takes_colour) {
    const std::optional<Planes> planes = planes_of(evidence.graph, evidence.input);
    if (!planes || (planes->channels != 1 && !(takes_colour && planes->channels == 3)))
      fail("{}, but the model gives {}; choose another --task", need, describe_outputs(evidence.graph));
    planes_ = *planes;
  }

  void append(ref::Builder& builder, Size /*input*/, const Selection& /*selection*/) const override {
    set_outputs(builder, {builder.cast(first_output_as_planes(builder, planes_.channels_first), DType::f32)});
  }

 protected:
  Planes planes_;
};

class DepthReader : public MapReader {
 public:
  explicit DepthReader(const Evidence& evidence)
      : MapReader(evidence, "depth needs a map of one channel", false),
        smoothing_(evidence.config.yolo_origin.empty() ? Smoothing::bicubic : Smoothing::corners) {}

  TaskKind kind() const override { return TaskKind::depth; }
  std::string describe() const override { return "depth"; }

  void read(std::span<const Array> outputs, const Geometry& geometry, const Selection& /*selection*/,
            Result& result) const override {
    require_finite(outputs[0].values<const float>());
    result.map = Tensor(DType::f32, {geometry.picture.height, geometry.picture.width});
    auto* depths = static_cast<float*>(result.map.data());
    resample(outputs[0], geometry, geometry.picture, smoothing_,
             [&](size_t index, float depth) { depths[index] = depth; });
  }

 private:
  Smoothing smoothing_;
};

class ImageReader : public MapReader {
 public:
  ImageReader(const Evidence& evidence, const Recipe& recipe)
      : MapReader(evidence, "a picture needs a map of one or three channels", true),
        recipe_(recipe),
        factor_(std::max(planes_.size.width / evidence.input.width, 1)),
        is_matte_(planes_.channels == 1 && recipe.channels == 3),
        has_bytes_(!is_float(evidence.graph.dtype(evidence.graph.outputs[0].value))) {}

  TaskKind kind() const override { return TaskKind::image; }
  std::string describe() const override {
    return is_matte_ ? "image (a matte)" : factor_ > 1 ? text("image ({} times as large)", factor_) : "image";
  }

  void read(std::span<const Array> outputs, const Geometry& geometry, const Selection& /*selection*/,
            Result& result) const override {
    const auto values = outputs[0].values<const float>();
    require_finite(values);
    const Size size{factor_ * geometry.picture.width, factor_ * geometry.picture.height};
    const int64_t channels = planes_.channels;
    result.map = Tensor(DType::u8, {size.height, size.width, channels});
    auto* bytes = static_cast<uint8_t*>(result.map.data());
    const auto put = [&](size_t index, float level) {
      bytes[index] = static_cast<uint8_t>(std::clamp(level + 0.5F, 0.0F, 255.0F));
    };
    if (is_matte_ && !has_bytes_) {
      // Some models leave the sigmoid to their user.
      const bool logits = std::ranges::any_of(values, [](float value) { return std::abs(value - 0.5F) > 1; });
      return resample(outputs[0], geometry, size, Smoothing::bilinear, [&](size_t index, float value) {
        put(index, 255 * (logits ? 1 / (1 + std::exp(-value)) : value));
      });
    }
    // The output has the scale and the channel order of the input.
    size_t channel = 0;
    resample(outputs[0], geometry, size, Smoothing::bicubic, [&](size_t index, float value) {
      const size_t colour = recipe_.bgr && channels == 3 ? 2 - channel : channel;
      put(index - channel + colour,
          has_bytes_ ? value : 255 * (value * recipe_.deviation[colour] + recipe_.mean[colour]));
      channel = channel + 1 == channels ? 0 : channel + 1;
    });
  }

 private:
  Recipe recipe_;
  int factor_;
  bool is_matte_, has_bytes_;
};

}  // namespace

bool looks_like_depth(const ir::Graph& graph) {
  return output_named(graph, "predicted_depth") == 0 || output_named(graph, "depth") == 0;
}

std::unique_ptr<Postprocessor> make_depth_reader(const Evidence& evidence) {
  return std::make_unique<DepthReader>(evidence);
}

std::unique_ptr<Postprocessor> make_image_reader(const Evidence& evidence, const Recipe& recipe) {
  return std::make_unique<ImageReader>(evidence, recipe);
}

}  // namespace darter::vision
