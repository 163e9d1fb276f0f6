#pragma once

namespace darter::ir {

// The layers that a device runs faster in 8 bits than in floats.
struct IntegerLayers {
  bool any = false;
  int channel_multiple = 1;  // Of a group's input channels.
  // In a network with depthwise layers, which stay in floats, every change of type costs a pass over a
  // tensor. A layer must then have this many products for each element that it reads and writes.
  int least_mobile_intensity = 0;
  // Of a network's average convolution. With fewer, its time goes to starting kernels.
  double least_products = 0;
  // Whether Winograd's method in floats is faster, for the layers that suit it.
  bool prefers_winograd = false;
};

}  // namespace darter::ir
