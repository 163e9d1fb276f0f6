#include "onnx/decider.h"

#include "base/format.h"
#include "ref/evaluate.h"

namespace darter::onnx {
namespace {

// Anything larger is data, such as an image. A plan for each image would be useless.
constexpr int64_t kLargestDeciding = 256;

}  // namespace

Array Decider::decide(ir::ValueId id) {
  if (Array known = lookup(id)) return known;

  std::set<ir::ValueId> wanted{id};
  std::vector<const ir::Node*> path;
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend() && !wanted.empty(); ++node) {
    size_t provided = 0;
    for (const ir::ValueId output : node->outputs) provided += wanted.erase(output);
    if (provided == 0) continue;
    path.push_back(&*node);
    for (const ir::ValueId input : node->inputs) {
      if (lookup(input)) continue;
      if (element_count(graph_.shape(input)) > kLargestDeciding) {
        throw DependsOnData(
            text("a shape or setting depends on the data in a tensor of {}", to_string(graph_.shape(input))));
      }
      wanted.insert(input);
    }
  }
  for (size_t index = 0; index < graph_.inputs.size(); ++index) {
    if (wanted.contains(graph_.inputs[index].value)) read_input(static_cast<int>(index));
  }

  for (auto node = path.rbegin(); node != path.rend(); ++node) {
    std::vector<Array> inputs;
    for (const ir::ValueId input : (*node)->inputs) inputs.push_back(lookup(input));
    const std::vector<Array> outputs = ref::evaluate((*node)->op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) decided_[(*node)->outputs[i]] = outputs[i];
  }
  return lookup(id);
}

Array Decider::lookup(ir::ValueId id) const {
  const auto found = decided_.find(id);
  return found == decided_.end() ? graph_.constant(id) : found->second;
}

void Decider::read_input(int index) {
  const ir::Port& port = graph_.inputs[index];
  const Array& value = bindings_[index].value;
  if (value && value.size() > kLargestDeciding)
    throw DependsOnData(text("the {} elements of the input '{}' decide a shape", value.size(), port.name));
  if (!value) throw DependsOnData(text("the elements of the input '{}' decide a shape", port.name));
  // A copy, since the caller's memory need not outlive the graph.
  decided_[port.value] = value.to(graph_.dtype(port.value)).clone().reshaped(graph_.shape(port.value));
  deciding_.insert(index);
}

}  // namespace darter::onnx
