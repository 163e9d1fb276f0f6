// The tasks whose results do not depend on where things are in the picture: classify, embed and raw.
#include <algorithm>

#include "base/format.h"
#include "vision/postprocess/postprocessor.h"

namespace darter::vision {
namespace {

constexpr int kDefaultTopK = 5;

// The extent of the one axis after the batch that is longer than one, or zero if there are several.
int64_t vector_length(const Shape& shape) {
  if (shape.size() < 2) return shape.empty() ? 1 : shape[0];
  const int64_t longest = *std::max_element(shape.begin() + 1, shape.end());
  return element_count(std::span(shape).subspan(1)) == longest ? longest : 0;
}

int64_t batch_of(const ir::Graph& graph) { return graph.shape(graph.inputs[0].value)[0]; }

// The first float output that is one vector a picture, with the logits before any other.
int vector_output(const ir::Graph& graph) {
  const auto suits = [&](int index) {
    const ir::ValueId value = graph.outputs[index].value;
    return is_float(graph.dtype(value)) && vector_length(graph.shape(value)) > 0 &&
           graph.outputs[index].counted_axis < 0;
  };
  if (const int logits = output_named(graph, "logits"); logits >= 0 && suits(logits)) return logits;
  for (int i = 0; i < graph.outputs.size(); ++i) {
    if (suits(i)) return i;
  }
  return -1;
}

int embedding_output(const ir::Graph& graph) {
  for (const char* name : {"image_embeds", "embedding", "embeddings", "pooler_output", "last_hidden_state"}) {
    if (const int index = output_named(graph, name); index >= 0) return index;
  }
  return -1;
}

class Classifier : public Postprocessor {
 public:
  explicit Classifier(const Evidence& evidence)
      : output_(vector_output(evidence.graph)), labels_(evidence.config.labels) {
    const ir::Graph& graph = evidence.graph;
    if (output_ < 0) {
      fail("classifying needs an output of one score a class, but the model gives {}; choose another --task",
           describe_outputs(graph));
    }
    const ir::ValueId scores = graph.outputs[output_].value;
    classes_ = element_count(graph.shape(scores)) / batch_of(graph);
    selection_ = {evidence.options.min_score.value_or(-1), evidence.options.top_k.value_or(kDefaultTopK)};
    if (is_probability(graph, scores)) {
      squash_ = Squash::none;
    } else if (evidence.config.multi_label || classes_ == 1) {
      squash_ = Squash::sigmoid;
    }
  }

  TaskKind kind() const override { return TaskKind::classify; }
  bool selects_on_device() const override { return true; }
  std::string describe() const override {
    constexpr const char* kSquashes[] = {"the model's own scores", "softmax", "sigmoid"};
    return text("classify ({} classes, {}, top {})", classes_, kSquashes[static_cast<int>(squash_)],
                count_for(selection_));
  }
  int64_t classes() const override { return classes_; }

  void append(ref::Builder& builder, Size /*input*/, const Selection& selection) const override {
    ir::ValueId scores = builder.graph().outputs[output_].value;
    scores = builder.reshape(scores, {batch_of(builder.graph()), classes_});
    if (squash_ == Squash::softmax) scores = builder.add(ir::Softmax{.axis = 1}, {scores});
    if (squash_ == Squash::sigmoid) scores = builder.map(ir::Fn::sigmoid, {scores});
    // A NaN sorts first, so it cannot hide below the top.
    set_outputs(builder,
                builder.add_all(ir::TopK{.k = count_for(selection)}, {builder.cast(scores, DType::f32)}));
  }

  void read(std::span<const Array> outputs, const Geometry& /*geometry*/, const Selection& selection,
            Result& result) const override {
    const auto scores = outputs[0].values<const float>().first(count_for(selection));
    const auto ids = outputs[1].values<const int64_t>();
    require_finite(scores);
    for (size_t i = 0; i < scores.size() && scores[i] > selection.min_score; ++i) {
      const auto id = static_cast<int>(ids[i]);
      result.classes.push_back({id, labels_.of(id), scores[i]});
    }
  }

 private:
  enum class Squash : uint8_t { none, softmax, sigmoid };

  int64_t count_for(const Selection& selection) const { return std::min<int64_t>(selection.top_k, classes_); }

