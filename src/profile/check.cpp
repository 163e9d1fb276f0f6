#include "profile/check.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "passes/passes.h"
#include "plan/placement.h"
#include "profile/inputs.h"
#include "profile/reference.h"

namespace darter::profile {
namespace {

using ir::ValueId;

constexpr int kMostAttempts = 12;
// Half of f16's range: another picture may well give twice the magnitude.
constexpr double kSafeInHalf = 65504.0 / 2;

double usual_tolerance(Precision precision) {
  if (precision == Precision::f32) return 1e-3;
  return precision == Precision::bf16 ? 0.2 : 0.05;
}

std::string label(const ir::Node& node) {
  return node.origins.empty() ? std::string(ir::name_of(node.op)) : node.origins[0];
}

struct Trial {
  std::vector<Comparison> layers, outputs;
  int first_bad = -1;      // Among the layers.
  ValueId bad_value = -1;  // Its value in the reference.
};

class Checker {
 public:
  Checker(runtime::Engine& engine, std::span<const onnx::Binding> inputs, double tolerance)
      : engine_(engine),
        inputs_(inputs),
        tolerance_(tolerance),
        graph_(engine.optimised_graph(inputs)),
        reference_(graph_, inputs) {}

  Trial run(const std::vector<std::string>& keep_f32) {
    ir::Graph narrowed = graph_;
    passes::assign_precision(narrowed, engine_.precision(), keep_f32);
    Workload workload(engine_.context(), engine_.context().compile(std::move(narrowed)), inputs_);
    const plan::Schedule& schedule = workload.schedule();

    Trial trial;
    originals_.clear();
    for (int step = 0; step < schedule.steps.size(); ++step) {
      workload.run_step(step);
      for (const int node : schedule.steps[step].nodes)
        look_at(workload, schedule.layout.graph.nodes[node], trial);
    }
    for (size_t i = 0; i < engine_.model().header().outputs.size(); ++i) {
      const ir::Port& port = graph_.outputs[i];
      const Array found = workload.read(schedule.layout.graph.outputs[i].value);
      trial.outputs.push_back(compare(port.name, found, reference_.value(port.value)));
    }
    return trial;
  }

  // Keeps more and more nodes in f32 until a run finds nothing. Gives those that it added.
  std::vector<std::string> find_remedy(Trial trial, std::vector<std::string> keep_f32) {
    const auto given = static_cast<ptrdiff_t>(keep_f32.size());
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      const size_t before = keep_f32.size();
      if (trial.layers[trial.first_bad].overflows > 0) keep_large(keep_f32);
      if (keep_f32.size() == before) keep_around(trial.bad_value, keep_f32);
      if (keep_f32.size() == before) break;
      trial = run(keep_f32);
      if (trial.first_bad < 0) return {keep_f32.begin() + given, keep_f32.end()};
    }
    return {};
  }

  // Where an output is not finite even in the reference: the first node whose result is not.
  std::optional<Comparison> first_not_finite() {
    const auto spoiled = [&](ValueId id) {
      const std::vector<float> values = reference_.value(id).floats();
      return std::any_of(values.begin(), values.end(), [](float value) { return !std::isfinite(value); });
    };
    if (std::none_of(graph_.outputs.begin(), graph_.outputs.end(),
                     [&](const ir::Port& port) { return spoiled(port.value); })) {
      return std::nullopt;
    }
    for (const ir::Node& node : graph_.nodes) {
      if (std::any_of(node.outputs.begin(), node.outputs.end(), spoiled)) return Comparison{label(node)};
    }
    return std::nullopt;
  }

 private:
  // The reference's value that a value of the plan is, or is a copy of; -1 for a constant that it replaced.
  ValueId original(ValueId id) const {
    if (id < graph_.values.size()) return id;
    const auto found = originals_.find(id);
    return found == originals_.end() ? -1 : found->second;
  }

