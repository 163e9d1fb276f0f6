#include "runtime/engine.h"

#include <algorithm>
#include <atomic>

#include "base/format.h"
#include "passes/passes.h"
#include "runtime/device.h"
#include "runtime/driver/driver.h"

namespace darter::runtime {
namespace {

void check_shapes(const onnx::Header& header, std::span<const onnx::Binding> inputs) {
  if (inputs.size() != header.inputs.size()) {
    fail("the model takes {} inputs, but {} were given", header.inputs.size(), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const onnx::Signature& declared = header.inputs[i];
    const Shape& given = inputs[i].shape;
    const auto fits = [](int64_t fixed, int64_t extent) { return fixed < 0 || fixed == extent; };
    if (declared.has_shape &&
        !std::equal(declared.shape.begin(), declared.shape.end(), given.begin(), given.end(), fits)) {
      fail("the input '{}' has the shape {}, but the model takes {}", declared.name, to_string(given),
           declared_shape(declared));
    }
  }
}

bool computes(const ir::Graph& graph, const std::string& name) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const ir::Node& node) {
    return std::find(node.origins.begin(), node.origins.end(), name) != node.origins.end();
  });
}

// A misspelt name would otherwise do nothing, and say nothing.
void check_kept_nodes(const std::vector<std::string>& keep_f32,
                      const std::function<bool(const std::string&)>& exists) {
  for (const std::string& name : keep_f32) {
    if (!exists(name)) {
      fail("cannot keep '{}' in f32: no node of that name computes anything; `darter inspect` lists them",
           name);
    }
  }
}

}  // namespace

struct Engine::State {
  onnx::Model model;
  std::unique_ptr<plan::Context> context;
  std::atomic<Precision> precision;
  bool may_change_precision;
  std::vector<std::string> keep_f32;
  Memo memo;
  PlanCache plans;
  std::unique_ptr<Driver> driver;

  // f32 and tf32, when asked for, carry out every rounding of a quantised model.
  std::optional<ir::IntegerLayers> integer_layers() const {
    if (precision == Precision::tf32 || (precision == Precision::f32 && !may_change_precision))
      return std::nullopt;
    return context->integer_layers();
  }

  ir::Graph run_passes(ir::Graph graph, Memo& own_memo) const {
    const bool on_tensor_cores =
        context->device().capabilities().narrow_activations && precision != Precision::f32;
    ir::Graph optimised = passes::optimise(graph, own_memo, integer_layers(), on_tensor_cores);
    if (std::ranges::none_of(optimised.nodes, &ir::Node::is_conv_in_8_bits)) return optimised;
    ir::Graph in_floats = passes::optimise(std::move(graph), own_memo, ir::IntegerLayers{}, on_tensor_cores);
    const bool pay = context->integers_pay(finished(optimised, kept_in(optimised)),
                                           finished(in_floats, kept_in(in_floats)));
    return std::move(pay ? optimised : in_floats);
  }

  std::vector<std::string> kept_in(const ir::Graph& graph) const {
    std::vector<std::string> kept = keep_f32;
    std::erase_if(kept, [&](const std::string& name) { return !computes(graph, name); });
    return kept;
  }

  // As a back end takes it.
  ir::Graph finished(ir::Graph graph, const std::vector<std::string>& kept) const {
    passes::drop_unread_rows(graph);
    passes::assign_precision(graph, precision, kept);
    return graph;
  }

  onnx::Lowered optimise(std::span<const onnx::Binding> inputs, const Edit& edit) {
    check_shapes(model.header(), inputs);
    onnx::Lowered lowered = model.lower(inputs, memo);
    check_kept_nodes(keep_f32, [&](const std::string& name) { return computes(lowered.graph, name); });
    if (edit) {
      ref::Builder builder(lowered.graph, memo);
      edit(builder);
    }
    lowered.graph = run_passes(std::move(lowered.graph), memo);
    memo.sweep();
    return lowered;
  }

  std::unique_ptr<plan::Program> compile(ir::Graph graph) const {
    return context->compile(finished(std::move(graph), keep_f32));
  }

  std::unique_ptr<plan::Program> compile_region(ir::Graph graph, Memo& region_memo) const {
    graph = run_passes(std::move(graph), region_memo);
    region_memo.sweep();
    const std::vector<std::string> kept = kept_in(graph);
    return context->compile(finished(std::move(graph), kept));
  }

