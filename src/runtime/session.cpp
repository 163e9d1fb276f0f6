#include "darter/session.h"

#include <algorithm>
#include <mutex>

#include "base/format.h"
#include "runtime/device.h"
#include "runtime/engine.h"
#include "runtime/model_files.h"
#include "runtime/warning.h"

namespace darter {
namespace {

using plan::Lane;

// A list of sizes or scales may decide the plan, so one that lies on the GPU is fetched.
constexpr int64_t kLongestFetchedList = 16;

std::vector<TensorInfo> info_of(const std::vector<onnx::Signature>& signatures) {
  std::vector<TensorInfo> result;
  result.reserve(signatures.size());
  for (const onnx::Signature& signature : signatures) {
    result.push_back({signature.name, signature.dtype,
                      signature.has_shape ? std::optional(signature.shape) : std::nullopt,
                      signature.symbols});
  }
  return result;
}

ModelInfo info_of(const onnx::Header& header) {
  return {info_of(header.inputs), info_of(header.outputs),  header.metadata,
          header.producer,        header.graph_name,        header.domain,
          header.description,     header.graph_description, header.version};
}

onnx::Model parse_copy(std::span<const std::byte> bytes) {
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  return onnx::Model::parse(*copy, copy);
}

bool any_on_gpu(std::span<const Tensor> tensors) {
  return std::any_of(tensors.begin(), tensors.end(),
                     [](const Tensor& tensor) { return tensor.device() != Tensor::kHost; });
}

// Device memory that is kept from run to run, so that a program sees the same addresses again.
class Staging {
 public:
  void* reserve(plan::Device& device, size_t index, size_t bytes) {
    if (blocks_.size() <= index) blocks_.resize(index + 1);
    Block& kept = blocks_[index];
    if (!kept.buffer || kept.bytes < bytes) {
      kept = {};
      kept = {device.allocate(std::max<size_t>(bytes, 1), plan::Residence::device), bytes};
    }
    return kept.buffer.get();
  }

 private:
  struct Block {
    plan::Buffer buffer;
    size_t bytes = 0;
  };
  std::vector<Block> blocks_;
};

}  // namespace

class Session::Impl {
 public:
  Impl(onnx::Model model, const Options& options)
      : engine(std::move(model), options),
        info(info_of(engine.model().header())),
        device_(engine.device()),
        lanes_(engine.context().lanes()),
        place_(device_.capabilities().cuda_ordinal.value_or(Tensor::kHost)) {
    engine.require_supported();
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs) {
    check(inputs);
    std::unique_lock lock(mutex_);
    Outcome outcome = compute(inputs);
    const plan::NonFinite found = outcome.non_finite;
    if (found.nans == 0 && found.infinities <= intended_infinities_) return std::move(outcome.outputs);

    // Only a run in a wider precision tells an overflow from a model that gives infinities on purpose.
    Outcome wide = compute_in_tf32(inputs);
    if (wide.non_finite.nans >= found.nans &&
        wide.non_finite.nans + wide.non_finite.infinities >= found.nans + found.infinities) {
      if (found.nans == 0) intended_infinities_ = found.infinities;
      return std::move(outcome.outputs);
    }
    const bool widens = engine.may_change_precision();
    if (widens) engine.set_precision(Precision::tf32);
    watches_ = false;
    lock.unlock();
    runtime::warn(widens
                      ? runtime::kWidened
                      : "the model overflows f16, so its outputs hold NaN or infinity; `darter check` finds "
                        "the layer at fault, and the precisions bf16 and tf32 have the range of f32");
    return std::move(widens ? wide.outputs : outcome.outputs);
  }

  runtime::Engine engine;
  const ModelInfo info;

 private:
  struct Outcome {
    std::vector<Tensor> outputs;
    plan::NonFinite non_finite;  // Zero unless the session watches for overflow.
  };

  Outcome compute_in_tf32(std::span<const Tensor> inputs) {
    const auto restore = [](runtime::Engine* widened) { widened->set_precision(Precision::f16); };
    const std::unique_ptr<runtime::Engine, decltype(restore)> restored(&engine, restore);
    engine.set_precision(Precision::tf32);
    return compute(inputs);
  }

