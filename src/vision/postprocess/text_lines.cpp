// What a line of text says, by greedy CTC decoding: the best class of each step, less repeats and blanks.
#include <algorithm>

#include "base/format.h"
#include "vision/postprocess/postprocessor.h"

namespace darter::vision {
namespace {

constexpr int64_t kPaddleEnglishClasses = 97;

// The printable ASCII characters, starting from the digits.
Labels paddle_english() {
  Labels labels{.origin = "PaddleOCR's English alphabet, which is assumed; --labels FILE gives another"};
  for (int id = 0; id < 94; ++id) labels.names[id] = std::string(1, static_cast<char>('!' + (id + 15) % 94));
  return labels;
}

class TextReader : public Postprocessor {
 public:
  explicit TextReader(const Evidence& evidence) {
    const ir::Graph& graph = evidence.graph;
    const Shape& shape = graph.shape(graph.outputs[0].value);
    if (shape.size() != 3 || !is_float(graph.dtype(graph.outputs[0].value)) || shape[2] < 2) {
      fail(
          "reading needs scores of [batch, steps, characters], but the model gives {}; choose another --task",
          describe_outputs(graph));
    }
    const int64_t classes = shape[2], batch = graph.shape(graph.inputs[0].value)[0];
    steps_first_ = shape[0] != batch && shape[1] == batch;
    probabilities_ = is_probability(graph, graph.outputs[0].value);
    Labels labels = evidence.config.labels;
    if (labels.names.empty() && classes == kPaddleEnglishClasses) labels = paddle_english();
    // The first class is the blank, which a list may leave out. A space may come last, once or twice.
    const int64_t unnamed = classes - labels.count();
    if (labels.names.empty() || unnamed < 0 || unnamed > 3) {
      fail("the model tells {} characters apart, but {}; give its alphabet with --labels or --then-labels",
           classes - 1,
           labels.names.empty() ? "names none" : text("{} has {}", labels.origin, labels.count()));
    }
    characters_.assign(classes, " ");
    for (const auto& [id, name] : labels.names) characters_[id + (unnamed > 0 ? 1 : 0)] = name;
    origin_ = labels.origin;
    selection_.min_score = evidence.options.min_score.value_or(-1);
  }

  TaskKind kind() const override { return TaskKind::read; }
  std::string describe() const override {
    return text("read (CTC, {} characters from {})", characters_.size() - 1, origin_);
  }

  void append(ref::Builder& builder, Size /*input*/, const Selection& /*selection*/) const override {
    ir::ValueId scores = builder.graph().outputs[0].value;
    if (steps_first_) scores = builder.transpose(scores, {1, 0, 2});
    if (!probabilities_) scores = builder.add(ir::Softmax{.axis = 2}, {scores});
    set_outputs(builder,
                {builder.cast(builder.add(ir::Reduce{ir::Reduce::Kind::max, 2, 2}, {scores}), DType::f32),
                 builder.add(ir::Reduce{ir::Reduce::Kind::arg_max, 2, 2}, {scores})});
  }

  void read(std::span<const Array> outputs, const Geometry& /*geometry*/, const Selection& selection,
            Result& result) const override {
    const auto scores = outputs[0].values<const float>();
    const auto ids = outputs[1].values<const int64_t>();
    require_finite(scores);
    float sum = 0, count = 0;
    for (size_t step = 0; step < ids.size(); ++step) {
      if (ids[step] == 0 || (step > 0 && ids[step] == ids[step - 1])) continue;
      result.text += characters_[ids[step]];
      sum += scores[step];
      ++count;
    }
    result.score = sum / std::max(count, 1.0F);
    if (!selection.takes(0, result.score)) result.text.clear();
  }

 private:
  std::vector<std::string> characters_;  // By class.
  std::string origin_;
  bool steps_first_ = false, probabilities_ = false;
};

}  // namespace

bool looks_like_characters(const ir::Graph& graph, Size input) {
  constexpr int kTallestLine = 64;
  const ir::ValueId output = graph.outputs[0].value;
  return graph.outputs.size() == 1 && graph.shape(output).size() == 3 && graph.shape(output)[1] > 1 &&
         input.height <= kTallestLine && input.width >= 3 * input.height && is_probability(graph, output);
}

std::unique_ptr<Postprocessor> make_text_reader(const Evidence& evidence) {
  return std::make_unique<TextReader>(evidence);
}

}  // namespace darter::vision
