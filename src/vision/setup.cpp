#include "vision/setup.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "vision/preprocess/usual.h"

namespace darter::vision {
namespace {

constexpr int kClassifierSide = 224, kDetectorSide = 640;  // Where nothing states a size.
constexpr Size kUsualPicture{640, 480};
constexpr int kLongLine = 20;  // In heights of a line of text.
// For one tensor of a batch, and for all that a batch downloads.
constexpr int64_t kMaxBatchElements = int64_t{1} << 29, kMaxDownloadElements = int64_t{1} << 26;

void require_share(const char* flag, std::optional<float> value) {
  if (value && !(*value >= 0 && *value <= 1)) fail("{} is {}, but must be from 0 to 1", flag, *value);
}

// Zero where the input follows each picture.
Size input_size(const Inputs& inputs, const Config& config, const TaskOptions& options,
                const onnx::Header& header) {
  const Size fixed = inputs.size();
  Size size;
  if (options.size) {
    size = {(*options.size)[0], (*options.size)[1]};
    if ((fixed.width > 0 && fixed.width != size.width) || (fixed.height > 0 && fixed.height != size.height)) {
      const auto side = [](int extent) { return extent > 0 ? std::to_string(extent) : "any"; };
      fail("--size is {}x{}, but the model's input has width {} and height {}", size.width, size.height,
           side(fixed.width), side(fixed.height));
    }
  } else if (config.preprocessing) {
    size = config.preprocessing->recipe.size;
    if (size == Size{} && fixed == Size{} && !options.resize) return size;
  } else if (config.size) {
    size = *config.size;
  }
  if (size == Size{} && (options.task == TaskKind::read || config.has_alphabet))
    size = {kLongLine * kUsualLineHeight, kUsualLineHeight};
  if (size == Size{}) {
    const bool vector = header.outputs.size() == 1 && header.outputs[0].shape.size() <= 2;
    size.width = size.height = vector || options.task == TaskKind::embed ? kClassifierSide : kDetectorSide;
  }
  return {fixed.width > 0 ? fixed.width : size.width, fixed.height > 0 ? fixed.height : size.height};
}

// Raw outputs and embeddings want a detector's own preprocessing, but do not need to know its layout.
std::optional<Head> head_for(const Evidence& evidence, std::optional<TaskKind> task) {
  if (task == TaskKind::classify || task > TaskKind::obb) return std::nullopt;
  if (task != TaskKind::raw && task != TaskKind::embed) {
    return !task && looks_like_embedding(evidence.graph) ? std::nullopt : find_head(evidence);
  }
  try {
    const TaskOptions unasked{.layout = evidence.options.layout};
    Config config = evidence.config;
    config.task.reset();
    return find_head({evidence.graph, evidence.input, config, unasked});
  } catch (const Error&) {
    if (!evidence.options.layout.empty()) throw;
    return std::nullopt;
  }
}

// How many times as large as the input the output is, if it is a picture with the input's channels. Else
// zero.
int enlargement(const ir::Graph& graph, Size input) {
  const std::optional<Planes> planes = planes_of(graph, input);
  if (!planes || planes->channels != graph.shape(graph.inputs[0].value).back()) return 0;
  const int factor = planes->size.width / input.width;
  return planes->size == Size{factor * input.width, factor * input.height} ? factor : 0;
}

TaskKind guess_task(const Evidence& evidence, const std::optional<Head>& head, bool wants_boxes) {
  if (head) return head->task;
  if (wants_boxes && looks_like_text_map(evidence.graph, evidence.input)) return TaskKind::text;
  if (looks_like_depth(evidence.graph)) return TaskKind::depth;
  if (enlargement(evidence.graph, evidence.input) > 1) return TaskKind::image;
  if (looks_like_embedding(evidence.graph)) return TaskKind::embed;
  if (looks_like_classes(evidence.graph)) return TaskKind::classify;
  return looks_like_class_map(evidence.graph, evidence.input) ? TaskKind::segment : TaskKind::raw;
}

std::unique_ptr<Postprocessor> make_postprocessor(const Evidence& evidence, TaskKind task,
                                                  const std::optional<Head>& head, const Recipe& recipe) {
  if (task == TaskKind::text) return make_text_finder(evidence);
  if (task == TaskKind::read) return make_text_reader(evidence);
  if (task == TaskKind::depth) return make_depth_reader(evidence);
  if (task == TaskKind::image) return make_image_reader(evidence, recipe);
  if (task == TaskKind::raw) return make_raw_reader(evidence);
  if (task == TaskKind::embed) return make_embedder(evidence);
  if (task == TaskKind::classify) return make_classifier(evidence);
  if (head) return make_detector(*head, evidence);
  if (task == TaskKind::segment) return make_segmenter(evidence);
  fail(
      "the model gives {}, which is no detector's layout that Darter knows; name one with --layout, or pass "
      "--task raw",
      describe_outputs(evidence.graph));
}

std::string labels_note(const Labels& labels, int64_t classes) {
  if (labels.names.empty()) return "warning: no labels were found, so ids stand for them; pass --labels FILE";
  if (classes == 0 || classes == labels.count())
    return text("labels: {} from {}", labels.count(), labels.origin);
  return text("warning: {} has {} labels, but the model has {} classes; --labels FILE gives others",
              labels.origin, labels.count(), classes);
}

std::vector<std::string> doubts_about(const Preprocessing& found, const Setup& setup,
                                      const TaskOptions& options) {
  std::vector<std::string> doubts;
  if (!found.doubt.empty() && !(options.resize && options.mean && options.std)) {
    doubts.push_back(found.doubt + "; --resize, --size, --mean, --std and --bgr set the preprocessing");
  }
  const Recipe& recipe = setup.recipe;
  if (setup.inputs.has_pixel_mask() && recipe.anchor == Recipe::Anchor::top_left && recipe.size != Size{}) {
    doubts.emplace_back(
        "Darter sets all of pixel_mask, so the model also attends to the padding; --resize stretch avoids "
        "padding");
  }
  for (const auto& [flag, values] : {std::pair("--mean", options.mean), std::pair("--std", options.std)}) {
    // A deviation of 2 is a sound way to reach -0.25..0.25.
    constexpr float kLargestSound = 4;
    const float largest = values ? std::max({(*values)[0], (*values)[1], (*values)[2]}) : 0;
    if (largest > (flag == std::string_view("--mean") ? 1 : kLargestSound)) {
      doubts.push_back(
          text("{} has the value {:g}, but its scale is 0..1, not 0..255; divide it by 255", flag, largest));
    }
  }
  return doubts;
}

int batch_limit(ir::Graph graph, Memo& memo, const Postprocessor& postprocessor, Size input) {
  ref::Builder builder(graph, memo);
  postprocessor.append(builder, input, postprocessor.selection());
  int64_t largest = 1, download = 1;
  for (const ir::Node& node : graph.nodes)
    largest = std::max(largest, element_count(graph.shape(node.outputs[0])));
  for (const ir::Port& port : graph.outputs) download += element_count(graph.shape(port.value));
  return static_cast<int>(
      std::max<int64_t>(std::min(kMaxBatchElements / largest, kMaxDownloadElements / download), 1));
}

ir::Graph lower(const onnx::Model& model, const Inputs& inputs, Size size, Memo& memo) {
  const std::vector<onnx::Binding> bindings = inputs.bind(std::max(inputs.batch(), 1), size);
  ir::Graph graph = model.lower(bindings, memo).graph;
  if (graph.outputs.empty()) fail("the model has no outputs");
  ref::Builder builder(graph, memo);
  inputs.replace(builder, bindings, DType::f32);
  return graph;
}

// A network that halves its maps and doubles them again takes only the multiples of some power of two.
int multiple_taken(const onnx::Model& model, const Inputs& inputs) {
  constexpr int kLargest = 128;
  for (int multiple = 1; multiple < kLargest; multiple *= 2) {
    Memo memo;
    const Size size{kLargest + multiple, kLargest + multiple};
    try {
      if (enlargement(lower(model, inputs, size, memo), size) > 0) return multiple;
    } catch (const Error&) {
      continue;
    }
  }
  return kLargest;
}

void add_notes(const Evidence& evidence, const Preprocessing& found, const std::optional<Head>& head,
               Setup& setup) {
  const TaskOptions& options = evidence.options;
  const TaskKind task = setup.postprocessor->kind();
  std::vector<std::string>& notes = setup.notes;
  const bool has_classes = task <= TaskKind::pose || task == TaskKind::obb;
  notes.push_back("task: " + setup.postprocessor->describe());
  if (task == TaskKind::raw && !options.task) {
    notes.push_back(
        text("warning: no task is known for the outputs {}, so they are printed raw; --task chooses one",
             describe_outputs(evidence.graph)));
  }
  if (head && has_classes && !head->guess.empty()) notes.push_back("warning: " + head->guess);
  notes.push_back(text("preprocessing{}: {}", found.origin.empty() ? "" : " from " + found.origin,
                       describe(setup.recipe)));
  if (setup.tiling && setup.tiling->tile != Size{})
    notes.push_back(text("tiles: {}x{}, which overlap", setup.tiling->tile.width, setup.tiling->tile.height));
  if (found.origin.empty() && !(options.resize && options.mean && options.std)) {
    const char* usual = task == TaskKind::text || task == TaskKind::read ? "PaddleOCR's"
                        : task == TaskKind::image                        ? "the one above"
                                                                         : "ImageNet's";
    notes.push_back(
        text("warning: neither the model nor a config beside it states its preprocessing, so {} is "
             "assumed; --resize, --size, --mean, --std and --bgr set it",
             head ? "its layout's usual one" : usual));
    if (task == TaskKind::raw && !options.resize && setup.recipe.scaling == Recipe::Scaling::cover)
      notes.emplace_back(
          "warning: the model sees only a crop from the middle of each picture; --resize stretch or "
          "letterbox gives it all");
  }
  for (const std::string& doubt : doubts_about(found, setup, options)) notes.push_back("warning: " + doubt);
  if (has_classes && !(head && !head->levels.empty()))
    notes.push_back(labels_note(setup.labels, setup.postprocessor->classes()));
}

}  // namespace

void validate(const TaskOptions& options) {
  require_share("--min-score", options.min_score);
  require_share("--iou", options.iou);
  if (options.top_k.value_or(1) < 1) fail("--top-k is {}, but must be at least 1", options.top_k.value_or(1));
  const auto require_sides = [](const char* flag, std::optional<std::array<int, 2>> size, int least) {
    const auto [width, height] = size.value_or(std::array{least, least});
    if (std::min(width, height) < least || std::max(width, height) > kMaxInputSide)
      fail("{} is {}x{}, but each side must be from {} to {}", flag, width, height, least, kMaxInputSide);
  };
  require_sides("--size", options.size, 1);
  require_sides("--tile", options.tile, 32);
}

Setup set_up(const onnx::Model& model, const std::string& model_path, const TaskOptions& given,
             bool wants_boxes) {
  const TaskOptions options = with_stored_options(model.header(), given);
  validate(options);
  Setup setup{Inputs(model.header())};
  Config config = read_config(model.header(), model_path, options.labels);
  Size size = input_size(setup.inputs, config, options, model.header());
  const Size sample = size == Size{} ? place(config.preprocessing->recipe, kUsualPicture).input : size;
  Memo memo;
  ir::Graph graph = lower(model, setup.inputs, sample, memo);

  const Evidence evidence{graph, sample, config, options};
  std::optional<TaskKind> stated = options.task ? options.task : config.task;
  if (!stated && (config.has_alphabet || looks_like_characters(graph, sample))) stated = TaskKind::read;
  const std::optional<Head> head = head_for(evidence, stated);
  const TaskKind task = stated ? *stated : guess_task(evidence, head, wants_boxes);
  if (head && !head->levels.empty() && options.labels.empty()) config.labels = {{{0, "face"}}};
  if (task == TaskKind::text) config.labels = {{{0, "text"}}};
  setup.labels = config.labels;

  // A model that restores or enlarges loses nothing of a picture that it gets in pieces.
  const bool pieces = task == TaskKind::image && !options.resize && enlargement(graph, sample) > 0;
  const Size fixed = setup.inputs.size();
  const bool may_follow = !options.size && !options.resize && !config.preprocessing && fixed.width == 0 &&
                          (fixed.height == 0 || task == TaskKind::read);
  if (may_follow &&
      (pieces || task == TaskKind::text || task == TaskKind::read || (head && head->layout == Layout::yunet)))
    size = {};
  Preprocessing found =
      config.preprocessing
          ? *config.preprocessing
          : usual_preprocessing(config, head,
                                config.from_yolov5 && looks_like_classes(graph) ? TaskKind::classify : task,
                                size);
  if (task == TaskKind::image && !pieces && !config.preprocessing && setup.inputs.channels() == 3 &&
      enlargement(graph, sample) == 0) {
    // Models that make a matte mostly take -1..1.
    found.recipe.mean = found.recipe.deviation = {0.5F, 0.5F, 0.5F};
  }
  setup.recipe = final_recipe(found, size, setup.inputs, options);
  setup.first_size = sample;
  setup.postprocessor = make_postprocessor(evidence, task, head, setup.recipe);
  if (options.auto_size && head && head->strides.size() == 4) setup.recipe.multiple = head->strides.back();

  if (task == TaskKind::image) setup.tiling.emplace();
  if (pieces) {
    setup.recipe.scaling = Recipe::Scaling::none;
    setup.recipe.frame = setup.tiling->tile = size;
    if (size == Size{}) setup.tiling->multiple = multiple_taken(model, setup.inputs);
  }
  if (options.tile) {
    if (!setup.postprocessor->gives_boxes() && !(pieces && size == Size{}))
      fail("--tile needs a model that gives boxes, or one that makes pictures and takes any size");
    const int multiple = pieces ? setup.tiling->multiple : 1;
    setup.tiling = {{round_up((*options.tile)[0], multiple), round_up((*options.tile)[1], multiple)},
                    multiple};
  }
  if (!options.classes.empty() && !setup.postprocessor->gives_boxes() && task != TaskKind::segment)
    fail("--classes needs a model that gives boxes");
  add_notes(evidence, found, head, setup);
  setup.batch_limit = batch_limit(std::move(graph), memo, *setup.postprocessor, sample);
  return setup;
}

}  // namespace darter::vision
