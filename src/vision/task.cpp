#include "vision/task.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/format.h"
#include "vision/batching.h"
#include "vision/driven/task.h"
#include "vision/postprocess/device_masks.h"
#include "vision/preprocess/cutter.h"
#include "vision/preprocess/preprocessor.h"
#include "vision/setup.h"
#include "vision/tiles.h"

namespace darter::vision {
namespace {

// Beside those that are planned at the start. Lines of text come in many widths, and each has its batch
// sizes.
constexpr size_t kSizesKept = 8, kPaddedPlansKept = 128;

// The model with its decoding, for one batch size, one input size and one selection.
struct Plan {
  int batch = 0;
  Size size;
  Selection selection;
  std::unique_ptr<plan::Program> program;
  std::vector<ir::Type> outputs;
  DType dtype = DType::f32;  // Of the preprocessed pictures.
  bool narrow = false;       // See BatchRunner::ran_narrow().
};

// Widens what the device selects until it holds what is wanted. NMS never lets a weaker box drop a stronger
// one, so the host can narrow it down again. The steps are coarse, since each costs a plan.
void widen(Selection& planned, const Selection& wanted) {
  constexpr int kRoomForOtherClasses = 300;
  if (wanted.min_score < planned.min_score)
    planned.min_score = wanted.min_score >= 0.1F ? 0.1F : wanted.min_score >= 0.01F ? 0.01F : 0;
  if (wanted.top_k > planned.top_k) planned.top_k = static_cast<int>(std::bit_ceil<unsigned>(wanted.top_k));
  if (wanted.classes == planned.classes) return;
  if (wanted.classes.empty() || !std::ranges::includes(planned.classes, wanted.classes))
    planned.classes.clear();
  planned.top_k = std::max(planned.top_k, kRoomForOtherClasses * (planned.min_score < 0.1F ? 8 : 1));
}

size_t bytes_of(const ir::Type& type) { return element_count(type.shape) * size_of(type.dtype); }

bool has_batch_axis(const Shape& shape, int batch) { return !shape.empty() && shape[0] == batch; }

class ModelTask : public Task {
 public:
  ModelTask(runtime::Engine& engine, Setup setup, int largest_batch)
      : engine_(engine), setup_(std::move(setup)) {
    const Postprocessor& postprocessor = *setup_.postprocessor;
    traits_ = {.kind = postprocessor.kind(),
               .gives_boxes = postprocessor.gives_boxes(),
               .labels = setup_.labels,
               .classes = postprocessor.classes(),
               .selection = postprocessor.selection(),
               .fixed_size = setup_.recipe.size != Size{},
               .clip_length = setup_.inputs.clip_length()};
    const Recipe& recipe = setup_.recipe;
    if (recipe.filter > Filter::box && recipe.scaling != Recipe::Scaling::square && !setup_.tiling)
      traits_.smoothing_recipe = recipe;
    // Pictures that keep their own shapes cannot share a batch.
    const bool shares = traits_.fixed_size || setup_.recipe.pads;
    if (setup_.inputs.batch() <= 1 && shares)
      plan_batches(std::min(ceil_div(largest_batch, traits_.clip_length), setup_.batch_limit));
    // Even if no picture has this size, planning it packs the weights and finds what the device cannot run.
    batches_.push_back(std::max(setup_.inputs.batch(), 1));
    plans_.push_back(make_plan(batches_.back(), setup_.first_size, traits_.selection));
    lasting_plans_ = traits_.fixed_size ? plans_.size() : 0;
    largest_batch_ = shares ? batches_.front() : 1;
    if (shares) traits_.smaller_batches.assign(batches_.begin() + 1, batches_.end());
  }

  std::vector<std::string> notes() const override { return setup_.notes; }
  const Traits& traits() const override { return traits_; }
  int largest_batch() const override { return largest_batch_; }
  std::unique_ptr<BatchRunner> make_runner() override;

  void set_wide(bool wide) override {
    const Precision precision = wide ? Precision::tf32 : Precision::f16;
    if (precision == engine_.precision()) return;
    engine_.set_precision(precision);
    plans_.resize(lasting_plans_);
    for (std::shared_ptr<const Plan>& plan : plans_)
      plan = make_plan(plan->batch, plan->size, plan->selection);
  }

