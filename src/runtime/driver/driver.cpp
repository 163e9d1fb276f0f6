#include "runtime/driver/driver.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <utility>

#include "base/cores.h"
#include "onnx/compose.h"
#include "onnx/control.h"
#include "onnx/lower.h"
#include "runtime/device.h"
#include "runtime/driver/host_step.h"
#include "runtime/driver/patchwork.h"
#include "runtime/driver/side_by_side.h"

namespace darter::runtime {
namespace {

// A loop that never ends would otherwise hang its caller.
constexpr int64_t kMostIterations = 1'000'000;

// An error that already names its node.
struct NodeError : Error {
  using Error::Error;
};

bool holds_node(const onnx::Graph& graph, const std::string& label) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const onnx::Node& node) {
    return node.label == label ||
           std::any_of(node.attributes.begin(), node.attributes.end(),
                       [&](const auto& each) { return each.graph && holds_node(*each.graph, label); });
  });
}

}  // namespace

Driver::Driver(const onnx::Model& model, plan::Context& context, PlanCache& plans, Regions::Compile compile)
    : model_(model),
      script_(onnx::make_script(model.file())),
      device_(context.device()),
      lanes_(context.lanes()),
      memory_(context),
      regions_(model.file(), memory_, plans, std::move(compile)),
      slots_(script_.flat->names.size()) {
  for (const onnx::Constant& constant : script_.flat->graph.initializers)
    slots_[script_.flat->slot(constant.name)] = {.array = constant.array, .element = constant.element};
  run_block(script_.constants, {});
  for (onnx::Slot slot = 0; slot < slots_.size(); ++slot) {
    if (slots_[slot].array) constants_.emplace_back(slot, slots_[slot]);
  }
}

bool Driver::has_node(const std::string& label) const { return holds_node(script_.flat->graph, label); }

std::vector<Array> Driver::run(std::span<const Operand> inputs, char setting, plan::NonFinite* non_finite) {
  setting_ = setting;
  non_finite_ = non_finite;
  memory_.begin_run(std::ranges::any_of(inputs, &Operand::on_device));
  try {
    std::vector<Array> outputs = run_main(inputs);
    lanes_.wait(plan::Lane::compute);
    memory_.end_run();
    return outputs;
  } catch (const Error& error) {
    slots_.assign(slots_.size(), {});
    for (const auto& [slot, value] : constants_) slots_[slot] = value;
    // What was queued may still be reading the caller's memory.
    lanes_.wait(plan::Lane::compute);
    fail("{}: {}", model_.subject(), error.what());
  }
}

std::vector<Array> Driver::run_main(std::span<const Operand> inputs) {
  Values arguments;
  for (const Operand& input : inputs) arguments.push_back(memory_.borrow(input.array, input.on_device));
  const Values results = run_block(script_.main, std::move(arguments));
  std::vector<Array> outputs;
  bool shared = false;  // Two outputs might be views of one tensor.
  for (size_t index = 0; index < results.size(); ++index) {
    const Array array = tensor_of(results[index]);
    const DType dtype = onnx::output_type(model_.file().graph.outputs[index], array.dtype());
    const Array plain = array.to(dtype);
    const bool is_own =
        plain.data() != array.data() || (results[index].exclusive && !std::exchange(shared, true));
    outputs.push_back(is_own ? plain : plain.clone());
  }
  return outputs;
}

Driver::Values Driver::run_block(const onnx::Block& block, Values arguments) {
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (block.inputs[index] != onnx::kNoSlot) slots_[block.inputs[index]] = std::move(arguments[index]);
  }
  for (std::span steps = block.steps; !steps.empty();) {
    const std::span part = steps.first(std::max<size_t>(steps[0].stretch, 1));
    steps = steps.subspan(part.size());
    if (part.size() == 1) {
      run_step(part[0], slots_);
      continue;
    }
    for (const onnx::Step& step : part) complete_inputs(step, slots_);
    run_side_by_side(cpu(), part, [this](const onnx::Step& step) { run_step(step, slots_); });
  }
  Values results;
  for (const onnx::Slot slot : block.outputs) results.push_back(slots_[slot]);
  for (const onnx::Slot slot : block.released) slots_[slot] = {};
  return results;
}

