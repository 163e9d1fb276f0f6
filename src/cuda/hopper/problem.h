// One step's worth of convolution, read off the graph.
#pragma once

#include <vector>

#include "cuda/hopper/finish.h"
#include "cuda/hopper/tensor_map.h"

namespace darter::cuda {

// A Conv node as the tensor-core kernels see it.
struct ConvView {
  ConvView(const plan::Layout& layout, int node);

  int index;
  ir::Conv op;
  Precision precision;
  ir::ValueId input, output, residual = -1;
  ImageView in, out;
  int group_filters, group_channels;
  int blocks;  // Steps of 64 channels for each tap.

  int steps() const { return op.window.size[0] * op.window.size[1] * blocks; }
  // With the filters cut into tiles: the most channels that any tile reads, and where a filter's own begin.
  int widest_tile_channels(int tile_filters) const;
  int channel_in_tile(int filter, int tile_filters) const;
};

// The sum of one or two convolutions, under the last one's epilogue.
struct GemmProblem {
  std::vector<ConvView> sources;
  ir::Residual residual = ir::Residual::none;
  int upsample_shift = 0;  // See GemmArguments.

  const ConvView& last() const { return sources.back(); }
  Finish finish() const { return Finish::of(last().op.activation, residual); }
  int pixels() const { return static_cast<int>(last().out.pixels()); }
  int filters() const { return static_cast<int>(last().out.c); }
  int steps() const { return sources[0].steps() + (sources.size() > 1 ? sources[1].steps() : 0); }
  // Rows of the packed weights in each step.
  int padded_filters() const { return round_up(filters(), 64); }
};

// With groups, the kernels multiply by a block-diagonal matrix, in tiles of this many filters.
constexpr int kGroupedTile = 64;

// Whether the node is a Conv in f16 or bf16 on a target with Hopper's kernels.
bool is_hopper_conv(const Target& target, const ir::Node& node);
// Whether the implicit-GEMM kernels can run it, and are the right ones to.
bool suits_gemm(const Target& target, const ir::Graph& graph, const ir::Node& node);

// Whether an image that no demand of ours has shaped is of this type, with pixels at one pitch that start on
// multiples of `elements`.
bool has_aligned_rows(const plan::Layout& layout, ir::ValueId image, DType dtype, int elements);

// The node, together with the later Conv that does nothing with its output but add it.
GemmProblem find_problem(const Target& target, const plan::Layout& layout, int node,
                         const std::vector<bool>& taken);

}  // namespace darter::cuda
