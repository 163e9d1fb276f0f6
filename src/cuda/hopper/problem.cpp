#include "cuda/hopper/problem.h"

#include <algorithm>

#include "cuda/hopper/gemm.h"

namespace darter::cuda {
namespace {

// Leaves room to round the pixels up to whole tiles in 32 bits.
constexpr int64_t kMaxPixels = (int64_t{1} << 31) - 1024;
constexpr int64_t kMaxChannels = 1 << 20;

}  // namespace

ConvView::ConvView(const plan::Layout& layout, int node) : index(node) {
  const ir::Node& conv = layout.graph.nodes[node];
  op = *conv.as<ir::Conv>();
  precision = conv.precision;
  input = conv.inputs[ir::Conv::kX];
  output = conv.outputs[0];
  if (op.residual != ir::Residual::none) residual = conv.inputs[ir::Conv::kResidual];
  const ir::ConvSizes sizes = ir::conv_sizes(layout.graph, conv);
  in = {sizes.n, sizes.h, sizes.w, sizes.c, layout.pitch(input)};
  out = {sizes.n, sizes.p, sizes.q, sizes.k, layout.pitch(output)};
  group_filters = static_cast<int>(sizes.k / op.groups);
  group_channels = static_cast<int>(sizes.c / op.groups);
  blocks = ceil_div(widest_tile_channels(kGroupedTile), kStepChannels);
}

int ConvView::widest_tile_channels(int tile_filters) const {
  int channels = 0;
  for (int first = 0; first < out.c; first += tile_filters) {
    const int last = std::min(first + tile_filters, static_cast<int>(out.c)) - 1;
    channels = std::max(channels, channel_in_tile(last, tile_filters) + group_channels);
  }
  return channels;
}

int ConvView::channel_in_tile(int filter, int tile_filters) const {
  return filter / group_filters * group_channels -
         first_channel(Divisor(group_filters), group_channels, filter - filter % tile_filters);
}

bool is_hopper_conv(const Target& target, const ir::Node& node) {
  return target.hopper_kernels && node.as<ir::Conv>() != nullptr &&
         (node.precision == Precision::f16 || node.precision == Precision::bf16);
}

bool suits_gemm(const Target& target, const ir::Graph& graph, const ir::Node& node) {
  if (!is_hopper_conv(target, node)) return false;
  const ir::Conv& op = *node.as<ir::Conv>();
  const ir::ConvSizes sizes = ir::conv_sizes(graph, node);
  const bool depthwise = op.groups > 1 && sizes.c == op.groups;
  return !depthwise && fits_im2col(op.window) && sizes.c > 0 && sizes.h * sizes.w > 0 &&
         std::max(sizes.c, sizes.k) <= kMaxChannels &&
         sizes.n * std::max(sizes.h * sizes.w, sizes.p * sizes.q) <= kMaxPixels;
}

bool has_aligned_rows(const plan::Layout& layout, ir::ValueId image, DType dtype, int elements) {
  const plan::Placement& placement = layout.placements[image];
  const Shape& shape = layout.graph.shape(image);
  const int64_t pitch = layout.pitch(image);
  return layout.graph.dtype(image) == dtype && !layout.graph.constant(image) &&
         placement.offset % elements == 0 && pitch % elements == 0 &&
         placement.strides == Strides{shape[1] * shape[2] * pitch, shape[2] * pitch, pitch, 1};
}

GemmProblem find_problem(const Target& target, const plan::Layout& layout, int node,
                         const std::vector<bool>& taken) {
  const ConvView first(layout, node);
  GemmProblem problem{{first}, first.op.residual};
  const int reader = layout.sole_reader(first.output);
  if (reader < 0 || taken[reader] || first.op.activation.fn != ir::Fn::identity || first.residual >= 0 ||
      first.op.groups > 1 || !suits_gemm(target, layout.graph, layout.graph.nodes[reader])) {
    return problem;
  }
  const ir::Node& next = layout.graph.nodes[reader];
  const ir::Conv& op = *next.as<ir::Conv>();
  const bool adds_it = op.residual == ir::Residual::before ||
                       (op.residual == ir::Residual::after && op.activation.fn == ir::Fn::identity);
  if (adds_it && next.inputs[ir::Conv::kResidual] == first.output &&
      next.inputs[ir::Conv::kX] != first.output && op.groups == 1 && next.precision == first.precision) {
    problem.sources.emplace_back(layout, reader);
  }
  return problem;
}

}  // namespace darter::cuda