plan::Device& Driver::cpu() {
  constexpr int kMostThreads = 16;
  if (device_.capabilities().host_memory) return device_;
  if (!cpu_) cpu_ = open_device({.device = "cpu", .threads = std::min(usable_cores(), kMostThreads)});
  return *cpu_;
}

void Driver::complete_inputs(const onnx::Step& step, Values& slots) {
  if (step.node != nullptr && (step.node->type == "Shape" || step.node->type.starts_with("Scatter"))) return;
  for (const onnx::Slot slot : step.inputs) {
    if (slot != onnx::kNoSlot && slots[slot].patchwork) slots[slot] = complete(slots[slot]);
  }
}

void Driver::run_step(const onnx::Step& step, Values& slots) {
  complete_inputs(step, slots);
  Values inputs;
  inputs.reserve(step.inputs.size());
  for (const onnx::Slot slot : step.inputs) inputs.push_back(slot == onnx::kNoSlot ? Value{} : slots[slot]);
  Values outputs = step.node == nullptr ? run_region(step, inputs) : run_node(step, std::move(inputs));
  for (size_t index = 0; index < step.outputs.size(); ++index) {
    if (step.outputs[index] == onnx::kNoSlot) continue;
    if (index >= outputs.size() || (!outputs[index].array && !outputs[index].items))
      fail("node '{}' ({}): output {} is not supported", step.node->label, step.node->type, index);
    slots[step.outputs[index]] = std::move(outputs[index]);
  }
  for (const onnx::Slot slot : step.released) slots[slot] = {};
}

Driver::Values Driver::run_region(const onnx::Step& step, const Values& inputs) {
  if (std::any_of(inputs.begin(), inputs.end(), [](const Value& input) { return !input.array; }))
    fail("node '{}' or one after it takes a sequence in place of a tensor",
         step.region->graph.nodes[0].label);
  Values outputs = regions_.run(*step.region, inputs, setting_);
  // A NaN passes no threshold, so it would not show in the model's outputs.
  for (const Value& output : outputs) {
    if (non_finite_ == nullptr || !output.remote || !is_float(output.array.dtype())) continue;
    lanes_.count_non_finite(output.array.data(), output.array.dtype(), output.array.size(), non_finite_,
                            plan::Lane::compute);
  }
  return outputs;
}

Driver::Values Driver::run_node(const onnx::Step& step, Values inputs) {
  const onnx::Node& node = *step.node;
  try {
    if (step.row == nullptr) onnx::checked_operator(node);
    for (size_t index = step.row->max_inputs; index < inputs.size(); ++index) {
      if (inputs[index].array)
        fail("it has {} inputs, but takes at most {}", inputs.size(), step.row->max_inputs);
    }
    if (step.blocks.size() == 1) return run_loop(step.blocks[0], inputs);
    if (step.blocks.size() == 2) {
      if (inputs.empty()) fail("input 0 is missing");
      return run_block(step.blocks[number_of(inputs[0]) != 0 ? 0 : 1], {});
    }
    if (std::optional<Value> scattered = scatter_later(node, inputs, memory_)) return {std::move(*scattered)};
    for (Value& input : inputs) {
      if (input.patchwork && node.type != "Shape") input = complete(input);
    }
    return run_on_host(step, inputs, memory_);
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    throw NodeError(text("node '{}' ({}): {}", node.label, node.type, error.what()));
  }
}