  plan::Context& context() const { return engine_.context(); }
  const Setup& setup() const { return setup_; }

  // The smallest that holds the pictures.
  std::shared_ptr<const Plan> plan_for(size_t pictures, Size size, const Selection& selection) {
    const int batch =
        *std::find_if(batches_.rbegin(), batches_.rend(), [&](int each) { return each >= pictures; });
    const auto others = plans_.begin() + static_cast<ptrdiff_t>(lasting_plans_);
    for (auto plan = plans_.begin(); plan != plans_.end(); ++plan) {
      if ((*plan)->size != size || (*plan)->batch != batch || (*plan)->selection != selection) continue;
      if (plan < others) return *plan;
      std::rotate(plan, plan + 1, plans_.end());
      return plans_.back();
    }
    if (plans_.end() - others >= (setup_.recipe.pads ? kPaddedPlansKept : kSizesKept * batches_.size()))
      plans_.erase(others);
    return plans_.emplace_back(make_plan(batch, size, selection));
  }

 private:
  // Halving keeps the padding under half of a batch. The largest comes first, so that the arena never grows.
  void plan_batches(int largest) {
    std::string failure;
    // Many exports leave the batch open, yet have its size written into a Reshape.
    for (const bool repeats : {false, true}) {
      if (!repeats && setup_.inputs.batch() == 1) continue;
      repeats_ = repeats;
      try {
        for (int batch = largest; batch > 1; batch = ceil_div(batch, 2)) {
          if (traits_.fixed_size || batch == largest)
            plans_.push_back(make_plan(batch, setup_.first_size, traits_.selection));
          batches_.push_back(batch);
        }
        return;
      } catch (const Error& error) {
        plans_.clear();
        batches_.clear();
        if (!repeats) failure = error.what();
      }
    }
    repeats_ = false;
    if (!failure.empty())
      setup_.notes.push_back(text("warning: frames go one at a time, since a batch fails: {}", failure));
  }

  std::shared_ptr<const Plan> make_plan(int batch, Size size, const Selection& selection) {
    auto plan = std::make_shared<Plan>(Plan{batch, size, selection});
    if (engine_.device().capabilities().narrow_activations) plan->dtype = storage_type(engine_.precision());
    plan->narrow = engine_.can_overflow() && engine_.may_change_precision();
    const std::vector<onnx::Binding> bindings = setup_.inputs.bind(repeats_ ? 1 : batch, size);
    plan->program = engine_.compile(bindings, [&](ref::Builder& builder) {
      const ir::Graph& graph = builder.graph();
      setup_.inputs.replace(builder, bindings, plan->dtype);
      if (repeats_ && batch > 1) repeat_for_batch(builder, batch);
      for (const ir::Port& port : graph.outputs) {
        if (batch > 1 && (!has_batch_axis(graph.shape(port.value), batch) || port.counted_axis >= 0)) {
          fail("the output {} is {}, which does not keep the {} pictures of a batch apart", port.name,
               to_string(graph.shape(port.value)), batch);
        }
      }
      builder.set_origins({"decoding"});
      setup_.postprocessor->append(builder, size, selection);
      for (const ir::Port& port : graph.outputs) plan->outputs.push_back(graph.values[port.value].type);
    });
    return plan;
  }

  runtime::Engine& engine_;
  Setup setup_;
  Traits traits_;
  int largest_batch_ = 1;
  bool repeats_ = false;      // A batch is made from the graph of one picture.
  std::vector<int> batches_;  // The largest first.
  // After those that last, the least recently used first.
  std::vector<std::shared_ptr<const Plan>> plans_;
  size_t lasting_plans_ = 0;
};

class ModelRunner : public BatchRunner {
 public:
  explicit ModelRunner(ModelTask& task)
      : task_(task),
        context_(task.context()),
        cutter_(context_),
        preprocessor_(context_, task.setup().recipe) {
    use(task.plan_for(task.largest_batch(), task.setup().first_size, task.traits().selection));
    const Traits& traits = task.traits();
    if (traits.kind == TaskKind::segment && traits.gives_boxes && clip_length_ == 1 &&
        context_.device().capabilities().cuda_ordinal) {
      masks_.emplace(context_);
    }
  }

