#include "cpu/conv/layer.h"

#include "cpu/conv/tiles.h"
#include "ir/integer.h"

namespace darter::cpu {
namespace {

WeightBounds bounds_of(const Array& weights) {
  const Array dense = weights.dense();
  const int64_t channels = weights.shape().back(), depth = weights.size() / weights.shape()[0];
  // Pairs start anew with each tap, which only an odd number of channels notices.
  const int64_t run = channels % 2 == 0 ? depth : channels;
  WeightBounds bounds;
  const std::span<const int8_t> all = dense.values<const int8_t>();
  for (const int8_t* filter = all.data(); filter != all.data() + all.size(); filter += depth) {
    int sum = 0, magnitudes = 0;
    for (const int8_t weight : std::span(filter, depth)) {
      sum += weight;
      magnitudes += std::abs(weight);
    }
    bounds.one_sign = std::max<int64_t>(bounds.one_sign, (magnitudes + std::abs(sum)) / 2);
    int pair_sum = bounds.pair_sum;
    for (const int8_t* first = filter; first != filter + depth; first += run) {
      for (int64_t i = 0; i < run / 2; ++i)
        pair_sum = std::max(pair_sum, std::abs(first[2 * i] + first[2 * i + 1]));
    }
    bounds.pair_sum = pair_sum;
  }
  return bounds;
}

}  // namespace

Layer::Layer(const Preparation& preparation, const ir::Node& node)
    : op(*node.as<ir::Conv>()),
      bf16(node.precision == Precision::bf16),
      y(preparation.rows(node.outputs[0])),
      weights(node.inputs[ir::Conv::kWeights]),
      scale(node.inputs[ir::Conv::kScale]),
      bias(node.inputs[ir::Conv::kBias]) {
  const ir::ConvSizes sizes = ir::conv_sizes(preparation.graph(), node);
  images = sizes.n;
  entry_rows = sizes.n * sizes.p * sizes.q / preparation.shape(y.id)[0];
  vertical = axis_of(op.window, 0, sizes.h, sizes.p);
  horizontal = axis_of(op.window, 1, sizes.w, sizes.q);
  channels = sizes.c / op.groups;
  filters = sizes.k / op.groups;
  if (op.residual != ir::Residual::none) residual = preparation.rows(node.inputs[ir::Conv::kResidual]);

  const ir::ValueId input = node.inputs[ir::Conv::kX];
  if (gathers_any_strides(preparation.graph(), node)) {
    read_any_strides(preparation, input);
    bf16 = false;  // Pairing so few channels costs what their products would save.
  } else {
    x = preparation.rows(input);
    x.pitch = x_words(x.pitch);
    line_stride = sizes.w * x.pitch;
    image_stride = sizes.h * line_stride;
  }
  if (bf16) word_channels = 2;
  if (!op.integer) return;
  bf16 = false;
  const Array& filters = preparation.graph().constant(weights);
  std::string key = "bounds ";
  filters.append_key(key);
  bounds = preparation.memo.get<WeightBounds>(key, [&] { return bounds_of(filters); });
  const Quads quads = preparation.machine.kernels.quads;
  word_channels =
      quads == Quads::none || (quads == Quads::bounded && bounds->pair_sum > ir::kMostPairSum) ? 2 : 4;
  signs = quads == Quads::both_signed;
  if (word_channels == 4) word_zero = op.integer->x_zero + (signs ? INT8_MIN : 0);
  y_grid = op.integer->y;
}

void Layer::read_any_strides(const Preparation& preparation, ir::ValueId image) {
  const Strides& strides = preparation.strides(image);
  x = {image, strides[2]};
  image_stride = strides[0];
  line_stride = strides[1];
  channel_stride = strides[3];
}

void Layer::quantise_input(const Preparation& preparation, ir::ValueId image, ir::ValueId factors,
                           ir::Grid grid) {
  read_any_strides(preparation, image);
  gate = factors;
  x_grid = grid;
}

void Layer::quantise_result(RowsOperand result, ir::ValueId factors, ir::Grid grid) {
  y = result;
  y_factors = factors;
  y_grid = grid;
}

void Layer::convert_words(const Kernels& kernels, Source pixels, int64_t count, Destination to) const {
  const int64_t words = ceil_div(channels, word_channels);
  if (bf16) {
    kernels.narrow_to_bf16(pixels, count, channels, to);
  } else if (op.integer && word_channels == 2) {
    kernels.centre_bytes(pixels, op.integer->x_zero, count, 2 * words, to);
  } else if (signs) {
    kernels.sign_bytes(pixels, count, words, to);
  } else {
    kernels.copy({pixels.data, pixels.pitch, op.integer ? 1 : channel_stride}, count, words, to);
  }
}

void Layer::aim(Product& product, const Frame& frame, int64_t first) const {
  if (y_grid || (op.integer && op.integer->residual)) {
    product.integer = integer_epilogue(frame).from(first, 0);
  } else {
    product.c = y.destination(frame).from(first);
    product.epilogue = epilogue(frame, nullptr).from(first, 0);
  }
}

IntegerEpilogue Layer::integer_epilogue(const Frame& frame) const {
  const ir::Conv::Integer integer = op.integer.value_or(ir::Conv::Integer{});
  return {.activation = op.activation,
          .order = op.residual,
          .residual = {frame.at(residual.id), residual.pitch, integer.residual},
          .y = {frame.at(y.id), y.pitch, y_grid},
          .factors = frame.at(y_factors)};
}

void Layer::gate_input(RowsOperand image, ir::ValueId factors, int64_t batch) {
  x = image;
  gate = factors;
  images = batch;
  horizontal.input = horizontal.output = horizontal.input / batch;
  image_stride = line_stride = horizontal.input * x.pitch;
}

void Layer::shift_input(RowsOperand image, InputAffine function) {
  x = image;
  affine = std::make_shared<InputAffine>(std::move(function));
  image_stride = line_stride = horizontal.input * x.pitch;
}

void Layer::scale_input(const Frame& frame, int64_t image, Range part, Source pixels, int64_t count,
                        Destination to) const {
  if (!affine)
    return frame.kernels.scale(pixels, frame.at(gate) + image * channels + part.begin, count, part.size(),
                               to);
  frame.kernels.affine(pixels, &affine->factors[part.begin], &affine->offsets[part.begin], affine->activation,
                       count, part.size(), to);
}

bool gathers_any_strides(const ir::Graph& graph, const ir::Node& node) {
  const ir::Conv& op = *node.as<ir::Conv>();
  return !op.integer && !op.window.is_pointwise() && op.groups == 1 &&
         graph.shape(node.inputs[ir::Conv::kX]).back() <= ir::kFewChannels;
}

Operation prepare_layer(Preparation& preparation, const Layer& layer) {
  if (suits_depthwise(preparation, layer)) return prepare_separable(preparation, {.depthwise = layer});
  if (suits_strassen(preparation, layer)) return prepare_strassen(preparation, layer);
  const std::optional<Tiles> tiles = choose_tiles(preparation, layer);
  return tiles ? prepare_winograd(preparation, layer, *tiles) : prepare_direct(preparation, layer);
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Conv& /*op*/) {
  return prepare_layer(preparation, Layer(preparation, node));
}

}  // namespace darter::cpu
