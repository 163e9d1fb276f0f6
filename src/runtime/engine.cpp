#include "runtime/engine.h"

#include <algorithm>
#include <atomic>
#include <list>

#include "base/format.h"
#include "passes/passes.h"
#include "runtime/device.h"

namespace darter::runtime {
namespace {

// Plans share their weights and their arena, so each costs little more than its graph.
constexpr size_t kMostCachedPlans = 32;

struct CachedPlan {
  // The shape of every input, and the elements of those that decided something.
  std::vector<onnx::Binding> key;
  std::unique_ptr<plan::Program> program;
  Precision precision;

  bool serves(std::span<const onnx::Binding> inputs) const {
    return std::equal(key.begin(), key.end(), inputs.begin(), inputs.end(),
                      [](const onnx::Binding& kept, const onnx::Binding& given) {
                        if (kept.shape != given.shape) return false;
                        if (!kept.value) return true;
                        return given.value && std::memcmp(kept.value.data(), given.value.dense().data(),
                                                          kept.value.bytes()) == 0;
                      });
  }
};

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

// A misspelt name would otherwise do nothing, and say nothing.
void check_kept_nodes(const ir::Graph& lowered, const std::vector<std::string>& keep_f32) {
  for (const std::string& name : keep_f32) {
    const auto stands_for_it = [&](const ir::Node& node) {
      return std::find(node.origins.begin(), node.origins.end(), name) != node.origins.end();
    };
    if (std::none_of(lowered.nodes.begin(), lowered.nodes.end(), stands_for_it)) {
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
  std::list<CachedPlan> plans;  // The most recently used first.

  onnx::Lowered optimise(std::span<const onnx::Binding> inputs, const Edit& edit) {
    check_shapes(model.header(), inputs);
    onnx::Lowered lowered = model.lower(inputs, memo);
    check_kept_nodes(lowered.graph, keep_f32);
    if (edit) {
      ref::Builder builder(lowered.graph, memo);
      edit(builder);
    }
    lowered.graph = passes::optimise(std::move(lowered.graph), memo);
    memo.sweep();
    return lowered;
  }

  std::unique_ptr<plan::Program> compile(ir::Graph graph) const {
    passes::assign_precision(graph, precision, keep_f32);
    return context->compile(std::move(graph));
  }
};

Engine::Engine(onnx::Model model, const Options& options) {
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
  std::list<CachedPlan>& plans = state_->plans;
  const auto found = std::find_if(plans.begin(), plans.end(), [&](const CachedPlan& plan) {
    return plan.precision == precision() && plan.serves(inputs);
  });
  if (found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
    return *found->program;
  }

  // An input may become a constant of the plan, which outlives the caller's memory.
  std::vector<onnx::Binding> owned(inputs.begin(), inputs.end());
  for (onnx::Binding& input : owned) {
    if (input.value) input.value = input.value.clone();
  }
  onnx::Lowered lowered = state_->optimise(owned, {});

  CachedPlan plan{{}, state_->compile(std::move(lowered.graph)), precision()};
  for (const onnx::Binding& input : owned) plan.key.push_back({input.shape});
  for (const int input : lowered.deciding_inputs) plan.key[input].value = owned[input].value;
  plans.push_front(std::move(plan));
  if (plans.size() > kMostCachedPlans) plans.pop_back();
  return *plans.front().program;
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