  void preprocess(std::span<const Subject> subjects) override {
    const Recipe& recipe = task_.setup().recipe;
    subjects_.assign(subjects.begin(), subjects.end());
    pictures_.clear();
    regions_.clear();
    Selection planned = task_.traits().selection;
    for (const Subject& subject : subjects) {
      for (size_t frame = 0; frame < clip_length_; ++frame) {
        pictures_.push_back(subject.pictures[std::min(frame, subject.pictures.size() - 1)]);
        regions_.push_back(subject.region);
      }
      if (subject.selection && task_.setup().postprocessor->selects_on_device())
        widen(planned, *subject.selection);
    }
    cutter_.cut(pictures_, regions_);

    Size input;
    for (Picture& picture : pictures_) {
      picture = part_used(recipe, picture);
      input = place(recipe, {picture.display_width, picture.display_height}, input).input;
    }
    geometries_.clear();
    for (const Picture& picture : pictures_)
      geometries_.push_back(place(recipe, {picture.display_width, picture.display_height}, input));
    use(task_.plan_for(subjects.size(), input, planned));
    // The padding is whatever an earlier batch left there, but never memory that nothing has written.
    if (written_ < plan_->batch) {
      written_ = plan_->batch;
      pictures_.resize(written_ * clip_length_, Picture(pictures_[0]));
      geometries_.resize(written_ * clip_length_, Geometry(geometries_[0]));
    }
    preprocessor_.run(pictures_, geometries_, plan_->dtype, input_.get());
  }

  void infer() override {
    const void* input = input_.get();
    plan_->program->run({&input, 1}, addresses_);
    if (!masks_) return;
    float min_score = 1;
    for (const Subject& subject : subjects_) min_score = std::min(min_score, selection_of(subject).min_score);
    masks_->queue(plan_->outputs, addresses_, std::span(geometries_).first(subjects_.size()), min_score);
  }

  void download() override {
    if (host_outputs_ == device_outputs_) return;
    for (size_t i = 0; i < plan_->outputs.size() - (masks_ ? 1 : 0); ++i) download(i, 0, subjects_.size());
    if (masks_) masks_->download();
  }

  void read(int index, Result& result) const override {
    std::vector<Array> outputs;
    for (size_t i = 0; i < plan_->outputs.size(); ++i) {
      const ir::Type& type = plan_->outputs[i];
      const Array whole = Array::borrow(type.dtype, type.shape, host_outputs_.get() + offsets_[i], nullptr);
      outputs.push_back(plan_->batch > 1 ? whole.rows(index, index + 1) : whole);
    }
    if (const std::optional<Array> runs = masks_ ? masks_->runs_of(index) : std::nullopt) {
      outputs.back() = *runs;
    } else if (masks_) {
      download(outputs.size() - 1, index, 1);
      context_.lanes().wait(plan::Lane::download);
    }
    const Subject& subject = subjects_[index];
    const Geometry& geometry = geometries_[index * clip_length_];
    result.task = task_.traits().kind;
    task_.setup().postprocessor->read(outputs, geometry, selection_of(subject), result);

    const Size whole{subject.pictures[0].display_width, subject.pictures[0].display_height};
    const Region region = subject.region ? *subject.region : Region{whole};
    // part_used() takes the middle.
    if (subject.region || geometry.picture != whole) {
      place_in_picture(result,
                       region.part((region.size.width - geometry.picture.width) / 2,
                                   (region.size.height - geometry.picture.height) / 2, geometry.picture),
                       whole);
    }
  }

  bool ran_narrow() const override { return plan_->narrow; }

 private:
  const Selection& selection_of(const Subject& subject) const {
    return subject.selection ? *subject.selection : task_.traits().selection;
  }

