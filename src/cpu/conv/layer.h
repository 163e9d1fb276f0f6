// A Conv node as the kernels see it, and the ways to run one.
#pragma once

#include <optional>

#include "cpu/operation.h"

namespace darter::cpu {

// What the choice of an exact kernel must know of i8 weights.
struct WeightBounds {
  int pair_sum = 0;      // The largest magnitude of two neighbouring channels' sum.
  int64_t one_sign = 0;  // The largest magnitude of the sum of a filter's weights of one sign.
};

// activation(x * factors + offsets), with a factor and an offset for each channel.
struct InputAffine {
  std::vector<float> factors, offsets;
  ir::Activation activation;
};

// The images of a 3-D convolution, each of which is some frames of a clip side by side.
struct InputFrames {
  ir::Frames op;
  int64_t clip_frames;
};

// Plain sizes and operands, which an operation may keep. A pointwise layer is one line of pixels.
struct Layer {
  Layer(const Preparation& preparation, const ir::Node& node);

  // Makes a pointwise layer read `image` times `factors` [batch, channels] in place of its input.
  void gate_input(RowsOperand image, ir::ValueId factors, int64_t batch);
  // Makes a pointwise layer read `image` through a BatchNorm and an activation in place of its input.
  void shift_input(RowsOperand image, InputAffine function);
  // Makes a layer that takes Winograd's method read `clips` in place of the frames that are copied from them.
  void read_frames(RowsOperand clips, const InputFrames& window) {
    x = clips;
    frames = window;
  }
  // Makes a first layer in 8 bits read `image`, in floats, and quantise it. The factors may be -1.
  void quantise_input(const Preparation& preparation, ir::ValueId image, ir::ValueId factors, ir::Grid grid);
  // Makes a depthwise layer or one in 8 bits write its floats, times the factors, as the u8 of `result`.
  void quantise_result(RowsOperand result, ir::ValueId factors, ir::Grid grid);

  // Applies the gate or the BatchNorm to part of the channels of some pixels of an image.
  void scale_input(const Frame& frame, int64_t image, Range part, Source pixels, int64_t count,
                   Destination to) const;
  // How the name of a step says so.
  std::string input_prefix() const { return gate >= 0 && !x_grid ? "gated_" : affine ? "affine_" : ""; }

  // Whether the products read other words than x holds, and the copy that makes them.
  bool converts_words() const { return word_channels == 2 || signs; }
  void convert_words(const Kernels& kernels, Source pixels, int64_t count, Destination to) const;
  // Says where a product's rows go and what is done to them, from the output pixel `first` on.
  void aim(Product& product, const Frame& frame, int64_t first) const;

  int64_t taps() const { return vertical.size * horizontal.size; }
  int64_t output_pixels() const { return vertical.output * horizontal.output; }
  int64_t x_words(int64_t elements) const { return op.integer && !x_grid ? elements / 4 : elements; }
  // For the whole output.
  Epilogue epilogue(const Frame& frame, const float* bias) const {
    return {bias, op.activation, op.residual, residual.source(frame)};
  }
  // The same in 8 bits, without its tables.
  IntegerEpilogue integer_epilogue(const Frame& frame) const;

  ir::Conv op;
  bool bf16;
  int word_channels = 1;  // In a word of the products.
  int word_zero = 0;      // The integer in such a word that stands for zero.
  bool signs = false;     // Whether its bytes are i8.
  ir::Grid x_grid;        // If the layer quantises x itself.
  ir::Grid y_grid;        // If y is u8.
  std::shared_ptr<const WeightBounds> bounds;
  std::shared_ptr<const InputAffine> affine;
  std::optional<InputFrames> frames;
  int64_t images;
  int64_t entry_rows;  // The result's pixels for each entry of its leading axis.
  Axis vertical, horizontal;
  int64_t channels, filters;  // Of one group.
  // x.pitch is the distance between pixels, and the others are those between images, lines and channels. They
  // count words, also where x is u8.
  RowsOperand x, y, residual;
  int64_t image_stride, line_stride, channel_stride = 1;
  ir::ValueId weights, scale, bias, gate = -1;
  ir::ValueId y_factors = -1;  // As in IntegerEpilogue.

 private:
  void read_any_strides(const Preparation& preparation, ir::ValueId image);
};

// A first layer reads the model's own NCHW input, since it copies its few channels anyway.
bool gathers_any_strides(const ir::Graph& graph, const ir::Node& node);

// In whichever of the ways below suits it.
Operation prepare_layer(Preparation& preparation, const Layer& layer);

Operation prepare_direct(Preparation& preparation, const Layer& layer);

bool suits_strassen(const Preparation& preparation, const Layer& layer);
Operation prepare_strassen(Preparation& preparation, const Layer& layer);

struct SeparableBlock {
  std::optional<Layer> expand;  // Only where the depthwise layer has one filter for each channel.
  Layer depthwise;
  // In 8 bits, it reads the u8 that the depthwise layer writes.
  std::optional<Layer> project;
  ir::ValueId means = -1;  // [images, channels] of the depthwise layer's result. Never with a projection.
};

bool suits_depthwise(const Preparation& preparation, const Layer& layer);
// Whether the block gains by taking in the pointwise layer that follows it.
bool suits_projection(const Preparation& preparation, const SeparableBlock& block, const Layer& project);
Operation prepare_separable(Preparation& preparation, const SeparableBlock& block);

}  // namespace darter::cpu
