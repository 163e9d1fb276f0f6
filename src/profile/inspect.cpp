#include "profile/inspect.h"

#include <algorithm>

namespace darter::profile {
namespace {

using ir::ValueId;

template <class T>
bool add_once(std::vector<T>& list, const T& item) {
  const bool is_new = std::find(list.begin(), list.end(), item) == list.end();
  if (is_new) list.push_back(item);
  return is_new;
}

void add_work(ir::Cost& total, const ir::Cost& part) {
  total.macs += part.macs;
  total.flops += part.flops;
  total.multiplications += part.multiplications;
  total.additions += part.additions;
}

std::string_view op_name(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && map->links.empty() ? "Copy" : ir::name_of(node.op);
}

// How many of an input's elements in memory a node touches.
int64_t elements_read(const plan::Layout& layout, const ir::Node& node, int index) {
  const ValueId id = node.inputs[index];
  const Shape& shape = layout.graph.shape(id);
  const Shape& output = layout.graph.shape(node.outputs[0]);
  const auto* conv = index == ir::Conv::kX ? node.as<ir::Conv>() : nullptr;
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t extent = layout.placements[id].strides[axis] == 0 ? 1 : shape[axis];
    // A stride that is longer than the window skips pixels.
    if (conv != nullptr && shape.size() == 4 && (axis == 1 || axis == 2)) {
      extent = std::min(extent, output[axis] * conv->window.size[axis - 1]);
    }
    count *= extent;
  }
  return node.as<ir::Gather>() != nullptr && index == 0 ? std::min(count, element_count(output)) : count;
}

class LayerBuilder {
 public:
  LayerBuilder(const plan::Schedule& schedule, DType weight_type)
      : schedule_(schedule), graph_(schedule.layout.graph), weight_type_(weight_type) {}

  Layer build(const plan::Step& step) && {
    layer_.kernel = step.kernel;
    int64_t most_macs = -1;
    for (const int index : step.nodes) {
      const ir::Node& node = graph_.nodes[index];
      const ir::Cost cost = ir::cost_of(graph_, node);
      add_work(layer_.cost, cost);
      layer_.parameters += ir::parameters_of(graph_, node);
      layer_.op += (layer_.op.empty() ? "" : "+") + std::string(op_name(node));
      for (const std::string& origin : node.origins) add_once(layer_.nodes, origin);
      if (cost.macs > most_macs) {
        most_macs = cost.macs;
        layer_.name = node.origins.empty() ? op_name(node) : node.origins[0];
        layer_.precision = cost.macs > 0 ? node.precision : Precision::f32;
      }
      for (int input = 0; input < node.inputs.size(); ++input) add_input(node, input);
      for (const ValueId output : node.outputs) add_output(output);
      add_im2col(node);
    }
    return std::move(layer_);
  }

 private:
  bool in_memory(ValueId id) const { return schedule_.locations[id].space != plan::Location::Space::none; }

  void move(int64_t elements, DType dtype) {
    layer_.elements_moved += elements;
    layer_.cost.bytes += elements * size_of(dtype);
  }

  void add_input(const ir::Node& node, int index) {
    const ValueId id = node.inputs[index];
    const bool conv = node.as<ir::Conv>() != nullptr;
    // The scale is multiplied into the weights when they are packed.
    if (!in_memory(id) || (conv && index == ir::Conv::kScale) || !add_once(seen_, id)) return;
    const int64_t elements = elements_read(schedule_.layout, node, index);
    const bool narrow_weights = conv && index == ir::Conv::kWeights && node.precision != Precision::f32;
    const bool packed = conv && graph_.constant(id);
    move(elements, narrow_weights ? weight_type_ : packed ? DType::f32 : graph_.dtype(id));
    if (!graph_.constant(id)) layer_.inputs.push_back(graph_.shape(id));
  }

  void add_output(ValueId id) {
    seen_.push_back(id);
    if (!in_memory(id)) return;
    move(element_count(graph_.shape(id)), graph_.dtype(id));
    layer_.outputs.push_back(graph_.shape(id));
  }

  void add_im2col(const ir::Node& node) {
    const auto* conv = node.as<ir::Conv>();
    if (conv == nullptr || conv->window.is_pointwise()) return;
    const ir::ConvSizes sizes = ir::conv_sizes(graph_, node);
    layer_.im2col_bytes += sizes.n * sizes.p * sizes.q * conv->window.size[0] * conv->window.size[1] *
                           sizes.c * size_of(graph_.dtype(node.inputs[ir::Conv::kX]));
  }

  const plan::Schedule& schedule_;
  const ir::Graph& graph_;
  DType weight_type_;
  Layer layer_;
  std::vector<ValueId> seen_;
};

}  // namespace

Inspection inspect(const runtime::Engine& engine, const plan::Schedule& schedule, int64_t batch) {
  const ir::Graph& graph = schedule.layout.graph;
  Inspection result{setting_of(engine, batch), engine.model().header()};
  // A CPU has no f16 products, so there it keeps its weights in f32.
  const bool widened =
      !engine.device().capabilities().narrow_activations && engine.precision() == Precision::f16;
  for (const plan::Step& step : schedule.steps) {
    const Layer& layer = result.layers.emplace_back(
        LayerBuilder(schedule, widened ? DType::f32 : storage_type(engine.precision())).build(step));
    add_work(result.total, layer.cost);
    result.total.bytes += layer.cost.bytes;
  }
  for (const ir::Port& input : graph.inputs) result.input_elements += element_count(graph.shape(input.value));
  result.arena_bytes = schedule.arena_bytes;
  result.near_misses = graph.near_misses;
  return result;
}

}  // namespace darter::profile
