#include "vision/postprocess/postprocessor.h"

#include <algorithm>
#include <charconv>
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

std::optional<Planes> planes_of(const ir::Graph& graph, Size input) {
  const Shape& shape = graph.shape(graph.outputs[0].value);
  if (shape.size() < 3 || shape.size() > 4 || element_count(shape) == 0) return std::nullopt;
  const auto size_at = [&](int axis) {
    return Size{static_cast<int>(shape[axis + 1]), static_cast<int>(shape[axis])};
  };
  if (shape.size() == 3) return Planes{size_at(1), 1, false};
  const auto skew = [&](Size size) {
    return std::abs(std::log(1.0 * size.width * input.height / size.height / input.width));
  };
  if (size_at(2) != input && skew(size_at(1)) < skew(size_at(2))) return Planes{size_at(1), shape[3], false};
  return Planes{size_at(2), shape[1], true};
}

ir::ValueId first_output_as_planes(ref::Builder& builder, bool channels_first) {
  ir::ValueId map = builder.graph().outputs[0].value;
  if (channels_first) map = builder.transpose(map, {0, 2, 3, 1});
  Shape shape = builder.shape(map);
  shape.resize(4, 1);
  return builder.reshape(map, shape);
}

std::vector<int> class_ids(const std::vector<std::string>& names, const Labels& labels, int64_t classes) {
  constexpr int64_t kUnknownClasses = 1 << 16;
  const auto exists = [&](int id) { return id >= 0 && id < (classes > 0 ? classes : kUnknownClasses); };
  std::vector<int> ids;
  for (const std::string& name : names) {
    const size_t before = ids.size();
    // Several classes may share a label.
    for (const auto& [id, label] : labels.names) {
      if (label == name && exists(id)) ids.push_back(id);
    }
    int id = -1;
    std::from_chars(name.data(), name.data() + name.size(), id);
    if (exists(id) && name == std::to_string(id)) ids.push_back(id);
    if (ids.size() == before)
      fail("--classes: the model has no class '{}'; give its labels or ids, or see --labels", name);
  }
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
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
