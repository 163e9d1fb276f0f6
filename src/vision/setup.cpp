#include "vision/setup.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "vision/postprocess/head.h"

namespace darter::vision {
namespace {

constexpr int kClassifierSide = 224, kDetectorSide = 640;  // Where nothing states a size.
constexpr Size kUsualPicture{640, 480};
constexpr float kLetterboxGrey = 114 / 255.0F;
constexpr std::array<float, 3> kByteDeviation{1 / 255.0F, 1 / 255.0F, 1 / 255.0F};
// For one tensor of a batch, and for all that a batch downloads.
constexpr int64_t kMaxBatchElements = int64_t{1} << 29, kMaxDownloadElements = int64_t{1} << 26;

void require_share(const char* flag, std::optional<float> value) {
  if (value && !(*value >= 0 && *value <= 1)) fail("{} is {}, but must be from 0 to 1", flag, *value);
}

void validate(const TaskOptions& options) {
  require_share("--min-score", options.min_score);
  require_share("--iou", options.iou);
  if (options.top_k.value_or(1) < 1) fail("--top-k is {}, but must be at least 1", options.top_k.value_or(1));
  const auto [width, height] = options.size.value_or(std::array{1, 1});
  if (std::min(width, height) < 1 || std::max(width, height) > kMaxInputSide) {
    fail("--size is {}x{}, but each side must be from 1 to {}", width, height, kMaxInputSide);
  }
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
  if (size == Size{}) {
    const bool vector = header.outputs.size() == 1 && header.outputs[0].shape.size() <= 2;
    size.width = size.height = vector || options.task == TaskKind::embed ? kClassifierSide : kDetectorSide;
  }
  return {fixed.width > 0 ? fixed.width : size.width, fixed.height > 0 ? fixed.height : size.height};
}

void use_letterbox(Recipe& recipe) {
  recipe.scaling = Recipe::Scaling::fit;
  recipe.round_size = true;
  recipe.anchor = Recipe::Anchor::centre;
  recipe.filter = Filter::plain_bilinear;
  recipe.fill.fill(kLetterboxGrey);
}

Preprocessing detector_preprocessing(Layout layout) {
  Preprocessing usual;
  Recipe& recipe = usual.recipe;
  switch (layout) {
    case Layout::yolov5:
    case Layout::yolov8:
    case Layout::yolov10: use_letterbox(recipe); break;
    case Layout::yolox:
      use_letterbox(recipe);
      recipe.round_size = false;
      recipe.anchor = Recipe::Anchor::top_left;
      recipe.bgr = true;
      recipe.deviation = kByteDeviation;
      break;
    case Layout::rtdetr: recipe.filter = Filter::plain_bilinear; break;
    case Layout::deim: break;
    case Layout::detr:
    case Layout::detr_sigmoid: recipe.mean = kImageNetMean; recipe.deviation = kImageNetDeviation;
  }
  return usual;
}

Preprocessing usual_preprocessing(const Config& config, const std::optional<Head>& head, TaskKind task,
                                  Size size) {
  Preprocessing usual;
  Recipe& recipe = usual.recipe;
  const bool ultralytics = !config.yolo_origin.empty();
  if (head) {
    usual = detector_preprocessing(head->layout);
  } else if (ultralytics && config.task.value_or(task) != TaskKind::classify) {
    use_letterbox(recipe);
  } else if (task != TaskKind::segment) {  // A crop would leave the edges of the picture without classes.
    // Ultralytics stretches to an input that is not square.
    recipe.scaling =
        ultralytics && size.width != size.height ? Recipe::Scaling::exact : Recipe::Scaling::cover;
    recipe.anchor = Recipe::Anchor::centre_even;
    usual.crop_share = ultralytics ? 1 : 0.875;
  }
  const bool yolov5_classifier = config.from_yolov5 && task == TaskKind::classify;
  if (yolov5_classifier) {
    recipe.scaling = Recipe::Scaling::square;
    recipe.filter = Filter::plain_bilinear;
  }
  usual.origin = config.yolo_origin;
  if (yolov5_classifier || (!ultralytics && !head)) {
    recipe.mean = kImageNetMean;
    recipe.deviation = kImageNetDeviation;
  }
  return usual;
}

void apply_resize(ResizeMode mode, Preprocessing& preprocessing) {
  Recipe& recipe = preprocessing.recipe;
  if (mode == ResizeMode::crop && recipe.scaling == Recipe::Scaling::cover) return;
  recipe.frame = recipe.size;
  if (mode == ResizeMode::letterbox) {
    if (recipe.scaling != Recipe::Scaling::fit) use_letterbox(recipe);
    return;
  }
  recipe.scaling = mode == ResizeMode::crop ? Recipe::Scaling::cover : Recipe::Scaling::exact;
  recipe.anchor = Recipe::Anchor::centre_even;
}

Recipe final_recipe(Preprocessing preprocessing, Size size, const Inputs& inputs,
                    const TaskOptions& options) {
  Recipe& recipe = preprocessing.recipe;
  preprocessing.set_size(size);
  if (options.resize) apply_resize(*options.resize, preprocessing);
  if (inputs.dtype() == DType::u8) {
    recipe.mean = {};
    recipe.deviation = kByteDeviation;
  }
  recipe.mean = options.mean.value_or(recipe.mean);
  recipe.deviation = options.std.value_or(recipe.deviation);
  recipe.bgr = options.bgr.value_or(recipe.bgr);
  recipe.channels = inputs.channels();
  for (int i = 0; i < 3; ++i) {
    if (!std::isfinite(recipe.mean[i]) || !std::isnormal(recipe.deviation[i])) {
      fail(
          "a channel has the mean {} and the standard deviation {}; both must be finite and the deviation "
          "not zero: "
          "see --mean and --std",
          recipe.mean[i], recipe.deviation[i]);
    }
  }
  return recipe;
}

// Raw outputs and embeddings want a detector's own preprocessing, but do not need to know its layout.
std::optional<Head> head_for(const Evidence& evidence, std::optional<TaskKind> task) {
  if (task == TaskKind::classify) return std::nullopt;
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

TaskKind guess_task(const Evidence& evidence, const std::optional<Head>& head) {
  if (head) return head->task;
  if (looks_like_embedding(evidence.graph)) return TaskKind::embed;
  if (looks_like_classes(evidence.graph)) return TaskKind::classify;
  return looks_like_class_map(evidence.graph, evidence.input) ? TaskKind::segment : TaskKind::raw;
}

std::unique_ptr<Postprocessor> make_postprocessor(const Evidence& evidence, TaskKind task,
                                                  const std::optional<Head>& head) {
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
  postprocessor.append(builder, input);
  int64_t largest = 1, download = 1;
  for (const ir::Node& node : graph.nodes)
    largest = std::max(largest, element_count(graph.shape(node.outputs[0])));
  for (const ir::Port& port : graph.outputs) download += element_count(graph.shape(port.value));
  return static_cast<int>(
      std::max<int64_t>(std::min(kMaxBatchElements / largest, kMaxDownloadElements / download), 1));
}

}  // namespace

Setup set_up(const onnx::Model& model, const std::string& model_path, const TaskOptions& options) {
  validate(options);
  Setup setup{Inputs(model.header())};
  const Config config = read_config(model.header(), model_path, options.labels);
  const Size size = input_size(setup.inputs, config, options, model.header());
  const Size sample = size == Size{} ? place(config.preprocessing->recipe, kUsualPicture).input : size;
  setup.first_size = sample;

  Memo memo;
  const std::vector<onnx::Binding> bindings = setup.inputs.bind(std::max(setup.inputs.batch(), 1), sample);
  ir::Graph graph = model.lower(bindings, memo).graph;
  if (graph.outputs.empty()) fail("the model has no outputs");
  ref::Builder builder(graph, memo);
  setup.inputs.replace(builder, bindings, DType::f32);

  const Evidence evidence{graph, sample, config, options};
  const std::optional<TaskKind> stated = options.task ? options.task : config.task;
  const std::optional<Head> head = head_for(evidence, stated);
  const TaskKind task = stated ? *stated : guess_task(evidence, head);
  setup.postprocessor = make_postprocessor(evidence, task, head);
  const Preprocessing found =
      config.preprocessing
          ? *config.preprocessing
          : usual_preprocessing(config, head,
                                config.from_yolov5 && looks_like_classes(graph) ? TaskKind::classify : task,
                                size);
  setup.recipe = final_recipe(found, size, setup.inputs, options);

  std::vector<std::string>& notes = setup.notes;
  const bool has_classes = task != TaskKind::raw && task != TaskKind::embed;
  notes.push_back("task: " + setup.postprocessor->describe());
  if (!options.classes.empty() &&
      (task == TaskKind::classify || task == TaskKind::embed || task == TaskKind::raw))
    fail("--classes needs a model that gives boxes");
  if (task == TaskKind::raw && !options.task) {
    notes.push_back(
        text("warning: no task is known for the outputs {}, so they are printed raw; --task chooses one",
             describe_outputs(graph)));
  }
  if (head && has_classes && !head->guess.empty()) notes.push_back("warning: " + head->guess);
  notes.push_back(text("preprocessing{}: {}", found.origin.empty() ? "" : " from " + found.origin,
                       describe(setup.recipe)));
  if (found.origin.empty() && !(options.resize && options.mean && options.std)) {
    notes.push_back(
        text("warning: neither the model nor a config beside it states its preprocessing, so {} is "
             "assumed; --resize, --size, --mean, --std and --bgr set it",
             head ? "its layout's usual one" : "ImageNet's"));
  }
  for (const std::string& doubt : doubts_about(found, setup, options)) notes.push_back("warning: " + doubt);
  if (has_classes) notes.push_back(labels_note(config.labels, setup.postprocessor->classes()));
  setup.batch_limit = batch_limit(std::move(graph), memo, *setup.postprocessor, sample);
  return setup;
}

}  // namespace darter::vision
