#include "vision/driven/task.h"

#include <algorithm>

#include "base/format.h"
#include "vision/driven/readers.h"
#include "vision/preprocess/cutter.h"
#include "vision/preprocess/preprocessor.h"
#include "vision/preprocess/usual.h"
#include "vision/tiles.h"

namespace darter::vision {
namespace {

using Source = WholeDetector::Source;

constexpr float kDefaultMinScore = 0.5F;
constexpr int kDefaultTopK = 300, kUsualSide = 640;
// Each mask has the size of the input, and the model scales that down to 1333 pixels anyway.
constexpr int kLongestSideWithMasks = 2048;

// PaddleDetection's models are told how their picture was scaled.
bool describes_scaling(const onnx::Signature& input) {
  return input.name == "scale_factor" || input.name == "im_shape";
}

onnx::Header without_scaling(onnx::Header header) {
  std::erase_if(header.inputs, describes_scaling);
  return header;
}

class DrivenTask : public Task {
 public:
  DrivenTask(runtime::Engine& engine, const std::string& model_path, const TaskOptions& options)
      : engine(engine), header(engine.model().header()), inputs(without_scaling(header)) {
    engine.require_supported();
    if (inputs.batch() > 1 || inputs.clip_length() > 1)
      fail("a model whose sizes depend on data must take one picture at a time; export it with a batch of 1");
    if (is_whole_detector(header, options)) {
      detector = find_whole_detector(header);
      if (options.task == TaskKind::detect) detector->masks = detector->keypoints = -1;
    } else if (options.task.value_or(TaskKind::raw) != TaskKind::raw || !options.classes.empty() ||
               options.tile) {
      fail(
          "the sizes in this model depend on data, so only its raw outputs can be had; pass --task raw, or "
          "end it "
          "earlier with --output NAME");
    }
    const Config config = read_config(header, model_path, options.labels);
    choose_recipe(config, options);
    traits_ = {
        .kind = detector ? detector->kind() : TaskKind::raw,
        .gives_boxes = detector.has_value(),
        .labels = config.labels,
        .selection = {options.min_score.value_or(kDefaultMinScore), options.top_k.value_or(kDefaultTopK),
                      class_ids(options.classes, config.labels, 0)},
        .fixed_size = recipe.size != Size{}};
    add_notes(config, options);
  }

  std::vector<std::string> notes() const override { return notes_; }
  const Traits& traits() const override { return traits_; }
  int largest_batch() const override { return 1; }
  std::unique_ptr<BatchRunner> make_runner() override;
  void set_wide(bool wide) override { engine.set_precision(wide ? Precision::tf32 : Precision::f16); }

  runtime::Engine& engine;
  const onnx::Header& header;
  const Inputs inputs;
  std::optional<WholeDetector> detector;
  Recipe recipe;

 private:
  bool scales_itself() const { return detector && detector->source != Source::paddle; }

  void choose_recipe(const Config& config, const TaskOptions& options) {
    const Size fixed = inputs.size();
    Size size = options.size           ? Size{(*options.size)[0], (*options.size)[1]}
                : config.preprocessing ? config.preprocessing->recipe.size
                : scales_itself() && fixed == Size{} && !options.resize ? Size{}
                                                                        : Size{kUsualSide, kUsualSide};
    if (options.size &&
        ((fixed.width > 0 && fixed.width != size.width) || (fixed.height > 0 && fixed.height != size.height)))
      fail("--size is {}x{}, but the model's input has a fixed width or height", size.width, size.height);
    if (fixed != Size{} || (options.resize && size == Size{})) {
      const auto side = [](int own, int chosen) { return own > 0 ? own : chosen > 0 ? chosen : kUsualSide; };
      size = {side(fixed.width, size.width), side(fixed.height, size.height)};
    }
    Preprocessing found = config.preprocessing.value_or(Preprocessing{});
    if (!config.preprocessing && size == Size{}) {
      found.recipe.scaling = Recipe::Scaling::between;
      found.recipe.frame = {detector->masks >= 0 ? kLongestSideWithMasks : kMaxInputSide, 0};
    }
    recipe = final_recipe(found, size, inputs, options);
  }

  void add_notes(const Config& config, const TaskOptions& options) {
    constexpr const char* kSources[] = {"torchvision", "TensorFlow", "PaddleDetection"};
    const TaskKind kind = traits_.kind;
    notes_.push_back(!detector
                         ? "task: raw"
                         : text("task: {} ({} layout, score over {})",
                                kind == TaskKind::segment ? "segment"
                                : kind == TaskKind::pose  ? "pose"
                                                          : "detect",
                                kSources[static_cast<int>(detector->source)], traits_.selection.min_score));
    if (!detector && !options.task)
      notes_.emplace_back(
          "warning: no task is known for this model, whose sizes depend on data, so its outputs are printed "
          "raw");
    notes_.push_back(text("preprocessing{}: {}",
                          config.preprocessing ? " from " + config.preprocessing->origin : "",
                          describe(recipe)));
    if (!config.preprocessing && !scales_itself() && !(options.resize && options.mean && options.std)) {
      notes_.emplace_back(
          "warning: neither the model nor a config beside it states its preprocessing, so the one above is "
          "assumed; --resize, --size, --mean, --std and --bgr set it");
    }
    if (!detector) return;
    if (options.iou) notes_.emplace_back("warning: --iou has no effect, since the model does its own NMS");
    notes_.push_back(config.labels.names.empty()
                         ? "warning: no labels were found, so ids stand for them; pass --labels FILE"
                         : text("labels: {} from {}", config.labels.count(), config.labels.origin));
  }

