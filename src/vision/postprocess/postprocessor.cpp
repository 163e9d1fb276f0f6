#include "vision/postprocess/postprocessor.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"

namespace darter::vision {
namespace {

bool only_moves(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return (map != nullptr && map->links.empty()) || node.as<ir::Reshape>() != nullptr ||
         node.as<ir::Transpose>() != nullptr || node.as<ir::Slice>() != nullptr ||
         node.as<ir::Concat>() != nullptr;
}

}  // namespace

int output_named(const ir::Graph& graph, std::string_view name) {
  for (int i = 0; i < graph.outputs.size(); ++i) {
    if (graph.outputs[i].name == name) return i;
  }
  return -1;
}

std::string describe_outputs(const ir::Graph& graph) {
  std::string list;
  for (const ir::Port& port : graph.outputs) {
    if (port.name.empty()) continue;
    list += text("{}{} {}", list.empty() ? "" : ", ", port.name, to_string(graph.shape(port.value)));
  }
  return list;
}

std::vector<const ir::Node*> producers_of(const ir::Graph& graph, ir::ValueId value) {
  std::vector<bool> wanted(graph.values.size());
  wanted[value] = true;
  std::vector<const ir::Node*> producers;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->outputs.empty() || !wanted[node->outputs[0]]) continue;
    if (only_moves(*node)) {
      for (const ir::ValueId input : node->inputs) wanted[input] = true;
    } else {
      producers.push_back(&*node);
    }
  }
  return producers;
}

bool is_probability(const ir::Graph& graph, ir::ValueId value) {
  const std::vector<const ir::Node*> producers = producers_of(graph, value);
  return !producers.empty() && std::all_of(producers.begin(), producers.end(), [&](const ir::Node* node) {
    if (const auto* softmax = node->as<ir::Softmax>()) return !softmax->log;
    const auto* map = node->as<ir::Map>();
    if (map == nullptr) return false;
    if (map->links.back().fn != ir::Fn::div) return map->links.back().fn == ir::Fn::sigmoid;
    // A softmax that is spelled out divides exponentials.
    const std::vector<const ir::Node*> dividend = producers_of(graph, node->inputs[0]);
    const ir::Map* before = dividend.size() == 1 ? dividend[0]->as<ir::Map>() : nullptr;
    return before != nullptr && before->links.back().fn == ir::Fn::exp;
  });
}

void set_outputs(ref::Builder& builder, const std::vector<ir::ValueId>& values) {
  std::vector<ir::Port>& outputs = builder.graph().outputs;
  outputs.clear();
  for (const ir::ValueId value : values) outputs.push_back({text("result {}", outputs.size()), value});
}

void require_finite(std::span<const float> values) {
  for (const float value : values) {
    if (!std::isfinite(value)) {
      throw NotFinite(
          text("the model's output is not finite ({}); `darter check` finds the layer at fault, and "
               "--precision f32 or bf16 cures an overflow of f16",
               std::isnan(value) ? "NaN" : "infinity"));
    }
  }
}

}  // namespace darter::vision
