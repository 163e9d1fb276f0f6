#pragma once

#include "runtime/driver/regions.h"
#include "runtime/driver/rows.h"
#include "runtime/engine.h"

namespace darter::runtime {

// Runs a model whose sizes depend on data: it follows the model's script, from region to region.
class Driver {
 public:
  Driver(const onnx::Model& model, plan::Context& context, PlanCache& plans, Regions::Compile compile);

  bool has_node(const std::string& label) const;
  // See Engine::drive() and Regions::run().
  std::vector<Array> run(std::span<const Operand> inputs, char setting, plan::NonFinite* non_finite);

 private:
  using Values = std::vector<Value>;

  std::vector<Array> run_main(std::span<const Operand> inputs);
  Values run_block(const onnx::Block& block, Values arguments);
  void complete_inputs(const onnx::Step& step, Values& slots);
  void run_step(const onnx::Step& step, Values& slots);
  Values run_region(const onnx::Step& step, const Values& inputs);
  Values run_node(const onnx::Step& step, Values inputs);
  Values run_loop(const onnx::Block& body, const Values& inputs);
  // Gives how many iterations from `first` on it has added to the lists.
  int64_t run_iterations(const onnx::Block& body, int64_t first, int64_t end, std::vector<Rows>& lists);
  plan::Device& cpu();
  Value complete(const Value& value);
  Array tensor_of(const Value& value);
  int64_t number_of(const Value& value);

  const onnx::Model& model_;
  const onnx::Script script_;
  plan::Device& device_;
  std::shared_ptr<plan::Device> cpu_;  // Beside a GPU, for its threads.
  plan::Lanes& lanes_;
  Memory memory_;
  Regions regions_;
  std::vector<std::pair<onnx::Slot, Value>> constants_;

  // Of the run in progress.
  Values slots_;
  char setting_ = 0;
  plan::NonFinite* non_finite_ = nullptr;
};

}  // namespace darter::runtime