  Outcome compute(std::span<const Tensor> inputs) {
    plan::Program* program = nullptr;
    try {
      if (!driven_) program = &engine.program_for(bind(inputs));
    } catch (const onnx::DependsOnData&) {
      driven_ = true;
    }
    return program != nullptr ? compute(*program, inputs) : drive(inputs);
  }

  Outcome drive(std::span<const Tensor> inputs) {
    std::vector<runtime::Operand> operands;
    for (const Tensor& input : inputs) {
      operands.push_back({Array::borrow(input.dtype(), input.shape(), input.data(), nullptr),
                          input.device() != Tensor::kHost});
    }
    auto* const counts = reinterpret_cast<plan::NonFinite*>(counts_.get());
    *counts = {};
    std::vector<Tensor> outputs;
    for (const Array& array : engine.drive(operands, watches_ ? counts : nullptr)) {
      if (any_on_gpu(inputs)) {
        copy(outputs.emplace_back(make_tensor({array.dtype(), array.shape()}, place_)).data(), array.data(),
             array.bytes());
        lanes_.wait(Lane::compute);
      } else {
        outputs.emplace_back(array.dtype(), array.shape(), array.data(), std::make_shared<Array>(array));
      }
    }
    return {std::move(outputs), *counts};
  }

  Outcome compute(plan::Program& program, std::span<const Tensor> inputs) {
    const ir::Graph& graph = program.schedule().layout.graph;

    std::vector<const void*> sources(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) sources[i] = on_device(inputs[i], i);

    const bool resident = any_on_gpu(inputs);
    std::vector<Tensor> outputs(graph.outputs.size());
    std::vector<void*> targets(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool is_count = i >= info.outputs.size();
      outputs[i] = make_tensor(graph.values[graph.outputs[i].value].type,
                               resident && !is_count ? place_ : Tensor::kHost);
      targets[i] = outputs[i].device() == place_ ? outputs[i].data()
                                                 : output_staging_.reserve(device_, i, outputs[i].bytes());
    }

    program.run(sources, targets);
    // On a lane of its own, so that it runs beside the copies.
    auto* const counts = reinterpret_cast<plan::NonFinite*>(counts_.get());
    if (watches_) {
      *counts = {};
      computed_->record(Lane::compute);
      computed_->block(Lane::download);
      for (size_t i = 0; i < outputs.size(); ++i)
        lanes_.count_non_finite(targets[i], outputs[i].dtype(), outputs[i].size(), counts, Lane::download);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (targets[i] != outputs[i].data()) copy(outputs[i].data(), targets[i], outputs[i].bytes());
    }
    lanes_.wait(Lane::compute);
    if (watches_) lanes_.wait(Lane::download);

    for (size_t i = 0; i < info.outputs.size(); ++i) {
      const ir::Port& port = graph.outputs[i];
      if (port.counted_axis < 0) continue;
      const int64_t count = *static_cast<const int64_t*>(outputs[port.count_output].data());
      outputs[i] = trimmed(outputs[i], port.counted_axis, count);
    }
    outputs.resize(info.outputs.size());
    return {std::move(outputs), watches_ ? *counts : plan::NonFinite{}};
  }

  void check(std::span<const Tensor> inputs) const {
    for (size_t i = 0; i < std::min(inputs.size(), info.inputs.size()); ++i) {
      const onnx::Signature& declared = engine.model().header().inputs[i];
      runtime::require_type(declared, inputs[i].dtype(), inputs[i].shape());
      if (inputs[i].device() != Tensor::kHost && inputs[i].device() != place_) {
        fail("the input '{}' is on cuda:{}, but the session runs on {}: move it, or choose that device",
             declared.name, inputs[i].device(), runtime::device_id(device_));
      }
    }
  }

  void copy(void* to, const void* from, size_t bytes) const {
    if (bytes > 0) lanes_.copy(to, from, bytes, Lane::compute);
  }

