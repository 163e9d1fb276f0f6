#include "passes/grids.h"

#include <algorithm>

namespace darter::passes {

using ir::Fn;

ir::Grid grid_in(const Node* node, Fn fn) {
  const ir::Map* map = node != nullptr ? node->as<ir::Map>() : nullptr;
  if (map == nullptr || map->links.size() != 1 || map->links[0].fn != fn) return {};
  return {map->links[0].a, static_cast<int>(map->links[0].b)};
}

ValueId add_quantise(Rewriter& graph, ValueId x, const ir::Grid& grid) {
  return graph.add(
      ir::Map{{{.fn = Fn::quantise, .a = grid.step, .b = static_cast<float>(grid.zero)}}, DType::u8}, {x});
}

ValueId add_dequantise(Rewriter& graph, ValueId steps, const ir::Grid& grid) {
  return graph.add(ir::Map{{{.fn = Fn::dequantise, .a = grid.step, .b = static_cast<float>(grid.zero)}}},
                   {steps});
}

ValueId add_rounding(Rewriter& graph, ValueId x, const ir::Grid& grid) {
  return add_dequantise(graph, add_quantise(graph, x, grid), grid);
}

Replacement unrounded(Rewriter& graph, const Node& node) {
  const ir::Grid grid = grid_in(&node, Fn::dequantise);
  const Node* first = graph.producer(node.inputs[0]);
  return grid && grid_in(first, Fn::quantise) == grid ? Replacement(first->inputs[0]) : std::nullopt;
}

bool is_cast_to_float(const Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && map->links.empty() && is_float(map->dtype);
}

bool only_moves(const Node& node) {
  return node.as<ir::Reshape>() || node.as<ir::Transpose>() || node.as<ir::Slice>() || node.as<ir::Concat>();
}

bool only_picks(Rewriter& graph, const Node& node) {
  if (const auto* pool = node.as<ir::Pool>()) return pool->kind == ir::Pool::Kind::max;
  const auto copies = [&](int table) {
    const std::vector<float> weights = graph.constant_of(node.inputs[table]).floats();
    return graph.shape(node.inputs[table])[1] == 1 &&
           std::ranges::count(weights, 1.0F) == std::ssize(weights);
  };
  return node.as<ir::Resize>() && copies(ir::Resize::kRowWeights) && copies(ir::Resize::kColumnWeights);
}

std::set<ValueId> after_last_layers(Rewriter& graph) {
  std::set<ValueId> found;
  std::vector<ValueId> open;
  for (const ir::Port& output : graph.graph().outputs) open.push_back(output.value);
  while (!open.empty()) {
    const ValueId id = open.back();
    open.pop_back();
    const Node* node = graph.producer(id);
    if (node == nullptr || node->as<ir::Conv>() || node->as<ir::MatMul>() || !found.insert(id).second)
      continue;
    open.insert(open.end(), node->inputs.begin(), node->inputs.end());
  }
  return found;
}

IntegerChoice::IntegerChoice(Rewriter& graph, const ir::IntegerLayers& layers) : layers_(layers) {
  double results = 0, count = 0;
  for (ValueId id = 0; id < graph.graph().values.size(); ++id) {
    const Node* conv = graph.made_by<ir::Conv>(id);
    if (conv == nullptr) continue;
    const Shape weights = graph.shape(conv->inputs[ir::Conv::kWeights]);
    mobile_ |= conv->as<ir::Conv>()->groups > 1 && weights[3] == 1;
    results += static_cast<double>(graph.size(id));
    ++count;
  }
  layers_.any &= results >= layers.least_results * count;
}

bool pays_in_integers(const ir::IntegerLayers& layers, int64_t groups, int64_t filters, int64_t channels,
                      int64_t taps) {
  constexpr int64_t kLeastChannels = 16, kFilterMultiple = 8;
  constexpr int64_t kDeepest = 1 << 16;  // Deeper sums could leave 32 bits.
  const bool is_first =
      layers.first_layers && groups == 1 && channels > 1 && channels <= ir::kFewChannels && taps > 1;
  return layers.any &&
         (is_first || (channels >= kLeastChannels && channels % layers.channel_multiple == 0)) &&
         filters % kFilterMultiple == 0 && channels * taps <= kDeepest;
}

bool IntegerChoice::takes(const Rewriter& graph, const Node& node) const {
  constexpr int64_t kWidest = 127;  // That the GPU's kernel takes.
  const auto* op = node.as<ir::Conv>();
  if (op == nullptr || op->integer || graph.size(node.inputs[0]) == 0 || graph.size(node.outputs[0]) == 0)
    return false;
  const Shape weights = graph.shape(node.inputs[ir::Conv::kWeights]);
  const int64_t filters = weights[0] / op->groups, channels = weights[3], taps = weights[1] * weights[2];
  if (mobile_ && channels * taps * filters < layers_.least_mobile_intensity * (channels + filters))
    return false;
  return std::max(weights[1], weights[2]) <= kWidest &&
         pays_in_integers(layers_, op->groups, filters, channels, taps);
}

// In 8-bit floats there is only a GEMM, whose copy engine takes small windows and whole rows of channels.
bool IntegerChoice::takes_on(const Rewriter& graph, const Node& node, const ir::Grid& grid) {
  constexpr int kLargestWindow = 8;
  const ir::Conv& op = *node.as<ir::Conv>();
  const ir::Window& window = op.window;
  const auto is_small = [](const auto& pair) { return std::max(pair[0], pair[1]) <= kLargestWindow; };
  return !grid.is_f8() ||
         (op.groups == 1 && graph.shape(node.inputs[0]).back() % ir::kF8ChannelMultiple == 0 &&
          std::ranges::all_of(
              std::array{window.size, window.stride, window.dilation, window.pad_begin, window.pad_end},
              is_small));
}

bool IntegerChoice::picks(Rewriter& graph, const Node& node, const ir::Grid& grid) const {
  return !grid.is_f8() && layers_.any && layers_.picks && only_picks(graph, node) &&
         graph.shape(node.inputs[0]).back() % 4 == 0;
}

}  // namespace darter::passes