Driver::Values Driver::run_loop(const onnx::Block& body, const Values& inputs) {
  const bool is_counted = static_cast<bool>(inputs[0].array),
             is_conditional = static_cast<bool>(inputs[1].array);
  const int64_t trips = is_counted ? number_of(inputs[0]) : INT64_MAX;
  const size_t carried = inputs.size() - 2;
  // The condition, the carried values, and then what the iteration gave to be stacked.
  Values state(inputs.begin() + 1, inputs.end());
  if (!is_conditional) state[0] = {Array::full(DType::boolean, {}, 1)};
  std::vector<Rows> lists(body.outputs.size() - 1, Rows(memory_));
  const bool is_independent = is_counted && trips <= kMostIterations && body.extended.size() == carried &&
                              std::ranges::all_of(body.steps, &onnx::Step::is_plain);
  for (const size_t index : body.extended) lists[index].append(tensor_of(state[1 + index]), 1);

  for (int64_t trip = 0; trip < trips && (!is_conditional || number_of(state[0]) != 0); ++trip) {
    if (trip == kMostIterations) fail("it has not ended after the limit of {} iterations", kMostIterations);
    state.resize(1 + carried);
    state.insert(state.begin(), Value{Array::of<int64_t>({}, {trip})});
    state = run_block(body, std::move(state));
    for (size_t index = 0; index < lists.size(); ++index) {
      if (index < carried && !body.extended.contains(index)) continue;
      const Array part = tensor_of(state[1 + index]);
      lists[index].append(index < carried ? part : part.reshaped(onnx::joined({{1}, part.shape()})),
                          is_counted ? trips - trip : 1);
    }
    if (trip == 0 && is_independent && trips > 2 && number_of(state[0]) != 0)
      trip += run_iterations(body, 1, trips, lists);
  }
  Values outputs;
  for (size_t index = 0; index < lists.size(); ++index) {
    if (const Array rows = lists[index].all()) {
      outputs.push_back({.array = rows, .exclusive = rows.size() > 0});
    } else {
      outputs.push_back(index < carried ? state[1 + index]
                                        : Value{onnx::empty_stack(body.graph->outputs[1 + index])});
    }
  }
  return outputs;
}

// The first iteration has shown what each is likely to give. One that gives something else, ends the loop or
// fails is left to the caller, with all after it.
int64_t Driver::run_iterations(const onnx::Block& body, int64_t first, int64_t end,
                               std::vector<Rows>& lists) {
  onnx::Slots reads = body.outputs;
  for (const onnx::Step& step : body.steps) reads.insert(reads.end(), step.inputs.begin(), step.inputs.end());
  std::erase(reads, onnx::kNoSlot);
  // The new rows may be a carried value itself, or one that has yet to be put together on the device.
  const auto is_shared = [&](onnx::Slot slot) {
    return slots_[slot].patchwork || std::count(body.inputs.begin() + 2, body.inputs.end(), slot) > 0;
  };
  if (std::ranges::any_of(reads, is_shared)) return 0;

  const auto run_one = [&](int64_t trip, Values& slots) {
    if (body.inputs[0] != onnx::kNoSlot) slots[body.inputs[0]] = {Array::of<int64_t>({}, {trip})};
    if (body.inputs[1] != onnx::kNoSlot) slots[body.inputs[1]] = {Array::full(DType::boolean, {}, 1)};
    for (const onnx::Step& step : body.steps) run_step(step, slots);
    for (size_t index = 0; index < lists.size(); ++index) {
      Array part = tensor_of(slots[body.outputs[1 + index]]);
      if (index >= body.extended.size()) part = part.reshaped(onnx::joined({{1}, part.shape()}));
      if (!lists[index].write_ahead(part, trip - first)) return false;
    }
    return number_of(slots[body.outputs[0]]) != 0;
  };
  constexpr int64_t kMostThreads = 16;
  std::atomic<int64_t> next = first, stop = end;
  cpu().parallel_for(static_cast<int>(std::min(end - first, kMostThreads)), [&](int /*thread*/) {
    Values slots;
    for (int64_t trip = next++; trip < stop; trip = next++) {
      if (slots.empty()) {
        slots.resize(slots_.size());
        for (const onnx::Slot slot : reads) slots[slot] = slots_[slot];
      }
      bool is_usual = false;
      try {
        is_usual = run_one(trip, slots);
      } catch (const Error&) {
        is_usual = false;  // The caller meets it again, if the loop gets that far.
      }
      for (int64_t known = stop; !is_usual && trip < known && !stop.compare_exchange_weak(known, trip);) {
      }
    }
  });
  for (Rows& list : lists) list.count_written(stop - first);
  return stop - first;
}

Value Driver::complete(const Value& value) {
  return value.patchwork ? assembled(*value.patchwork, memory_, regions_) : value;
}

Array Driver::tensor_of(const Value& value) {
  if (!value.array) fail("a tensor is needed, but a sequence or nothing was given");
  return memory_.on_host(complete(value));
}

int64_t Driver::number_of(const Value& value) {
  const Array array = tensor_of(value);
  if (array.size() != 1) fail("a count or condition must be one number, not {}", to_string(array.shape()));
  return array.ints()[0];
}

}  // namespace darter::runtime