  std::vector<onnx::Binding> bind(std::span<const Tensor> inputs) const {
    std::vector<onnx::Binding> bindings(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = inputs[i];
      bindings[i].shape = input.shape();
      if (input.device() == Tensor::kHost) {
        bindings[i].value = Array::borrow(input.dtype(), input.shape(), input.data(), nullptr);
      } else if (input.shape().size() <= 1 && input.size() <= kLongestFetchedList) {
        bindings[i].value = Array(input.dtype(), input.shape());
        copy(bindings[i].value.data(), input.data(), input.bytes());
        lanes_.wait(Lane::compute);
      }
    }
    return bindings;
  }

  const void* on_device(const Tensor& input, size_t index) {
    const uintptr_t alignment = std::max<size_t>(size_of(input.dtype()), device_.capabilities().alignment);
    const bool aligned = reinterpret_cast<uintptr_t>(input.data()) % alignment == 0;
    if (input.device() == place_ && aligned) return input.data();
    void* staged = input_staging_.reserve(device_, index, input.bytes());
    copy(staged, input.data(), input.bytes());
    return staged;
  }

  Tensor make_tensor(const ir::Type& type, int device) const {
    if (device == Tensor::kHost) return {type.dtype, type.shape};
    const size_t bytes = element_count(type.shape) * size_of(type.dtype);
    const plan::Buffer buffer = device_.allocate(std::max<size_t>(bytes, 1), plan::Residence::exported);
    return {type.dtype, type.shape, buffer.get(), buffer, device};
  }

  // The first `count` indices of an axis that was planned at its largest.
  Tensor trimmed(const Tensor& whole, int axis, int64_t count) const {
    Shape shape = whole.shape();
    const AxisSplit split = split_at(shape, axis, axis);
    shape[axis] = std::clamp<int64_t>(count, 0, split.extent);
    Tensor result = make_tensor({whole.dtype(), shape}, whole.device());
    const int64_t index_bytes = split.inner * size_of(whole.dtype());
    for (int64_t outer = 0; outer < split.outer; ++outer) {
      copy(static_cast<std::byte*>(result.data()) + outer * shape[axis] * index_bytes,
           static_cast<std::byte*>(whole.data()) + outer * split.extent * index_bytes,
           shape[axis] * index_bytes);
    }
    lanes_.wait(Lane::compute);
    return result;
  }

  plan::Device& device_;
  plan::Lanes& lanes_;
  const int place_;                       // What Tensor::device() gives for the device's memory.
  bool watches_ = engine.can_overflow();  // Until an overflow has been reported.
  bool driven_ = false;                   // Once one plan could not hold the model.
  uint32_t intended_infinities_ = 0;
  const plan::Buffer counts_ = device_.allocate(sizeof(plan::NonFinite), plan::Residence::pinned);
  const std::unique_ptr<plan::Event> computed_ = lanes_.make_event();
  std::mutex mutex_;
  Staging input_staging_, output_staging_;
};

const char* version() { return DARTER_VERSION; }

Session::Session(const std::string& path, const Options& options)
    : impl_(std::make_unique<Impl>(runtime::ModelFiles::open(path), options)) {}
Session::Session(std::span<const std::byte> model, const Options& options)
    : impl_(std::make_unique<Impl>(parse_copy(model), options)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

const ModelInfo& Session::info() const { return impl_->info; }
std::string Session::device() const { return runtime::device_id(impl_->engine.device()); }
Precision Session::precision() const { return impl_->engine.precision(); }
void* Session::stream() const { return impl_->engine.context().lanes().native_stream(Lane::compute); }

std::vector<Tensor> Session::run(std::span<const Tensor> inputs) { return impl_->run(inputs); }

std::vector<Tensor> Session::run(const std::map<std::string, Tensor>& inputs) {
  const onnx::Header& header = impl_->engine.model().header();
  std::vector<Tensor> ordered(header.inputs.size());
  for (const auto& [name, tensor] : inputs) ordered[runtime::input_index(header, name)] = tensor;
  for (const onnx::Signature& input : header.inputs) {
    if (inputs.contains(input.name)) continue;
    fail("the input '{}' is missing: give a tensor of {} {}", input.name, name_of(input.dtype),
         runtime::declared_shape(input));
  }
  return run(ordered);
}

}  // namespace darter
