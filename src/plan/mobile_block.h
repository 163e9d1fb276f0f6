// The layers around a depthwise convolution, as in MobileNet and EfficientNet. This finds all that could run
// together, and each back end takes the part that its kernels can fuse.
//
//   expansion -> depthwise -> projection
//   expansion -> depthwise -> mean -> squeeze -> excite -> scale -> projection
#pragma once

#include <optional>
#include <vector>

#include "plan/layout.h"

namespace darter::plan {

// Node numbers, with -1 for a part that is missing. No other node sees a value that passes between the
// expansion and the depthwise layer, through the gate, or into the projection.
struct MobileBlock {
  // y * excite(squeeze(mean(y))), where y is the depthwise result.
  struct Gate {
    int squeeze, excite, scale;
  };

  int expansion = -1;  // Pointwise, without a residual.
  int depthwise = -1;  // Or any other convolution with groups and a window.
  int mean = -1;       // Of each channel of each image of y. It is y's first reader.
  std::optional<Gate> gate;
  int projection = -1;  // Pointwise. It reads the gate's result, or else y.

  std::vector<int> nodes() const;
};

// What a back end's kernels take beyond the plain block.
struct BlockFreedom {
  bool reshapes =
      false;  // The layers may see each other's pixels in another shape, as tokens and as an image.
  bool integer_expansion = false;
};

// The block that starts at `node`, which is its expansion or its depthwise layer. It has no `taken` node.
std::optional<MobileBlock> match_mobile_block(const Layout& layout, int node, const std::vector<bool>& taken,
                                              BlockFreedom freedom = {});

// The pointwise Conv in floats that alone reads the node's result, as its image. Otherwise -1.
int pointwise_reader(const Layout& layout, int node, const std::vector<bool>& taken);

// An image [N, H, W, C] times one factor for each of its N * C channels.
struct ChannelScaling {
  ir::ValueId image, factors;
  int projection;  // The pointwise Conv that alone reads the result, or -1.
};

std::optional<ChannelScaling> match_channel_scaling(const Layout& layout, int node,
                                                    const std::vector<bool>& taken);

}  // namespace darter::plan
