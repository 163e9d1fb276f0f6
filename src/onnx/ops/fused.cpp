// What ONNX Runtime's optimiser writes in its own domain. Each is taken apart into standard operators, which
// the passes fuse again.
#include <cmath>

#include "onnx/compose.h"
#include "onnx/operators.h"

namespace darter::onnx {
namespace {

// A standard operator with the attributes of `node`.
ValueId apply(Builder& b, const Call& call, const Node& node, Name type, const Values& inputs) {
  Call plain{node, kLastOpset, {}, call.graph, call.decide};
  for (const ValueId id : inputs) plain.inputs.push_back({id});
  return built_in_operator(type)->lower(b, plain)[0];
}

ValueId optional_input(const Call& call, size_t index) {
  return call.has_input(index) ? call.input(index) : kAbsent;
}

ValueId plus_input(Builder& b, const Call& call, ValueId x, size_t index) {
  return call.has_input(index) ? add(b, x, call.input(index)) : x;
}

// FusedConv lists the activation's parameters, and FusedGemm names them.
ValueId activated(Builder& b, const Call& call, ValueId x) {
  const Name type = call.string("activation", "Identity");
  const Attribute* listed = call.node.find("activation_params");
  Node node;
  for (size_t index = 0; index < 2; ++index) {
    const Attribute* named = call.node.find(index == 0 ? "activation_alpha" : "activation_beta");
    const Name name = type == "Clip" ? (index == 0 ? "min" : "max") : (index == 0 ? "alpha" : "beta");
    if (named != nullptr) node.attributes.push_back({.name = name, .floats = named->floats});
    if (listed != nullptr && index < listed->floats.size())
      node.attributes.push_back({.name = name, .floats = {listed->floats[index]}});
  }
  return apply(b, call, node, type, {x});
}

Values fused_conv(Builder& b, const Call& call) {
  const ValueId y =
      apply(b, call, call.node, "Conv", {call.input(0), call.input(1), optional_input(call, 2)});
  return {activated(b, call, plus_input(b, call, y, 3))};
}

Values fused_gemm(Builder& b, const Call& call) {
  return {activated(
      b, call, apply(b, call, call.node, "Gemm", {call.input(0), call.input(1), optional_input(call, 2)}))};
}

Values fused_matmul(Builder& b, const Call& call) {
  const auto operand = [&](size_t input, Name transposed, Name batch_transposed) {
    ValueId x = call.input(input);
    const int last = b.rank(x) - 1;
    if (call.flag(batch_transposed) && last > 1) x = move_axis(b, x, 0, last - 1);
    return call.flag(transposed) && last > 0 ? move_axis(b, x, last, last - 1) : x;
  };
  return {scaled(b, matmul(b, operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")),
                 call.number("alpha", 1))};
}

Values quick_gelu(Builder& b, const Call& call) {
  return {b.map(Fn::silu, {call.input(0)}, call.number("alpha", 1.702F))};
}

template <Fn fn>
Values biased_gelu(Builder& b, const Call& call) {
  return {b.map(fn, {plus_input(b, call, call.input(0), 1)})};
}

Values skip_layer_normalization(Builder& b, const Call& call) {
  const ValueId sum = add(b, plus_input(b, call, call.input(0), 4), call.input(1));
  const Node node{.attributes = {{.name = "epsilon", .floats = {call.number("epsilon", 1e-12F)}}}};
  return {apply(b, call, node, "LayerNormalization", {sum, call.input(2), optional_input(call, 3)}), kAbsent,
          kAbsent, sum};
}

// Of queries, keys and values [B, L, heads * D].
ValueId attend(Builder& b, const Call& call, Values operands, size_t mask, size_t bias) {
  for (size_t input = mask; input < call.inputs.size(); ++input) {
    if (input != bias && call.has_input(input))
      fail("masks and past states, as in input {}, are not supported", input);
  }
  const int64_t heads = bounded(call.integer("num_heads"), 1, "num_heads");
  for (ValueId& x : operands) {
    const Shape shape = b.shape(x);
    x = b.reshape(x, {shape[0], shape[1], heads, shape[2] / heads});
  }
  const Shape query = b.shape(operands[0]);
  const float written = call.number("scale", 0);
  if (call.has_input(bias)) operands.push_back(call.input(bias));
  const ValueId y =
      b.add(ir::Attention{written != 0 ? written : 1 / std::sqrt(static_cast<float>(query[3]))}, operands);
  return b.reshape(y, {query[0], query[1], heads * b.shape(y)[3]});
}

Values packed_attention(Builder& b, const Call& call) {
  call.shape(0, 3, 3);
  const int64_t width = call.shape(1, 2, 2)[1];
  const Shape sizes = call.integers("qkv_hidden_sizes", Shape(3, width / 3));
  if (sizes.size() != 3) fail("qkv_hidden_sizes must have 3 entries");
  const ValueId all = plus_input(b, call, matmul(b, call.input(0), call.input(1)), 2);
  Values operands;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    operands.push_back(b.slice(all, 2, start, bounded(size, 1, "qkv_hidden_sizes")));
    start += size;
  }
  return {attend(b, call, operands, 3, 5)};
}

Values multi_head_attention(Builder& b, const Call& call) {
  Values operands;
  int64_t start = 0;
  for (size_t input = 0; input < 3; ++input) {
    const int64_t width = call.shape(input, 3, 3)[2];
    const ValueId x = call.input(input);
    operands.push_back(call.has_input(3) ? add(b, x, b.slice(call.input(3), 0, start, width)) : x);
    start += width;
  }
  return {attend(b, call, operands, 4, 5)};
}

}  // namespace

Operators fused_operators() {
  Operators rows = element_wise({
      {"com.microsoft.BiasGelu", biased_gelu<Fn::gelu>, 2},
      {"com.microsoft.FastGelu", biased_gelu<Fn::gelu_tanh>, 2},
      {"com.microsoft.Gelu", biased_gelu<Fn::gelu>, 1},
      {"com.microsoft.QuickGelu", quick_gelu, 1, "alpha"},
  });
  // mask_filter_value applies only to masks, which are refused.
  rows.insert(
      rows.end(),
      {
          {"com.microsoft.Attention", packed_attention, 7,
           "do_rotary=0 mask_filter_value num_heads qkv_hidden_sizes scale unidirectional=0"},
          {"com.microsoft.FusedConv", fused_conv, 4,
           "activation=Clip|HardSigmoid|HardSwish|LeakyRelu|Relu|Sigmoid|Tanh activation_params "
           "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape pads strides"},
          {"com.microsoft.FusedGemm", fused_gemm, 3,
           "activation=Elu|HardSigmoid|LeakyRelu|Relu|Sigmoid|Softplus|Softsign|Tanh|ThresholdedRelu "
           "activation_alpha activation_beta alpha beta transA transB"},
          {"com.microsoft.FusedMatMul", fused_matmul, 2, "alpha transA transB transBatchA transBatchB"},
          {"com.microsoft.MultiHeadAttention", multi_head_attention, 10,
           "mask_filter_value num_heads scale unidirectional=0"},
          {"com.microsoft.SkipLayerNormalization", skip_layer_normalization, 5, "epsilon"},
      });
  return rows;
}

}  // namespace darter::onnx
