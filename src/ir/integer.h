#pragma once

namespace darter::ir {

// Before VNNI, x86 adds the products of two neighbouring channels in 16 bits. That is exact while their
// weights add up to no more than this, in magnitude.
constexpr int kMostPairSum = 128;

// The most channels of a first layer.
constexpr int kFewChannels = 4;

// Of the channels of a layer in 8-bit floats.
constexpr int kF8ChannelMultiple = 64;

// The layers that a device runs faster in 8 bits than in floats.
struct IntegerLayers {
  bool any = false;
  int channel_multiple = 1;  // Of a group's input channels.
  // Depthwise layers stay in floats. On a device where each change of type around them costs a pass over a
  // tensor, a layer of such a network must have this many products for each element that it reads and writes.
  int least_mobile_intensity = 0;
  // The same for a linear layer whose input's range is found at run time, which takes passes over its input
  // and its result. With zero, no such layer runs in 8 bits.
  int least_dynamic_intensity = 0;
  // Of a network's average convolution. With fewer, its time goes to starting kernels.
  double least_results = 0;
  // Whether it takes a first layer, and max-pools and nearest resizes of u8.
  bool first_layers = false, picks = false;
  // Whether it is faster with a zero point of zero, where rounding is also a ReLU and padding needs no care.
  bool grids_from_zero = false;
  bool f8 = false;  // Whether it also takes wide layers in 8-bit floats.
};

}  // namespace darter::ir