  int output_;
  Labels labels_;
  int64_t classes_ = 0;
  Squash squash_ = Squash::softmax;
};

class Embedder : public Postprocessor {
 public:
  explicit Embedder(const Evidence& evidence) : output_(embedding_output(evidence.graph)) {
    const ir::Graph& graph = evidence.graph;
    if (output_ < 0) output_ = std::max(vector_output(graph), 0);
    const Shape& shape = graph.shape(graph.outputs[output_].value);
    name_ = graph.outputs[output_].name;
    if (vector_length(shape) > 0) return;
    if (shape.size() != 3 && shape.size() != 4) {
      fail("an embedding needs a vector, tokens or a feature map, but the model gives {}; try --task raw",
           describe_outputs(graph));
    }
    pooling_ = shape.size() == 3 ? Pooling::first_token : Pooling::mean;
  }

  TaskKind kind() const override { return TaskKind::embed; }
  std::string describe() const override {
    constexpr const char* kPoolings[] = {"", "the first token of ", "the mean over the pixels of "};
    return text("embed ({}{})", kPoolings[static_cast<int>(pooling_)], name_);
  }

  void append(ref::Builder& builder, Size /*input*/, const Selection& /*selection*/) const override {
    ir::ValueId features = builder.graph().outputs[output_].value;
    if (pooling_ == Pooling::first_token) features = builder.slice(features, 1, 0, 1);
    features = builder.cast(features, DType::f32);
    if (pooling_ == Pooling::mean)
      features = builder.add(ir::Reduce{ir::Reduce::Kind::mean, 2, 3}, {features});
    set_outputs(builder, {features});
  }

  void read(std::span<const Array> outputs, const Geometry& /*geometry*/, const Selection& /*selection*/,
            Result& result) const override {
    result.embedding = outputs[0].floats();
    require_finite(result.embedding);
  }

 private:
  enum class Pooling : uint8_t { none, first_token, mean };

  int output_;
  std::string name_;
  Pooling pooling_ = Pooling::none;
};

class RawReader : public Postprocessor {
 public:
  explicit RawReader(const Evidence& evidence) : ports_(evidence.graph.outputs) {}

  TaskKind kind() const override { return TaskKind::raw; }
  std::string describe() const override { return "raw"; }
  void append(ref::Builder& /*builder*/, Size /*input*/, const Selection& /*selection*/) const override {}

  void read(std::span<const Array> outputs, const Geometry& geometry, const Selection& /*selection*/,
            Result& result) const override {
    result.fit = {{geometry.input.width, geometry.input.height},
                  {float(geometry.scaled.width) / float(geometry.picture.width),
                   float(geometry.scaled.height) / float(geometry.picture.height)},
                  {float(geometry.left), float(geometry.top)}};
    for (size_t i = 0; i < ports_.size() && !ports_[i].name.empty(); ++i) {
      Shape shape = outputs[i].shape();
      if (ports_[i].counted_axis >= 0) {
        shape[ports_[i].counted_axis] = outputs[ports_[i].count_output].ints()[0];
      }
      std::vector<double> data(element_count(shape));
      const Array whole = outputs[i].view(shape, outputs[i].strides());
      whole.copy_to(DType::f64, data.data());
      result.outputs.push_back({ports_[i].name, std::move(shape), std::move(data),
                                whole.dtype() == DType::i64 ? whole.ints() : std::vector<int64_t>{}});
    }
  }

 private:
  std::vector<ir::Port> ports_;
};

}  // namespace

bool looks_like_classes(const ir::Graph& graph) {
  const int output = vector_output(graph);
  if (output < 0) return false;
  // Among several outputs, a column [batch, n, 1] holds the scores of a detector's candidates.
  const ir::Port& port = graph.outputs[output];
  return graph.outputs.size() == 1 || port.name == "logits" ||
         (graph.shape(port.value).size() != 3 && is_probability(graph, port.value));
}

bool looks_like_embedding(const ir::Graph& graph) {
  return embedding_output(graph) >= 0 && output_named(graph, "logits") < 0;
}

std::unique_ptr<Postprocessor> make_classifier(const Evidence& evidence) {
  return std::make_unique<Classifier>(evidence);
}
std::unique_ptr<Postprocessor> make_embedder(const Evidence& evidence) {
  return std::make_unique<Embedder>(evidence);
}
std::unique_ptr<Postprocessor> make_raw_reader(const Evidence& evidence) {
  return std::make_unique<RawReader>(evidence);
}

}  // namespace darter::vision
