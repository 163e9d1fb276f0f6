#include "quantise/qdq.h"

#include <algorithm>
#include <set>

#include "base/f8.h"

namespace darter::quantise {
namespace {

constexpr int64_t kFirstOpsetWithAxis = 13;

class Inserter {
 public:
  Inserter(Editor& editor, const Network& network, const Rounding& rounding, const std::vector<bool>& chosen)
      : editor_(editor), network_(network), rounding_(rounding), chosen_(chosen) {}

  void run() {
    for (size_t i = 0; i < chosen_.size(); ++i) {
      if (!chosen_[i]) continue;
      const Layer& layer = network_.layers()[i];
      const RoundedInput& input = rounding_.inputs.at(layer.input());
      for (const onnx::Name source : network_.sources_of(layer.input())) {
        if (rounding_.inputs.find(source)->second.grid == input.grid) rounded(std::string(source), layer);
      }
      editor_.set_input(*layer.node, 0, rounded(layer.input(), layer));
      replace_weights(layer, rounding_.weights[i]);
      correct_bias(layer, rounding_.weights[i].correction);
    }
  }

 private:
  // A vector that broadcasts over this many axes after its own.
  std::string add_vector(const std::string& stem, const std::vector<float>& values, size_t trailing_axes,
                         DType dtype) {
    Shape shape(trailing_axes + 1, 1);
    shape[0] = std::ssize(values);
    return editor_.add_constant(stem, Array::of(shape, values).to(dtype));
  }

  bool is_f8() const { return network_.format() == Format::f8; }
  std::string add_bytes(const std::string& stem, const Array& bytes) {
    return editor_.add_constant(stem, bytes, is_f8() ? onnx::Element::f8 : onnx::Element::u8);
  }
  std::string add_zero_point(const std::string& stem, const Shape& shape, int zero) {
    return add_bytes(stem + "_zero_point", Array::full(DType::u8, shape, is_f8() ? 0 : zero));
  }

  static size_t spatial_axes(const Layer& layer) { return layer.weights.shape().size() - 2; }

  // Before opset 19 the quantising operators take only f32.
  std::string cast(const std::string& tensor, const Layer& layer, onnx::Element to) {
    if (layer.weights.dtype() == DType::f32) return tensor;
    return editor_.add_node(tensor + "_cast", "Cast", {tensor}, {{"to", static_cast<int64_t>(to)}});
  }

  const std::string& rounded(const std::string& tensor, const Layer& layer) {
    const auto [entry, is_new] = rounded_.emplace(tensor, "");
    if (!is_new) return entry->second;
    const RoundedInput& input = rounding_.inputs.at(tensor);
    std::string x = cast(tensor, layer, onnx::Element::f32);
    if (!input.factors.empty())
      x = editor_.add_node(
          tensor + "_evened", "Mul",
          {x, add_vector(tensor + "_factors", input.factors, spatial_axes(layer), DType::f32)});
    const std::string scale =
        editor_.add_constant(tensor + "_scale", Array::full(DType::f32, {}, input.grid.step));
    const std::string zero = add_zero_point(tensor, {}, input.grid.zero);
    // ONNX Runtime's optimiser merges a clamp into the rounding after it, as if 8-bit floats were integers
    // without a sign. A limit beyond their range keeps the two apart.
    if (is_f8() && follows_clamp(tensor)) {
      const Array limit = Array::full(DType::f32, {}, 2 * kLargestF8 * input.grid.step);
      x = editor_.add_node(tensor + "_limited", "Min", {x, editor_.add_constant(tensor + "_limit", limit)});
    }
    x = editor_.add_node(tensor + "_quantized", "QuantizeLinear", {x, scale, zero});
    entry->second = cast(editor_.add_node(tensor + "_dequantized", "DequantizeLinear", {x, scale, zero}),
                         layer, onnx::Element::f16);
    // A residual in 8-bit floats would gain more noise with every block.
    if (input.factors.empty() && !is_f8() && stays_in_8_bits(tensor)) {
      for (const onnx::Node* reader : network_.readers(tensor)) {
        for (size_t i = 0; i < reader->inputs.size(); ++i) {
          if (reader->inputs[i] == tensor) editor_.set_input(*reader, i, entry->second);
        }
      }
    }
    return entry->second;
  }

