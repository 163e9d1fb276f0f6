#include "cpu/conv/layer.h"

namespace darter::cpu {

Layer::Layer(const Preparation& preparation, const ir::Node& node)
    : op(*node.as<ir::Conv>()),
      bf16(node.precision == Precision::bf16),
      y(preparation.rows(node.outputs[0])),
      weights(node.inputs[ir::Conv::kWeights]),
      scale(node.inputs[ir::Conv::kScale]),
      bias(node.inputs[ir::Conv::kBias]) {
  const ir::ConvSizes sizes = ir::conv_sizes(preparation.graph(), node);
  images = sizes.n;
  vertical = axis_of(op.window, 0, sizes.h, sizes.p);
  horizontal = axis_of(op.window, 1, sizes.w, sizes.q);
  channels = sizes.c / op.groups;
  filters = sizes.k / op.groups;
  if (op.residual != ir::Residual::none) residual = preparation.rows(node.inputs[ir::Conv::kResidual]);

  const ir::ValueId input = node.inputs[ir::Conv::kX];
  if (gathers_any_strides(preparation.graph(), node)) {
    const Strides& strides = preparation.strides(input);
    x = {input, strides[2]};
    image_stride = strides[0];
    line_stride = strides[1];
    channel_stride = strides[3];
    bf16 = false;  // Pairing so few channels costs what their products would save.
  } else {
    x = preparation.rows(input);
    x.pitch = x_words(x.pitch);
    line_stride = sizes.w * x.pitch;
    image_stride = sizes.h * line_stride;
  }
  if (op.integer) bf16 = false;
  if (op.integer || bf16) word_channels = op.integer && preparation.machine.kernels.multiply_quads ? 4 : 2;
}

void Layer::gate_input(RowsOperand image, ir::ValueId factors, int64_t batch) {
  x = image;
  gate = factors;
  images = batch;
  horizontal.input = horizontal.output = horizontal.input / batch;
  image_stride = line_stride = horizontal.input * x.pitch;
}

bool gathers_any_strides(const ir::Graph& graph, const ir::Node& node) {
  const ir::Conv& op = *node.as<ir::Conv>();
  return !op.integer && !op.window.is_pointwise() && op.groups == 1 &&
         graph.shape(node.inputs[ir::Conv::kX]).back() <= 4;
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Conv& /*op*/) {
  const Layer layer(preparation, node);
  if (layer.op.integer) return prepare_direct(preparation, layer);
  if (suits_depthwise(preparation, layer)) return prepare_separable(preparation, {.depthwise = layer});
  const int tile = choose_winograd_tile(preparation, layer);
  return tile > 0 ? prepare_winograd(preparation, layer, tile) : prepare_direct(preparation, layer);
}

}  // namespace darter::cpu
