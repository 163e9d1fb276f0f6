#include "vision/task.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "vision/preprocess/preprocessor.h"
#include "vision/setup.h"

namespace darter::vision {
namespace {

// Of a model whose input follows each picture.
constexpr size_t kSizesKept = 8;

// The model with its decoding, for one batch size and one input size.
struct Plan {
  int batch = 0;
  Size size;
  std::unique_ptr<plan::Program> program;
  std::vector<ir::Type> outputs;
  DType dtype = DType::f32;  // Of the preprocessed pictures.
  bool narrow = false;       // See BatchRunner::ran_narrow().
};

size_t bytes_of(const ir::Type& type) { return element_count(type.shape) * size_of(type.dtype); }

bool has_batch_axis(const Shape& shape, int batch) { return !shape.empty() && shape[0] == batch; }

class ModelTask : public Task {
 public:
  ModelTask(runtime::Engine& engine, Setup setup, int largest_batch)
      : engine_(engine), setup_(std::move(setup)) {
    if (setup_.inputs.batch() == 0 && !follows_pictures())
      plan_batches(std::min(largest_batch, setup_.batch_limit));
    // Even if no picture has this size, planning it packs the weights and finds what the device cannot run.
    plans_.push_back(make_plan(std::max(setup_.inputs.batch(), 1), setup_.first_size));
    largest_batch_ = plans_.front()->batch;
  }

  std::vector<std::string> notes() const override { return setup_.notes; }
  // Pictures that keep their own shapes cannot share a batch.
  int largest_batch() const override { return follows_pictures() ? 1 : largest_batch_; }
  std::unique_ptr<BatchRunner> make_runner() override;

  void set_wide(bool wide) override {
    const Precision precision = wide ? Precision::tf32 : Precision::f16;
    if (precision == engine_.precision()) return;
    engine_.set_precision(precision);
    for (std::shared_ptr<const Plan>& plan : plans_) plan = make_plan(plan->batch, plan->size);
  }

  plan::Context& context() const { return engine_.context(); }
  const Setup& setup() const { return setup_; }

  // The smallest that holds the pictures.
  std::shared_ptr<const Plan> plan_for(size_t pictures, Size size) {
    for (auto plan = plans_.rbegin(); plan != plans_.rend(); ++plan) {
      if ((*plan)->size == size && (*plan)->batch >= pictures) return *plan;
    }
    if (plans_.size() >= kSizesKept) plans_.erase(plans_.begin());
    return plans_.emplace_back(make_plan(largest_batch_, size));
  }

 private:
  bool follows_pictures() const { return setup_.recipe.size == Size{}; }

  // Halving keeps the padding under half of a batch. The largest comes first, so that the arena never grows.
  void plan_batches(int largest) {
    try {
      for (int batch = largest; batch > 1; batch = ceil_div(batch, 2)) {
        plans_.push_back(make_plan(batch, setup_.recipe.size));
      }
    } catch (const Error& error) {
      // Many exports leave the batch open, yet have its size written into a Reshape.
      plans_.clear();
      setup_.notes.push_back(text("warning: frames go one at a time, since a batch fails: {}", error.what()));
    }
  }

  std::shared_ptr<const Plan> make_plan(int batch, Size size) {
    auto plan = std::make_shared<Plan>(Plan{batch, size});
    if (engine_.device().capabilities().narrow_activations) plan->dtype = storage_type(engine_.precision());
    plan->narrow = engine_.can_overflow() && engine_.may_change_precision();
    const std::vector<onnx::Binding> bindings = setup_.inputs.bind(batch, size);
    plan->program = engine_.compile(bindings, [&](ref::Builder& builder) {
      const ir::Graph& graph = builder.graph();
      for (const ir::Port& port : graph.outputs) {
        if (batch > 1 && (!has_batch_axis(graph.shape(port.value), batch) || port.counted_axis >= 0)) {
          fail("the output {} is {}, which does not keep the {} pictures of a batch apart", port.name,
               to_string(graph.shape(port.value)), batch);
        }
      }
      setup_.inputs.replace(builder, bindings, plan->dtype);
      builder.set_origins({"decoding"});
      setup_.postprocessor->append(builder, size);
      for (const ir::Port& port : graph.outputs) plan->outputs.push_back(graph.values[port.value].type);
    });
    return plan;
  }

