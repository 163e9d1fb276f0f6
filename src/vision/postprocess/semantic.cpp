// Semantic segmentation: a class for every pixel.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/format.h"
#include "vision/postprocess/masks.h"
#include "vision/postprocess/postprocessor.h"

namespace darter::vision {
namespace {

// The index and weight tables of a bilinear ir::Resize, with pixel centres at the halves.
void add_bilinear_tables(ref::Builder& builder, int from, int to, std::vector<ir::ValueId>& inputs) {
  std::vector<int32_t> indices;
  std::vector<float> weights;
  for (int i = 0; i < to; ++i) {
    const double position = std::max((i + 0.5) * from / to - 0.5, 0.0);
    const auto low = static_cast<int>(position);
    const auto share = static_cast<float>(position - low);
    indices.insert(indices.end(), {low, std::min(low + 1, from - 1)});
    weights.insert(weights.end(), {1 - share, share});
  }
  inputs.push_back(builder.constant(Array::of({to, 2}, indices)));
  inputs.push_back(builder.constant(Array::of({to, 2}, weights)));
}

// The cell under the centre of a picture's pixel, which is outside the map where the picture was cropped.
int cell_at(float input_position, int input_extent, int64_t cells) {
  return static_cast<int>(std::floor(double{input_position} * static_cast<double>(cells) / input_extent));
}

class Segmenter : public Postprocessor {
 public:
  explicit Segmenter(const Evidence& evidence) : labels_(evidence.config.labels) {
    selection_.min_score = evidence.options.min_score.value_or(0.5F);
    const ir::Graph& graph = evidence.graph;
    const ir::Type& type = graph.values[graph.outputs[0].value].type;
    const std::optional<Planes> planes = planes_of(graph, evidence.input);
    if (!planes || (!is_float(type.dtype) && planes->channels != 1)) {
      fail(
          "segmenting needs a map of classes or of their scores, or a detector with mask prototypes, but the "
          "model gives {}; choose another --task",
          describe_outputs(graph));
    }
    channels_first_ = planes->channels_first;
    classes_ = is_float(type.dtype) ? planes->channels : 0;
    probabilities_ = is_probability(graph, graph.outputs[0].value);
  }

  TaskKind kind() const override { return TaskKind::segment; }
  std::string describe() const override {
    if (classes_ == 1)
      return text("segment (semantic, foreground where the score is over {})", selection_.min_score);
    return classes_ == 0 ? "segment (semantic)" : text("segment (semantic, {} classes)", classes_);
  }
  int64_t classes() const override { return classes_ == 1 ? 2 : classes_; }

  void append(ref::Builder& builder, Size input, const Selection& /*selection*/) const override {
    ir::ValueId map = first_output_as_planes(builder, channels_first_);
    const Shape shape = builder.shape(map);
    if (classes_ == 0) return set_outputs(builder, {builder.cast(map, DType::i32)});

    const ir::ValueId health = builder.add(ir::Reduce{ir::Reduce::Kind::mean, 1, 3}, {map});
    if (shape[1] < input.height && shape[2] < input.width) {
      std::vector<ir::ValueId> inputs{map};
      add_bilinear_tables(builder, static_cast<int>(shape[1]), input.height, inputs);
      add_bilinear_tables(builder, static_cast<int>(shape[2]), input.width, inputs);
      map = builder.add(ir::Resize{}, inputs);
    }
    if (classes_ == 1) return set_outputs(builder, {builder.cast(map, DType::f32), health});
    map = builder.add(ir::Reduce{ir::Reduce::Kind::arg_max, 3, 3}, {map});
    set_outputs(builder, {builder.cast(map, classes_ <= 256 ? DType::u8 : DType::i32), health});
  }

  void read(std::span<const Array> outputs, const Geometry& geometry, const Selection& selection,
            Result& result) const override {
    if (outputs.size() > 1) require_finite(outputs[1].values<const float>());
    const Array map = classes_ == 1 ? foreground(outputs[0], selection.min_score) : outputs[0].to(DType::i32);
    const auto ids = map.values<const int32_t>();
    const int64_t height = map.shape()[1], width = map.shape()[2];

    // The picture's rows tops[y]..tops[y + 1]-1 lie in the map's row y.
    std::vector<int> tops(height + 1, geometry.picture.height);
    for (int row = 0, y = 0; row < geometry.picture.height; ++row) {
      const int cell =
          cell_at(geometry.to_input_y(static_cast<float>(row) + 0.5F), geometry.input.height, height);
      for (; y <= std::min<int64_t>(cell, height); ++y) tops[y] = row;
    }
    std::map<int, MaskWriter> writers;
    for (int column = 0; column < geometry.picture.width; ++column) {
      const int x =
          cell_at(geometry.to_input_x(static_cast<float>(column) + 0.5F), geometry.input.width, width);
      if (x < 0 || x >= width) continue;
      for (int64_t begin = 0, end = 0; begin < height; begin = end) {
        const int id = ids[begin * width + x];
        while (end < height && ids[end * width + x] == id) ++end;
        if (tops[begin] == tops[end]) continue;
        writers.try_emplace(id, geometry.picture).first->second.add(column, tops[begin], tops[end]);
      }
    }
    for (auto& [id, writer] : writers) result.segments.push_back({id, labels_.of(id), writer.finish()});
  }

 private:
  Array foreground(const Array& scores, float min_score) const {
    const float threshold = probabilities_ ? min_score : std::log(min_score / (1 - min_score));
    const Array ids(DType::i32, scores.shape());
    std::ranges::transform(scores.values<const float>(), ids.values<int32_t>().begin(),
                           [&](float score) { return score > threshold; });
    return ids;
  }

  Labels labels_;
  int64_t classes_ = 0;  // Zero when the model gives the ids themselves.
  bool channels_first_ = false, probabilities_ = false;
};

}  // namespace

bool looks_like_class_map(const ir::Graph& graph, Size input) {
  const ir::ValueId output = graph.outputs[0].value;
  const std::optional<Planes> planes = planes_of(graph, input);
  if (!planes || planes->size != input) return false;
  if (!is_float(graph.dtype(output))) return planes->channels == 1;
  // One or three channels may as well be a picture or a depth map.
  return (planes->channels != 1 && planes->channels != 3) ||
         (planes->channels == 1 && is_probability(graph, output));
}

std::unique_ptr<Postprocessor> make_segmenter(const Evidence& evidence) {
  return std::make_unique<Segmenter>(evidence);
}

}  // namespace darter::vision