  std::unique_ptr<Driver> make_driver() {
    try {
      auto made =
          std::make_unique<Driver>(model, *context, plans, [this](ir::Graph graph, Memo& region_memo) {
            return compile_region(std::move(graph), region_memo);
          });
      check_kept_nodes(keep_f32, [&](const std::string& name) { return made->has_node(name); });
      return made;
    } catch (const Error& error) {
      fail("{}: {}", model.subject(), error.what());
    }
  }
};

Engine::Engine(onnx::Model model, const Options& options) {
  model = model.ending_at(options.outputs);
  const std::shared_ptr<plan::Device> device = open_device(options);
  const Precision precision = options.precision.value_or(device->capabilities().default_precision);
  state_ = std::unique_ptr<State>(
      new State{std::move(model), device->make_context(), precision, !options.precision, options.keep_f32});
}

Engine::~Engine() = default;

const onnx::Model& Engine::model() const { return state_->model; }
plan::Context& Engine::context() const { return *state_->context; }
Precision Engine::precision() const { return state_->precision; }

void Engine::set_precision(Precision precision) { state_->precision = precision; }
bool Engine::may_change_precision() const { return state_->may_change_precision; }

bool Engine::can_overflow() const {
  return precision() == Precision::f16 && device().capabilities().narrow_activations;
}

void Engine::require_supported() const {
  if (!model().header().unsupported.empty()) model().lower({}, state_->memo);
}

ir::Graph Engine::optimised_graph(std::span<const onnx::Binding> inputs, const Edit& edit) {
  return state_->optimise(inputs, edit).graph;
}

std::unique_ptr<plan::Program> Engine::compile(std::span<const onnx::Binding> inputs, const Edit& edit) {
  return state_->compile(optimised_graph(inputs, edit));
}

plan::Program& Engine::program_for(std::span<const onnx::Binding> inputs) {
  const std::string key(1, static_cast<char>(precision()));
  if (const CachedPlan* found = state_->plans.find(key, inputs)) return *found->program;

  // An input may become a constant of the plan, which outlives the caller's memory.
  std::vector<onnx::Binding> owned(inputs.begin(), inputs.end());
  for (onnx::Binding& input : owned) {
    if (input.value) input.value = input.value.clone();
  }
  onnx::Lowered lowered = state_->optimise(owned, {});
  CachedPlan plan{state_->compile(std::move(lowered.graph))};
  return *state_->plans.insert(key, owned, lowered.deciding_inputs, std::move(plan)).program;
}

bool Engine::keep_first_part(std::span<const onnx::Binding> inputs) {
  check_shapes(model().header(), inputs);
  try {
    model().lower(inputs, state_->memo);
    return false;
  } catch (const onnx::DependsOnData&) {
    const std::vector<std::string> ends = onnx::ends_of_first_part(model().file());
    if (ends.empty()) throw;
    state_->model = model().ending_at(ends);
    return true;
  }
}

std::vector<Array> Engine::drive(std::span<const Operand> inputs, plan::NonFinite* non_finite) {
  std::vector<onnx::Binding> shapes;
  for (const Operand& input : inputs) shapes.push_back({input.array.shape()});
  check_shapes(model().header(), shapes);
  require_supported();
  if (!state_->driver) state_->driver = state_->make_driver();
  return state_->driver->run(inputs, static_cast<char>(precision()), non_finite);
}

std::string declared_shape(const onnx::Signature& signature) {
  if (!signature.has_shape) return "any shape";
  std::string result;
  for (size_t axis = 0; axis < signature.shape.size(); ++axis) {
    const std::string& symbol = signature.symbols[axis];
    result += axis == 0 ? "" : ", ";
    result += signature.shape[axis] >= 0 ? std::to_string(signature.shape[axis])
              : symbol.empty()           ? "?"
                                         : symbol;
  }
  return "[" + result + "]";
}

void require_type(const onnx::Signature& input, DType dtype, const Shape& shape) {
  if (dtype == input.dtype) return;
  fail("the input '{}' is {} {}, but the model takes {} {}: convert it first", input.name, name_of(dtype),
       to_string(shape), name_of(input.dtype), declared_shape(input));
}

size_t input_index(const onnx::Header& header, const std::string& name) {
  std::string names;
  for (size_t i = 0; i < header.inputs.size(); ++i) {
    if (header.inputs[i].name == name) return i;
    names += text("{}'{}'", i == 0 ? "" : ", ", header.inputs[i].name);
  }
  fail("the model has no input '{}'; it takes {}", name, names.empty() ? "none" : names);
}

}  // namespace darter::runtime