  runtime::Engine& engine_;
  Setup setup_;
  int largest_batch_ = 1;
  std::vector<std::shared_ptr<const Plan>> plans_;
};

class ModelRunner : public BatchRunner {
 public:
  explicit ModelRunner(ModelTask& task)
      : task_(task), context_(task.context()), preprocessor_(context_, task.setup().recipe) {
    use(task.plan_for(task.largest_batch(), task.setup().first_size));
  }

  void preprocess(std::span<const Picture> pictures) override {
    count_ = pictures.size();
    pictures_.assign(pictures.begin(), pictures.end());
    geometries_.clear();
    for (Picture& picture : pictures_) {
      picture = part_used(task_.setup().recipe, picture);
      geometries_.push_back(place(task_.setup().recipe, {picture.display_width, picture.display_height}));
    }
    use(task_.plan_for(count_, geometries_[0].input));
    // The padding is whatever an earlier batch left there, but never memory that nothing has written.
    if (written_ < plan_->batch) {
      written_ = plan_->batch;
      pictures_.resize(written_, pictures[0]);
      geometries_.resize(written_, Geometry(geometries_[0]));
    }
    preprocessor_.run(pictures_, geometries_, plan_->dtype, input_.get());
  }

  void infer() override {
    const void* input = input_.get();
    plan_->program->run({&input, 1}, addresses_);
  }

  void download() override {
    if (host_outputs_ == device_outputs_) return;
    for (size_t i = 0; i < plan_->outputs.size(); ++i) {
      const size_t bytes = bytes_of(plan_->outputs[i]) / plan_->batch * count_;
      context_.lanes().copy(host_outputs_.get() + offsets_[i], addresses_[i], bytes, plan::Lane::download);
    }
  }

  void read(int index, Result& result) const override {
    std::vector<Array> outputs;
    for (size_t i = 0; i < plan_->outputs.size(); ++i) {
      const ir::Type& type = plan_->outputs[i];
      const Array whole = Array::borrow(type.dtype, type.shape, host_outputs_.get() + offsets_[i], nullptr);
      outputs.push_back(plan_->batch > 1 ? whole.rows(index, index + 1) : whole);
    }
    result.classes.clear();
    result.detections.clear();
    result.segments.clear();
    result.outputs.clear();
    task_.setup().postprocessor->read(outputs, geometries_[index], result);
  }

  bool ran_narrow() const override { return plan_->narrow; }

 private:
  // Lays out the buffers for a plan, and grows them if it needs more.
  void use(std::shared_ptr<const Plan> plan) {
    if (plan == plan_) return;
    if (plan_ && (plan->size != plan_->size || plan->dtype != plan_->dtype)) written_ = 0;
    plan_ = std::move(plan);
    const size_t input_bytes = bytes_of(
        {plan_->dtype, {plan_->batch, plan_->size.height, plan_->size.width, task_.setup().recipe.channels}});
    if (input_bytes > input_bytes_) {
      input_ = context_.device().allocate(input_bytes, plan::Residence::device);
      input_bytes_ = input_bytes;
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
  Preprocessor preprocessor_;

  std::shared_ptr<const Plan> plan_;
  plan::Buffer input_, device_outputs_, host_outputs_;
  size_t input_bytes_ = 0, output_bytes_ = 0;
  std::vector<size_t> offsets_;   // Of each output, in both of its buffers.
  std::vector<void*> addresses_;  // On the device.

  size_t count_ = 0;  // Pictures in the batch, without the padding.
  int written_ = 0;   // Places in the input that have ever held a picture.
  std::vector<Picture> pictures_;
  std::vector<Geometry> geometries_;
};

std::unique_ptr<BatchRunner> ModelTask::make_runner() { return std::make_unique<ModelRunner>(*this); }

}  // namespace

std::unique_ptr<Task> make_task(runtime::Engine& engine, const std::string& model_path,
                                const TaskOptions& options, int largest_batch) {
  return std::make_unique<ModelTask>(engine, set_up(engine.model(), model_path, options), largest_batch);
}

std::vector<onnx::Binding> inputs_for(const onnx::Model& model, const std::string& model_path,
                                      const TaskOptions& options, const Picture& picture) {
  const Setup setup = set_up(model, model_path, options);
  const Size size = place(setup.recipe, {picture.display_width, picture.display_height}).input;
  const Array pixels(DType::f32, {1, size.height, size.width, setup.recipe.channels});
  preprocess_on_host(part_used(setup.recipe, picture), setup.recipe, DType::f32, pixels.data());
  return setup.inputs.bind(pixels);
}

}  // namespace darter::vision
