#include "cuda/hopper/problem.h"

#include <algorithm>

#include "cuda/choice/families.h"
#include "cuda/hopper/gemm.h"

namespace darter::cuda {
namespace {

// Leaves room to round the pixels up to whole tiles in 32 bits.
constexpr int64_t kMaxPixels = (int64_t{1} << 31) - 1024;
constexpr int64_t kMaxChannels = 1 << 20;

}  // namespace

int widest_tile_channels(const ConvSite& conv, int tile_filters) {
  const int filters = static_cast<int>(conv.sizes().k);
  int channels = 0;
  for (int first = 0; first < filters; first += tile_filters) {
    const int last = std::min(first + tile_filters, filters) - 1;
    channels = std::max(channels, channel_in_tile(conv, last, tile_filters) + conv.group_channels());
  }
  return channels;
}

int channel_in_tile(const ConvSite& conv, int filter, int tile_filters) {
  return filter / conv.group_filters() * conv.group_channels() -
         first_channel(conv.group_filters(), conv.group_channels(), filter - filter % tile_filters);
}

GemmTerm::GemmTerm(const ConvSite& conv)
    : ConvSite(conv),
      tap_steps_(ceil_div(widest_tile_channels(*this, kGroupedTile) * size_of(storage()), kRowBytes)) {}

std::vector<int> GemmProblem::nodes() const {
  std::vector<int> result(terms.size());
  std::transform(terms.begin(), terms.end(), result.begin(),
                 [](const GemmTerm& term) { return term.index(); });
  return result;
}

bool GemmProblem::can_play(GemmRole role) const {
  using Kind = Epilogue::Kind;
  const Kind kind = epilogue_kind();
  if (last().output().dtype() == DType::f32) return role == GemmRole::plain;
  switch (role) {
    case GemmRole::scales: return kind == Kind::clamp || kind == Kind::add_and_clamp;
    case GemmRole::leaves_moments: return residual >= 0 && last().op().activation.fn == ir::Fn::identity;
    case GemmRole::normalises: return kind == Kind::clamp || kind == Kind::gelu || kind == Kind::silu;
    default: return true;
  }
}

bool is_hopper_conv(const Card& card, const ir::Node& node) {
  return card.hopper_kernels && node.as<ir::Conv>() != nullptr && !node.as<ir::Conv>()->integer &&
         (node.precision == Precision::f16 || node.precision == Precision::bf16);
}

bool suits_gemm(const Card& card, const ir::Graph& graph, const ir::Node& node) {
  if (!is_hopper_conv(card, node)) return false;
  const ir::Conv& op = *node.as<ir::Conv>();
  const ir::ConvSizes sizes = ir::conv_sizes(graph, node);
  const bool depthwise = op.groups > 1 && sizes.c == op.groups;
  // Neither the stem nor the patch kernel takes such strides, and the GEMM would pad each tap to 64 channels.
  const bool coarse_stem = sizes.c <= kVector && std::max(op.window.stride[0], op.window.stride[1]) > 2;
  // A thin head that gives a picture in f32 would spend its time starting and ending tiles.
  const bool thin_head = graph.dtype(node.outputs[0]) == DType::f32 && std::max(sizes.c, sizes.k) <= 32 &&
                         sizes.n * sizes.p * sizes.q >= 1 << 16;
  return !depthwise && !coarse_stem && !thin_head && fits_im2col(op.window) && sizes.c > 0 &&
         sizes.h * sizes.w > 0 && std::max(sizes.c, sizes.k) <= kMaxChannels &&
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

GemmProblem find_problem(const Start& start) {
  const plan::Layout& layout = start.layout;
  const GemmTerm first(layout, start.node);
  GemmProblem problem = GemmProblem::of(first);
  const int adder = conv_that_adds(first);
  if (adder >= 0 && !start.taken[adder] && suits_gemm(start.card, layout.graph, layout.graph.nodes[adder]))
    problem.terms.emplace_back(layout, adder);
  return problem;
}

bool is_laid_out_for_gemm(const Card& card, const Site& site) {
  const ir::Graph& graph = site.layout().graph;
  return suits_gemm(card, graph, site.node()) && !kHopperStem.takes(card, graph, site.node());
}

}  // namespace darter::cuda