  void look_at(const Workload& workload, const ir::Node& node, Trial& trial) {
    for (const ValueId id : node.outputs) {
      const bool is_copy = id >= graph_.values.size();
      if (is_copy) originals_[id] = original(node.inputs[0]);
      const ValueId source = original(id);
      if (source < 0 || workload.schedule().locations[id].space == plan::Location::Space::none) continue;
      const Array found = workload.read(id);
      const Array expected = reference_.value(source);

      if (!is_float(expected.dtype())) {
        // The least error can swap a near tie. The reference follows the device's choice, or everything
        // that is gathered by it would seem to drift.
        if (!is_copy && found.ints() != expected.ints()) reference_.replace(id, found.to(expected.dtype()));
        continue;
      }
      const Comparison& layer = trial.layers.emplace_back(compare(label(node), found, expected));
      if (trial.first_bad < 0 && (layer.overflows > 0 || layer.error > tolerance_)) {
        trial.first_bad = static_cast<int>(trial.layers.size()) - 1;
        trial.bad_value = source;
      }
    }
  }

  static bool computes(const ir::Node& node) {
    return !plan::is_view(node.op) && node.as<ir::Concat>() == nullptr;
  }

  static bool keep(const ir::Node& node, std::vector<std::string>& keep_f32) {
    const bool is_new = computes(node) && !node.origins.empty() &&
                        std::find(keep_f32.begin(), keep_f32.end(), node.origins[0]) == keep_f32.end();
    if (is_new) keep_f32.push_back(node.origins[0]);
    return is_new;
  }

  // Every node that reads or writes a value which f16 cannot safely hold.
  void keep_large(std::vector<std::string>& keep_f32) {
    const auto large = [&](ValueId id) {
      const Array& value = reference_.value(id);
      return is_float(value.dtype()) && compare({}, value, value).largest > kSafeInHalf;
    };
    for (const ir::Node& node : graph_.nodes) {
      if (std::any_of(node.inputs.begin(), node.inputs.end(), large) ||
          std::any_of(node.outputs.begin(), node.outputs.end(), large)) {
        keep(node, keep_f32);
      }
    }
  }

  // The nodes that touch a value; or, if they are kept already, the nearest before it that are not, since a
  // node that subtracts near-equal numbers only shows up their rounding.
  void keep_around(ValueId id, std::vector<std::string>& keep_f32) {
    const size_t before = keep_f32.size();
    for (const ir::Node& node : graph_.nodes) {
      if (std::count(node.inputs.begin(), node.inputs.end(), id) +
              std::count(node.outputs.begin(), node.outputs.end(), id) >
          0) {
        keep(node, keep_f32);
      }
    }
    if (keep_f32.size() > before) return;
    std::vector<bool> seen(graph_.values.size());
    for (std::vector<ValueId> open{id}; !open.empty();) {
      const ir::Node* node = reference_.producer(open.back());
      open.pop_back();
      if (node == nullptr || seen[node->outputs[0]]) continue;
      seen[node->outputs[0]] = true;
      if (!keep(*node, keep_f32)) open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    }
  }

  runtime::Engine& engine_;
  std::span<const onnx::Binding> inputs_;
  double tolerance_;
  ir::Graph graph_;
  Reference reference_;
  std::unordered_map<ValueId, ValueId> originals_;
};

}  // namespace

std::string_view name_of(Problem::Kind kind) {
  constexpr std::string_view kNames[] = {"overflow", "drift", "not_finite"};
  return kNames[static_cast<int>(kind)];
}

Check check(runtime::Engine& engine, std::span<const onnx::Binding> inputs,
            const std::vector<std::string>& keep_f32, double tolerance) {
  Check result{setting_of(engine, batch_of(inputs)),
               tolerance > 0 ? tolerance : usual_tolerance(engine.precision())};
  Checker checker(engine, inputs, result.tolerance);
  const Trial trial = checker.run(keep_f32);
  result.layers = trial.layers;
  result.outputs = trial.outputs;

  if (std::optional<Comparison> layer = checker.first_not_finite()) {
    result.problem = {Problem::Kind::not_finite, std::move(*layer)};
  } else if (trial.first_bad >= 0) {
    const Comparison& bad = trial.layers[trial.first_bad];
    result.problem = {bad.overflows > 0 ? Problem::Kind::overflow : Problem::Kind::drift, bad};
    if (engine.precision() != Precision::f32) result.problem->keep_f32 = checker.find_remedy(trial, keep_f32);
  }
  return result;
}

}  // namespace darter::profile