  void download(size_t output, size_t first, size_t pictures) const {
    const size_t bytes = bytes_of(plan_->outputs[output]) / plan_->batch,
                 at = offsets_[output] + first * bytes;
    context_.lanes().copy(host_outputs_.get() + at, device_outputs_.get() + at, pictures * bytes,
                          plan::Lane::download);
  }

  // Lays out the buffers for a plan, and grows them if it needs more.
  void use(std::shared_ptr<const Plan> plan) {
    if (plan == plan_) return;
    if (plan_ && (plan->size != plan_->size || plan->dtype != plan_->dtype)) written_ = 0;
    plan_ = std::move(plan);
    const size_t input_bytes =
        clip_length_ *
        bytes_of({plan_->dtype,
                  {plan_->batch, plan_->size.height, plan_->size.width, task_.setup().recipe.channels}});
    if (input_bytes > input_bytes_) {
      input_ = context_.device().allocate(input_bytes, plan::Residence::device);
      input_bytes_ = input_bytes;
      written_ = 0;
    }
    size_t output_bytes = 0;
    offsets_.clear();
    for (const ir::Type& type : plan_->outputs) {
      offsets_.push_back(output_bytes);
      output_bytes += round_up(std::max<size_t>(bytes_of(type), 1), plan::kBufferAlignment);
    }
    if (output_bytes > output_bytes_) {
      device_outputs_ = context_.device().allocate(output_bytes, plan::Residence::device);
      host_outputs_ = context_.device().capabilities().host_memory
                          ? device_outputs_
                          : context_.device().allocate(output_bytes, plan::Residence::pinned);
      output_bytes_ = output_bytes;
    }
    addresses_.clear();
    for (const size_t offset : offsets_) addresses_.push_back(device_outputs_.get() + offset);
  }

  ModelTask& task_;
  plan::Context& context_;
  const size_t clip_length_ = task_.traits().clip_length;
  Cutter cutter_;
  Preprocessor preprocessor_;
  std::optional<DeviceMasks> masks_;

  std::shared_ptr<const Plan> plan_;
  plan::Buffer input_, device_outputs_, host_outputs_;
  size_t input_bytes_ = 0, output_bytes_ = 0;
  std::vector<size_t> offsets_;   // Of each output, in both of its buffers.
  std::vector<void*> addresses_;  // On the device.

  int written_ = 0;                // Places in the input that have ever held a picture.
  std::vector<Subject> subjects_;  // Without the padding.
  std::vector<Picture> pictures_;
  std::vector<const Region*> regions_;
  std::vector<Geometry> geometries_;
};

std::unique_ptr<BatchRunner> ModelTask::make_runner() { return std::make_unique<ModelRunner>(*this); }

}  // namespace

std::unique_ptr<Task> make_task(runtime::Engine& engine, const std::string& model_path,
                                const TaskOptions& given, int largest_batch, bool wants_boxes) {
  const TaskOptions options = with_stored_options(engine.model().header(), given);
  if (is_whole_detector(engine.model().header(), options))
    return make_driven_task(engine, model_path, options);
  try {
    Setup setup = set_up(engine.model(), model_path, options, wants_boxes);
    const std::optional<Tiling> tiling = setup.tiling;
    const Recipe recipe = setup.recipe;
    auto task = std::make_unique<ModelTask>(engine, std::move(setup), largest_batch);
    return tiling ? in_tiles(std::move(task), engine.context(), *tiling, recipe) : std::move(task);
  } catch (const onnx::DependsOnData&) {
    return make_driven_task(engine, model_path, options);
  }
}

std::vector<onnx::Binding> inputs_for(const onnx::Model& model, const std::string& model_path,
                                      const TaskOptions& options, const Picture& picture) {
  return inputs_for(set_up(model, model_path, options), picture);
}

std::vector<onnx::Binding> inputs_for(const Setup& setup, const Picture& picture) {
  const Size size = place(setup.recipe, {picture.display_width, picture.display_height}).input;
  const Array pixels(DType::f32, {1, size.height, size.width, setup.recipe.channels});
  preprocess_on_host(part_used(setup.recipe, picture), setup.recipe, DType::f32, pixels.data());
  return setup.inputs.bind(pixels);
}

}  // namespace darter::vision
