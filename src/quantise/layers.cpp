#include "quantise/layers.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/format.h"
#include "passes/grids.h"

namespace darter::quantise {
namespace {

using onnx::Name;
using onnx::Node;

constexpr int64_t kFirstQuantisedOpset = 10, kFirstF8Opset = 19;
// Those of the device that takes the most, so that one file serves every device.
constexpr ir::IntegerLayers kLayers{.any = true, .channel_multiple = 4, .first_layers = true};

int64_t integer_of(const Node& node, Name attribute, int64_t absent) {
  const onnx::Attribute* found = node.find(attribute);
  return found != nullptr && !found->ints.empty() ? found->ints[0] : absent;
}

bool is_unscaled(const Node& node, Name attribute) {
  const onnx::Attribute* found = node.find(attribute);
  return found == nullptr || found->floats == std::vector{1.0F};
}

bool repeats_pixels(const Node& node) {
  const onnx::Attribute* mode = node.find("mode");
  return node.type == "Resize" && (mode == nullptr || mode->strings == std::vector<Name>{"nearest"});
}

bool is_identity(const Node& node) { return node.type == "Identity" && node.domain.empty(); }

// Under a second name a tensor would get a second grid, and its layer could no longer write it in 8 bits.
onnx::File bypassing_identities(onnx::File file) {
  std::map<Name, Name> first_names;
  for (Node& node : file.graph.nodes) {
    for (Name& input : node.inputs) {
      if (const auto first = first_names.find(input); first != first_names.end()) input = first->second;
      if (is_identity(node)) first_names[node.outputs[0]] = input;
    }
  }
  return file;
}

std::optional<Layer> layer_of(const Node& node, const Array& weights) {
  if (!weights || (weights.dtype() != DType::f32 && weights.dtype() != DType::f16) || weights.size() == 0)
    return std::nullopt;
  const size_t rank = weights.shape().size();
  if (node.type == "Conv" && (rank == 3 || rank == 4))
    return Layer{&node, weights, 0, integer_of(node, "group", 1)};
  if (node.type == "MatMul" && rank == 2) return Layer{&node, weights, 1};
  if (node.type == "Gemm" && rank == 2 && integer_of(node, "transA", 0) == 0 && is_unscaled(node, "alpha"))
    return Layer{&node, weights, integer_of(node, "transB", 0) != 0 ? 0 : 1};
  return std::nullopt;
}

}  // namespace

std::vector<float> Layer::by_filter() const {
  if (filter_axis == 0) return weights.floats();
  return weights.view({filters(), group_channels()}, {weights.strides()[1], weights.strides()[0]}).floats();
}

Network::Network(const onnx::File& file, Format format) : file_(bypassing_identities(file)), format_(format) {
  const bool f8 = format == Format::f8;
  if (const int64_t first = f8 ? kFirstF8Opset : kFirstQuantisedOpset; file.header.opset < first) {
    fail(
        "the model has opset {}, and ONNX can quantise{} only from opset {} on; export it again, or raise "
        "its opset with onnx.version_converter",
        file.header.opset, f8 ? " to fp8" : "", first);
  }
  for (const onnx::Constant& initializer : file.graph.initializers)
    initializers_[initializer.name] = initializer.array;
  for (const Node& node : file_.graph.nodes) {
    if (is_identity(node)) continue;
    if (node.type == "QuantizeLinear" || node.type.starts_with("QLinear") || node.type.ends_with("Integer"))
      fail("the model is quantised already (it has a {}); start from its original in floats", node.type);
    for (const Name output : node.outputs) producers_[output] = &node;
    for (const Name input : node.inputs) readers_[input].push_back(&node);
  }
  for (const Node& node : file_.graph.nodes) {
    if (!node.domain.empty() || node.inputs.size() < 2 || constant(node.inputs[0])) continue;
    std::optional<Layer> layer = layer_of(node, constant(node.inputs[1]));
    if (!layer) continue;
    const Array bias =
        node.inputs.size() > 2 && is_unscaled(node, "beta") ? constant(node.inputs[2]) : Array();
    if (bias && bias.shape() == Shape{layer->filters()}) layer->bias = bias;
    layers_.push_back(std::move(*layer));
  }
  std::erase_if(layers_, [&](const Layer& layer) {
    if (f8 && (layer.groups > 1 || layer.group_channels() % ir::kF8ChannelMultiple != 0)) return true;
    return !passes::pays_in_integers(kLayers, layer.groups, layer.filters() / layer.groups,
                                     layer.group_channels(), layer.taps());
  });
}

const Node* Network::producer(Name tensor) const {
  const auto found = producers_.find(tensor);
  return found != producers_.end() ? found->second : nullptr;
}

const std::vector<const Node*>& Network::readers(Name tensor) const { return readers_.at(tensor); }

Array Network::constant(Name tensor) const {
  const Node* node = producer(tensor);
  if (node == nullptr) return initializers_.contains(tensor) ? initializers_.at(tensor) : Array();
  const onnx::Attribute* value = node->type == "Constant" ? node->find("value") : nullptr;
  return value != nullptr && value->tensor ? value->tensor->array : Array();
}

int Network::layer_that_writes(Name tensor) const {
  // What sums, activations and pools of u8 are spelled with. The exact GELU takes the most steps.
  static const std::set<Name> kFusable{
      "Add",       "BatchNormalization", "Clip",    "Div", "Erf",  "Gelu",    "HardSigmoid",
      "HardSwish", "LeakyRelu",          "MaxPool", "Mul", "Relu", "Sigmoid", "Tanh"};
  constexpr size_t kMostVisited = 12;
  std::vector<Name> open{tensor};
  for (size_t i = 0; i < std::min(open.size(), kMostVisited); ++i) {
    const Node* node = producer(open[i]);
    if (node == nullptr) continue;
    const auto layer = std::ranges::find(layers_, node, &Layer::node);
    if (layer != layers_.end()) return static_cast<int>(layer - layers_.begin());
    if (kFusable.contains(node->type)) open.insert(open.end(), node->inputs.begin(), node->inputs.end());
  }
  return -1;
}

bool Network::absorbs_factors(Name tensor) const {
  const Node* node = producer(tensor);
  if (node != nullptr && node->type == "MaxPool" && readers(node->inputs[0]).size() == 1)
    node = producer(node->inputs[0]);
  if (node == nullptr || (node->type != "Relu" && node->type != "LeakyRelu")) return false;
  do {
    if (node->inputs.empty() || readers(node->inputs[0]).size() > 1) return false;
    node = producer(node->inputs[0]);
  } while (node != nullptr && node->type == "BatchNormalization");
  return node != nullptr && node->type == "Conv";
}

std::vector<Name> Network::sources_of(Name tensor) const {
  constexpr size_t kMostVisited = 64;
  std::vector<Name> sources, open{tensor};
  for (size_t i = 0; i < std::min(open.size(), kMostVisited); ++i) {
    const Name name = open[i];
    const Node* node = producer(name);
    if (node == nullptr || node->inputs.empty()) continue;
    // A pool that alone reads a layer's result is rounded after it, where it is smaller.
    const bool pools = node->type == "MaxPool" && (i > 0 || readers(node->inputs[0]).size() > 1);
    if (node->type == "Concat") {
      open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    } else if (node->type == "Split" || node->type == "Slice" || pools || repeats_pixels(*node)) {
      open.push_back(node->inputs[0]);
    } else if (i > 0 && std::ranges::count(sources, name) == 0) {
      const int writer = layer_that_writes(name);
      if (writer >= 0 && layers_[writer].is_conv()) sources.push_back(name);
    }
  }
  return sources;
}

}  // namespace darter::quantise
