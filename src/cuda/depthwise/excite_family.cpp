// A squeeze-and-excite that follows no depthwise layer: a mean, two linear layers and, where it is worth it,
// the scaling too.
#include <algorithm>

#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/depthwise/excite.h"

namespace darter::cuda {
namespace {

using ir::Fn;

// Each image reads the weights again, so beyond this many in all the GEMMs are faster.
constexpr int64_t kMostWeightsRead = 1 << 19;
// Beyond this many elements, the next layer does better to scale as it reads.
constexpr int64_t kLargestScaledHere = 2 << 20;

// The linear layer that alone reads the node's result, or -1.
int layer_after(const Start& start, int node) {
  const Site site(start.layout, node);
  const int reader = site.only_reader();
  const auto* op =
      reader < 0 || start.taken[reader] ? nullptr : start.layout.graph.nodes[reader].as<ir::Conv>();
  if (op == nullptr || op->integer || op->groups > 1 || !op->window.is_pointwise() ||
      op->residual != ir::Residual::none) {
    return -1;
  }
  const Operand x = Site(start.layout, reader).input();
  return are_same_elements(site.output(), x) && x.channels() == site.output().channels() ? reader : -1;
}

// Inputs of a Map that multiplies x by the gates, and may then add a residual and clamp.
struct Scale {
  int node = -1, residual = -1;
  float low = -INFINITY, high = INFINITY;
};

Scale scale_after(const Start& start, const Site& excite) {
  const int reader = excite.only_reader();
  const auto* map =
      reader < 0 || start.taken[reader] ? nullptr : start.layout.graph.nodes[reader].as<ir::Map>();
  if (map == nullptr || map->dtype != DType::f32 || map->links.empty() || map->links[0].fn != Fn::mul)
    return {};
  const Site site(start.layout, reader);
  const Operand x = start.site().input(), y = site.output();
  const bool gates_first = site.input().shares_buffer_with(excite.output());
  const Operand image = site.input(gates_first ? map->links[0].y : 0),
                gates = site.input(gates_first ? 0 : map->links[0].y);
  Scale scale{reader};
  size_t next = 1;
  if (next < map->links.size() && map->links[next].fn == Fn::add) scale.residual = map->links[next++].y;
  if (next < map->links.size() && map->links[next].fn == Fn::relu) {
    scale.low = 0;
    ++next;
  } else if (next < map->links.size() && map->links[next].fn == Fn::clip) {
    scale.low = map->links[next].a;
    scale.high = map->links[next++].b;
  }
  const auto is_like_x = [&](const Operand& other) {
    return other.shape() == y.shape() && other.dtype() == x.dtype() && other.has_vectors() && other.is_rows();
  };
  const bool suits = next == map->links.size() && are_same_elements(x, image) &&
                     are_same_elements(excite.output(), gates) && is_like_x(image) && is_like_x(y) &&
                     gates.shape().size() == y.shape().size() && gates.channels() == x.channels() &&
                     gates.extent(0) * gates.channels() == gates.size() &&
                     (scale.residual < 0 || is_like_x(site.input(scale.residual)));
  const bool next_layer_scales = map->links.size() == 1 && x.size() > kLargestScaledHere;
  return suits && !next_layer_scales ? scale : Scale{};
}

Launcher bind_block(Binder& binder, const std::vector<int>& nodes, const Scale& scale,
                    SqueezeArguments first) {
  const Site mean(binder, nodes[0]), last(binder, nodes.back());
  const ConvSite squeeze(binder, nodes[1]), excite(binder, nodes[2]);
  binder.use(mean.input().id());
  if (scale.residual >= 0) binder.use(last.input(scale.residual).id());
  const plan::Buffer squeeze_weights = packed_weights(binder, squeeze, "slabs", [&](const Array& weights) {
    const int64_t channels = int64_t{first.slabs()} * kSqueezedChannels;
    return padded(weights, first.hidden, channels)
        .view({first.slabs(), first.hidden, kSqueezedChannels}, {kSqueezedChannels, channels, 1});
  });
  const plan::Buffer excite_weights = packed_weights(binder, excite, "excite", transposed);
  const plan::Buffer squeeze_bias = float_constant(binder, squeeze.bias());
  const plan::Buffer excite_bias = float_constant(binder, excite.bias());
  first.backwards = mean.backwards();

  return [=](const Addresses& addresses, cudaStream_t stream) {
    SqueezeArguments args = first;
    args.x = mean.input().at(addresses);
    args.weights = as<float>(squeeze_weights);
    args.terms = reinterpret_cast<float*>(addresses.scratch());
    launch_squeeze(args, stream);
    const Tensor y = last.output().at(addresses);
    ExciteArguments second{args.terms,
                           args.images,
                           args.pixels,
                           args.channels,
                           args.term_count(),
                           args.hidden,
                           as<float>(squeeze_bias),
                           squeeze.op().activation,
                           as<float>(excite_weights),
                           as<float>(excite_bias),
                           excite.op().activation,
                           scale.node < 0 ? y : Tensor{},
                           args.x,
                           y,
                           args.x_pitch,
                           last.output().pitch(),
                           !args.backwards};
    second.low = scale.low;
    second.high = scale.high;
    if (scale.residual >= 0) {
      second.residual = last.input(scale.residual).at(addresses);
      second.residual_pitch = last.input(scale.residual).pitch();
    }
    launch_excite(second, stream);
  };
}

Candidates offer(const Start& start) {
  const Site mean = start.site();
  const auto* op = mean.node().as<ir::Reduce>();
  if (op == nullptr || op->kind != ir::Reduce::Kind::mean) return {};
  const Operand x = mean.input();
  const AxisSplit split = split_at(x.shape(), op->first, op->last);
  if (!is_short_float(x.dtype()) || !x.has_vectors() || split.inner != x.channels() || split.extent < 2)
    return {};
  const int squeeze = layer_after(start, start.node);
  const int excite = squeeze < 0 ? -1 : layer_after(start, squeeze);
  if (excite < 0) return {};
  const Operand gates = Site(start.layout, excite).output();
  const int hidden = Site(start.layout, squeeze).output().channels();
  if (gates.channels() != x.channels() || hidden > kMostHidden || !is_dense(gates.shape(), gates.strides()) ||
      split.outer * split.inner * hidden > kMostWeightsRead) {
    return {};
  }

  SqueezeArguments first{.x_pitch = x.channels(),
                         .images = static_cast<int>(split.outer),
                         .pixels = static_cast<int>(split.extent),
                         .channels = x.channels(),
                         .hidden = hidden};
  constexpr int kTurnPixels = 128, kBlocksPerMultiprocessor = 8, kMostTerms = 128;
  const int parts =
      std::min(ceil_div(kBlocksPerMultiprocessor * start.card.multiprocessors, first.images * first.slabs()),
               ceil_div(kMostTerms, first.slabs()));
  first.part_pixels = round_up(ceil_div(first.pixels, parts), kTurnPixels);
  const Scale scale = scale_after(start, {start.layout, excite});
  std::vector nodes{start.node, squeeze, excite};
  if (scale.node >= 0) nodes.push_back(scale.node);
  const size_t scratch = sizeof(float) * first.images * first.term_count() * hidden;
  return {{{nodes, scale.node >= 0 ? "squeeze_excite+scale" : "squeeze_excite", scratch},
           [=](Binder& binder) { return bind_block(binder, nodes, scale, first); }}};
}

}  // namespace

const Family kSqueezeExcite{offer};

}  // namespace darter::cuda