  // Directly, or through the nodes across which that optimiser moves a rounding.
  bool follows_clamp(onnx::Name tensor) const {
    static const std::set<onnx::Name> kPassed{"MaxPool", "Reshape",   "Slice",
                                              "Squeeze", "Transpose", "Unsqueeze"};
    const onnx::Node* node = network_.producer(tensor);
    while (node != nullptr && kPassed.contains(node->type) && !node->inputs.empty())
      node = network_.producer(node->inputs[0]);
    return node != nullptr && (node->type == "Relu" || node->type == "Clip");
  }

  // Whether a convolution in 8 bits writes the tensor and none in floats reads it. Its other readers, such as
  // a residual sum, then take the rounded tensor too, and it is never stored in floats.
  bool stays_in_8_bits(const std::string& tensor) const {
    const int writer = network_.layer_that_writes(tensor);
    if (writer < 0 || !chosen_[writer] || !network_.layers()[writer].is_conv()) return false;
    return std::ranges::none_of(network_.readers(tensor), [&](const onnx::Node* reader) {
      const auto layer = std::ranges::find(network_.layers(), reader, &Layer::node);
      return layer != network_.layers().end() ? !chosen_[layer - network_.layers().begin()]
                                              : reader->type == "Conv";
    });
  }

  void replace_weights(const Layer& layer, const RoundedWeights& weights) {
    const std::string stem(layer.node->inputs[1]);
    const std::string steps = add_bytes(stem + "_quantized", weights.steps);
    std::string result;
    if (network_.file().header.opset >= kFirstOpsetWithAxis) {
      result = editor_.add_node(stem + "_dequantized", "DequantizeLinear",
                                {steps, add_vector(stem + "_scale", weights.scales, 0, DType::f32),
                                 add_zero_point(stem, {layer.filters()}, kWeightZero)},
                                {{"axis", layer.filter_axis}});
    } else {
      result = editor_.add_node(stem + "_centred", "DequantizeLinear",
                                {steps, editor_.add_constant(stem + "_unit", Array::full(DType::f32, {}, 1)),
                                 add_zero_point(stem, {}, kWeightZero)});
      const size_t trailing = layer.weights.shape().size() - 1 - layer.filter_axis;
      result = editor_.add_node(stem + "_dequantized", "Mul",
                                {result, add_vector(stem + "_scale", weights.scales, trailing, DType::f32)});
    }
    editor_.set_input(*layer.node, 1, cast(result, layer, onnx::Element::f16));
  }

  void correct_bias(const Layer& layer, std::vector<float> correction) {
    const onnx::Node& node = *layer.node;
    const std::string stem = std::string(node.outputs[0]) + "_bias";
    const bool lacks_bias = layer.is_conv() && (node.inputs.size() < 3 || node.inputs[2].empty());
    if (!layer.bias && !lacks_bias)
      return editor_.add_to_result(node,
                                   add_vector(stem, correction, spatial_axes(layer), layer.weights.dtype()));
    if (layer.bias) std::ranges::transform(correction, layer.bias.floats(), correction.begin(), std::plus());
    editor_.set_input(node, 2, add_vector(stem, correction, 0, layer.weights.dtype()));
  }

  Editor& editor_;
  const Network& network_;
  const Rounding& rounding_;
  const std::vector<bool>& chosen_;
  std::map<std::string, std::string> rounded_;
};

}  // namespace

void insert_qdq(Editor& editor, const Network& network, const Rounding& rounding,
                const std::vector<bool>& chosen) {
  Inserter(editor, network, rounding, chosen).run();
}

}  // namespace darter::quantise
