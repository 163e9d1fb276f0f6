#include "vision/preprocess/usual.h"

#include <cmath>

#include "base/format.h"

namespace darter::vision {
namespace {

constexpr float kLetterboxGrey = 114 / 255.0F;
constexpr std::array<float, 3> kByteDeviation{1 / 255.0F, 1 / 255.0F, 1 / 255.0F};
constexpr int kUsualStride = 32;

void use_letterbox(Recipe& recipe) {
  recipe.scaling = Recipe::Scaling::fit;
  recipe.round_size = true;
  recipe.anchor = Recipe::Anchor::centre;
  recipe.filter = Filter::plain_bilinear;
  recipe.fill.fill(kLetterboxGrey);
}

Preprocessing detector_preprocessing(Layout layout, bool open) {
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
    case Layout::yunet:
      recipe = {.anchor = Recipe::Anchor::top_left,
                .filter = Filter::plain_bilinear,
                .deviation = kByteDeviation,
                .bgr = true};
      recipe.scaling = open ? Recipe::Scaling::between : Recipe::Scaling::fit;
      if (!open) break;
      // It was trained on faces of up to about 300 pixels.
      recipe.frame = {960, 0};
      recipe.pads = true;
      recipe.multiple = kUsualStride;
      break;
    case Layout::scrfd:
      recipe = {.scaling = Recipe::Scaling::fit,
                .anchor = Recipe::Anchor::top_left,
                .filter = Filter::plain_bilinear};
      recipe.mean.fill(0.5F);
      recipe.deviation.fill(128 / 255.0F);
      break;
    case Layout::rtdetr: recipe.filter = Filter::plain_bilinear; break;
    case Layout::deim: break;
    case Layout::detr:
    case Layout::detr_sigmoid: recipe.mean = kImageNetMean; recipe.deviation = kImageNetDeviation;
  }
  return usual;
}

// PaddleOCR's, with RapidOCR's limits on the size of a page.
Preprocessing text_preprocessing(TaskKind task, Size size) {
  constexpr int kWidestLine = 8192, kLineStep = 64;
  Recipe recipe{.anchor = Recipe::Anchor::top_left, .filter = Filter::plain_bilinear, .bgr = true};
  if (task == TaskKind::read) {
    recipe.scaling = Recipe::Scaling::line;
    recipe.fill = recipe.mean = recipe.deviation = {0.5F, 0.5F, 0.5F};
    recipe.frame.width = kWidestLine;
    recipe.pads = size == Size{};
    recipe.multiple = kLineStep;
    return {recipe};
  }
  // It applies ImageNet's numbers to blue, green and red.
  std::reverse_copy(kImageNetMean.begin(), kImageNetMean.end(), recipe.mean.begin());
  std::reverse_copy(kImageNetDeviation.begin(), kImageNetDeviation.end(), recipe.deviation.begin());
  recipe.scaling = size == Size{} ? Recipe::Scaling::between : Recipe::Scaling::exact;
  recipe.frame = {2000, 736};
  recipe.multiple = kUsualStride;
  return {recipe};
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

}  // namespace

Preprocessing usual_preprocessing(const Config& config, const std::optional<Head>& head, TaskKind task,
                                  Size size) {
  if (task == TaskKind::text || task == TaskKind::read) return text_preprocessing(task, size);
  Preprocessing usual;
  Recipe& recipe = usual.recipe;
  if (task == TaskKind::image) {
    recipe.scaling = size == Size{} ? Recipe::Scaling::none : Recipe::Scaling::exact;
    return usual;
  }
  const bool ultralytics = !config.yolo_origin.empty();
  if (head) {
    usual = detector_preprocessing(head->layout, size == Size{});
  } else if (task == TaskKind::depth) {
    recipe.filter = ultralytics ? Filter::plain_bilinear : Filter::bicubic;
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

Recipe final_recipe(Preprocessing preprocessing, Size size, const Inputs& inputs,
                    const TaskOptions& options) {
  Recipe& recipe = preprocessing.recipe;
  preprocessing.set_size(size);
  if (options.resize) apply_resize(*options.resize, preprocessing);
  if (recipe.scaling == Recipe::Scaling::line && size == Size{})
    recipe.frame.height = inputs.size().height > 0 ? inputs.size().height : kUsualLineHeight;
  if (options.auto_size) {
    if (inputs.size() != Size{}) fail("--size auto needs a model with a dynamic height and width");
    if (recipe.size != Size{} && recipe.scaling != Recipe::Scaling::fit)
      fail("--size auto needs a model that takes a letterbox; see --resize");
  }
  if (options.auto_size && recipe.size != Size{}) {
    recipe.size = {};
    recipe.pads = true;
    recipe.multiple = kUsualStride;
  }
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

}  // namespace darter::vision