  Traits traits_;
  std::vector<std::string> notes_;
};

class DrivenRunner : public BatchRunner {
 public:
  explicit DrivenRunner(DrivenTask& task)
      : task_(task),
        context_(task.engine.context()),
        cutter_(context_),
        preprocessor_(context_, task.recipe) {}

  void preprocess(std::span<const Subject> subjects) override {
    subject_ = subjects[0];
    Picture picture = subject_.pictures[0];
    cutter_.cut({&picture, 1}, {&subject_.region, 1});
    geometry_ = place(task_.recipe, {picture.display_width, picture.display_height});
    const Shape shape{1, geometry_.input.height, geometry_.input.width, task_.recipe.channels};
    if (const size_t bytes = element_count(shape) * sizeof(float); bytes > capacity_) {
      buffer_ = context_.device().allocate(bytes, plan::Residence::device);
      capacity_ = bytes;
    }
    pixels_ = Array::borrow(DType::f32, shape, buffer_.get(), buffer_);
    preprocessor_.run({&picture, 1}, {&geometry_, 1}, DType::f32, buffer_.get());
  }

  // The host takes part, so this returns only once the model has run.
  void infer() override {
    narrow_ = task_.engine.can_overflow() && task_.engine.may_change_precision();
    auto* const counts = reinterpret_cast<plan::NonFinite*>(counts_.get());
    *counts = {};
    outputs_.clear();
    outputs_ = task_.engine.drive(operands(), narrow_ ? counts : nullptr);
    overflowed_ = counts->nans > 0 || counts->infinities > 0;
  }

  void download() override {}
  bool ran_narrow() const override { return narrow_; }

  void read(int /*index*/, Result& result) const override {
    if (overflowed_) throw NotFinite("the model overflows f16; use --precision tf32");
    const Traits& traits = task_.traits();
    result.task = traits.kind;
    if (task_.detector) {
      result.detections =
          read_detections(*task_.detector, outputs_, geometry_, traits.labels,
                          subject_.selection != nullptr ? *subject_.selection : traits.selection);
    } else {
      ir::Graph named;
      for (const onnx::Signature& output : task_.header.outputs) named.outputs.push_back({output.name});
      make_raw_reader({named, geometry_.input, {}, {}})->read(outputs_, geometry_, {}, result);
    }
    const Picture& whole = subject_.pictures[0];
    if (subject_.region != nullptr)
      place_in_picture(result, *subject_.region, {whole.display_width, whole.display_height});
  }

 private:
  std::vector<runtime::Operand> operands() const {
    const Size size = geometry_.input;
    const std::vector<onnx::Binding> bindings = task_.inputs.bind(1, size);
    std::vector<runtime::Operand> all;
    size_t next = 0;
    for (const onnx::Signature& input : task_.header.inputs) {
      if (describes_scaling(input)) {
        // Told that nothing was scaled, the model leaves its boxes in the input's pixels.
        const auto sides =
            input.name == "im_shape" ? std::vector{size.height, size.width} : std::vector{1, 1};
        all.push_back({Array::of({1, 2}, sides).to(input.dtype)});
      } else {
        all.push_back(bindings[next].value ? runtime::Operand{bindings[next].value}
                                           : image(bindings[next].shape, next));
        ++next;
      }
    }
    return all;
  }

  runtime::Operand image(const Shape& shape, size_t index) const {
    if (task_.inputs.dtype() == DType::u8) {
      const Array fetched(DType::f32, pixels_.shape());
      context_.lanes().copy(fetched.data(), pixels_.data(), pixels_.bytes(), plan::Lane::compute);
      context_.lanes().wait(plan::Lane::compute);
      return {task_.inputs.bind(fetched)[index].value};
    }
    // Only a picture with its channels last ends in them when it has another width.
    const int64_t channels = task_.recipe.channels;
    if (task_.inputs.bind(1, {2, 2})[index].shape.back() == channels) return {pixels_, true};
    Strides strides(shape.size() - 3, pixels_.size());
    strides.insert(strides.end(), {1, pixels_.strides()[1], channels});
    return {pixels_.view(shape, strides), true};
  }

  DrivenTask& task_;
  plan::Context& context_;
  Cutter cutter_;
  Preprocessor preprocessor_;
  const plan::Buffer counts_ = context_.device().allocate(sizeof(plan::NonFinite), plan::Residence::pinned);
  plan::Buffer buffer_;
  size_t capacity_ = 0;

  Subject subject_;
  Geometry geometry_;
  Array pixels_;  // On the device.
  std::vector<Array> outputs_;
  bool narrow_ = false, overflowed_ = false;
};

std::unique_ptr<BatchRunner> DrivenTask::make_runner() { return std::make_unique<DrivenRunner>(*this); }

}  // namespace

bool is_whole_detector(const onnx::Header& header, const TaskOptions& options) {
  const std::optional<WholeDetector> found = find_whole_detector(header);
  return found && options.layout.empty() &&
         (options.task == TaskKind::detect || options.task.value_or(found->kind()) == found->kind());
}

std::unique_ptr<Task> make_driven_task(runtime::Engine& engine, const std::string& model_path,
                                       const TaskOptions& options) {
  validate(options);
  auto task = std::make_unique<DrivenTask>(engine, model_path, options);
  if (!options.tile) return task;
  const Recipe recipe = task->recipe;
  return in_tiles(std::move(task), engine.context(), {{(*options.tile)[0], (*options.tile)[1]}}, recipe);
}

}  // namespace darter::vision
