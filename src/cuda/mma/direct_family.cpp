// Offers the direct kernel for small convolutions, also with the Norm or the scaling before them.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "cuda/choice/choose.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/mma/direct.h"

namespace darter::cuda {
namespace {

// The estimates are fitted up to here. Beyond it, reading both operands again for every tile is hopeless.
constexpr int64_t kMostMultiplications = 600'000'000;

int64_t depth_of(const ConvSite& conv) {
  return conv.sizes().c * conv.window().size[0] * conv.window().size[1];
}

bool has_pairs(const Operand& operand) {
  return operand.is_rows() && operand.starts_aligned(2) && operand.pitch() % 2 == 0;
}

bool suits(const Card& card, const ConvSite& conv) {
  const Operand x = conv.source(), y = conv.output();
  const DType dtype = conv.storage();
  const bool adds_well = conv.residual() < 0 || (conv.input(ir::Conv::kResidual).dtype() == dtype &&
                                                 has_pairs(conv.input(ir::Conv::kResidual)));
  return is_short_float(dtype) && card.has_tensor_cores_for(conv.node().precision) && conv.op().groups == 1 &&
         x.size() > 0 && x.dtype() == dtype && x.is_rows() && x.has_vectors() &&
         x.channels() == conv.sizes().c && (y.dtype() == dtype || y.dtype() == DType::f32) &&
         y.channels() % 2 == 0 && has_pairs(y) && adds_well &&
         depth_of(conv) <= kMostMultiplications / y.size();
}

// The Conv at a node, or the one that reads through the Norm or the scaling there.
std::optional<ConvSite> conv_from(const Start& start, int node) {
  const Site site(start.layout, node);
  std::optional<ConvSite> conv;
  if (site.node().as<ir::Conv>() != nullptr) {
    conv.emplace(site);
  } else if (site.node().as<ir::Norm>() != nullptr || Scaling::at(site)) {
    const int reader = site.only_reader();
    if (reader < 0 || start.taken[reader] || !Site(start.layout, reader).node().as<ir::Conv>()) return {};
    conv = ConvSite(start.layout, reader).reading_through(node);
    if (!conv->window().is_pointwise() || !are_same_elements(site.output(), conv->input()) ||
        (conv->residual() >= 0 && conv->input(ir::Conv::kResidual).shares_buffer_with(site.output()))) {
      return {};
    }
  }
  if (const std::optional<Scaling> scaling = conv ? conv->scaling() : std::nullopt) {
    const int64_t pixels = scaling->pixels_alike();
    if (pixels < conv->out().pixels() && pixels % kDirectTiles.back().pixels != 0) return {};
  }
  return conv && suits(start.card, *conv) ? conv : std::nullopt;
}

DirectRole role_of(const ConvSite& conv) {
  if (conv.lead() >= 0) return conv.norm() ? DirectRole::normalises : DirectRole::scales;
  return conv.window().is_pointwise() ? DirectRole::plain : DirectRole::window;
}

struct Tiling {
  int tile, split_shift;

  const DirectTile& shape() const { return kDirectTiles[tile]; }
  int split_chunks(const ConvSite& conv) const {
    return static_cast<int>(ceil_div(depth_of(conv), kChunkDepth << split_shift));
  }
  int blocks(const ConvSite& conv) const {
    const int64_t tiles =
        ceil_div(conv.out().pixels(), shape().pixels) * ceil_div(conv.sizes().k, shape().filters);
    return static_cast<int>(ceil_div(tiles, kDirectWarps >> split_shift));
  }

  double microseconds(const Card& card, const ConvSite& conv) const {
    const Rates::Direct& rates = card.rates.direct;
    const double load = static_cast<double>(blocks(conv)) / card.multiprocessors, crowd = std::ceil(load);
    const double waves = std::ceil(crowd / shape().blocks);
    const int chunks = split_chunks(conv), slots = shape().chunks_in(role_of(conv));
    const int turns = ceil_div(shape().pixels / 8 * shape().filters / kGroupFilters, 1 << split_shift);
    const double busy_warps = (kDirectWarps >> split_shift) *
                              std::min<double>(1 << split_shift, ceil_div(depth_of(conv), kChunkDepth));
    const double pixel_us = conv.window().is_pointwise() ? rates.pixel_us : rates.window_pixel_us;
    // The warps of a block share their pixels, and so do the taps of a window.
    const double block_elements =
        static_cast<double>(shape().pixels) * static_cast<double>(conv.sizes().c) +
        (kDirectWarps >> split_shift) * shape().filters * static_cast<double>(depth_of(conv));
    const double traffic = load * block_elements * rates.element_us;
    const double work =
        (waves - 1) * rates.wave_us + load * rates.block_us + turns * rates.turn_us +
        waves * (ceil_div(chunks, slots) - 1) * rates.trip_us +
        std::max(chunks - slots, 0) * shape().filters * rates.late_filter_us +
        busy_warps * chunks * (load * shape().pixels * pixel_us + crowd * shape().filters * rates.filter_us);
    return rates.launch_us + std::max(work, traffic);
  }
};

std::vector<Tiling> all_tilings() {
  std::vector<Tiling> tilings;
  for (int tile = 0; tile < kDirectTiles.size(); ++tile) {
    for (int shift = 1; 1 << shift <= kDirectWarps; ++shift) tilings.push_back({tile, shift});
  }
  return tilings;
}

Array pack_weights(const ConvSite& conv) {
  const int64_t depth = depth_of(conv), chunks = ceil_div(depth, kChunkDepth);
  const int64_t filters = round_up(conv.sizes().k, kPackedFilters);
  const Array packed(conv.storage(), {filters * chunks * kChunkDepth});
  std::memset(packed.data(), 0, packed.bytes());
  // The bytes from a filter's first pair of weights to each of the others, which are the same for all
  // filters.
  std::vector<int64_t> places;
  for (int64_t k = 0; k < depth; k += 2) {
    const int64_t half = k / kChunkDepth * 4 + k / 4 % 2, lane = k / kVector % 4;
    places.push_back(4 * ((half * kWarp + lane) * 4 + k / 2 % 2 * 2));
  }
  FilterReader reader(conv);
  reader.take_in_norm(conv);
  for (int filter = 0; filter < conv.sizes().k; ++filter) {
    const uint16_t* from = reader.narrowed(filter);
    const int64_t half = (filter / kPackedFilters * chunks * 2 + filter / kGroupFilters % 2) * 2;
    const int lane = filter % kGroupFilters / 2 * 4;
    std::byte* const start = packed.data() + 4 * ((half * kWarp + lane) * 4 + filter % 2);
    for (size_t pair = 0; pair < places.size(); ++pair) std::memcpy(start + places[pair], from + 2 * pair, 4);
  }
  return packed;
}

Launcher bind_direct(Binder& binder, const ConvSite& conv, const Tiling& tiling) {
  const Operand x = conv.source();
  const ir::ConvSizes& sizes = conv.sizes();
  const int depth = static_cast<int>(depth_of(conv));
  DirectArguments fixed{.x_pitch = x.pitch() / kVector,
                        .pieces = depth / kVector,
                        .pixels = static_cast<int>(conv.out().pixels()),
                        .filters = static_cast<int>(sizes.k),
                        .chunks = ceil_div(depth, kChunkDepth),
                        .split_shift = tiling.split_shift,
                        .split_chunks = tiling.split_chunks(conv),
                        .filter_tiles = ceil_div(sizes.k, tiling.shape().filters),
                        .height = static_cast<int>(sizes.h),
                        .width = static_cast<int>(sizes.w),
                        .window = conv.window(),
                        .result_rows = sizes.p,
                        .result_columns = sizes.q,
                        .window_columns = conv.window().size[1],
                        .tap_pieces = sizes.c / kVector};
  std::string form = text("direct {}", name_of(conv.storage()));
  std::vector<Array> weights{conv.weights(), conv.scale()};
  plan::Buffer bias;
  if (const std::optional<Site> norm = conv.norm()) {
    const auto& op = norm->op<ir::Norm>();
    fixed.per_channel = 1 / static_cast<float>(depth);
    fixed.per_channel_of_mean = op.centred ? fixed.per_channel : 0;
    fixed.epsilon = op.epsilon;
    bias =
        derived_constant(binder, "normed bias",
                         {conv.bias(), conv.weights(), conv.scale(), norm->input(ir::Norm::kBias).constant()},
                         [&] { return Array::of<float>({sizes.k}, bias_through_norm(conv)); });
    form += op.centred ? " centred" : " normed";
    weights.push_back(norm->input(ir::Norm::kScale).constant());
  } else {
    bias = float_constant(binder, conv.bias());
  }
  const std::optional<Scaling> scaling = conv.scaling();
  binder.use(x.id());
  return [=, prologue = scaling ? scaling->bind(binder) : nullptr,
          packed = derived_constant(binder, form, weights, [&] { return pack_weights(conv); }),
          epilogue = BoundEpilogue(binder, conv, bias, conv.residual())](const Addresses& addresses,
                                                                         cudaStream_t stream) {
    DirectArguments args = fixed;
    args.x = static_cast<const uint4*>(x.at(addresses).data);
    args.weights = as<uint4>(packed);
    if (prologue) args.prologue = prologue(addresses);
    args.epilogue = epilogue.at(addresses);
    launch_direct(tiling.tile, role_of(conv), conv.storage(), args, tiling.blocks(conv), stream);
  };
}

Candidates offer(const Start& start) {
  const std::optional<ConvSite> conv = conv_from(start, start.node);
  if (!conv) return {};
  std::vector nodes{conv->index()};
  double apart = std::numeric_limits<double>::infinity();
  if (conv->lead() >= 0) {
    nodes.insert(nodes.begin(), conv->lead());
    const Candidate alone =
        best_of(candidates_at({start.card, start.layout, conv->index(), start.taken}), {});
    // A Conv that starts a longer fusion saves more that way.
    apart = alone.step.nodes.size() == 1 ? alone.microseconds + start.card.rates.direct.launch_us : 0;
  }
  Candidates candidates;
  for (const Tiling& tiling : all_tilings()) {
    const double microseconds = tiling.microseconds(start.card, *conv);
    candidates.push_back({{nodes, text("direct_{}x{}_split{}{}", tiling.shape().pixels,
                                       tiling.shape().filters, 1 << tiling.split_shift,
                                       conv->norm()        ? "+norm"
                                       : conv->lead() >= 0 ? "+scaling"
                                                           : "")},
                          [=, conv = *conv](Binder& binder) { return bind_direct(binder, conv, tiling); },
                          microseconds,
                          microseconds < apart});
  }
  return candidates;
}

}  // namespace

double direct_microseconds(const Start& start, const std::vector<int>& nodes) {
  double sum = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const std::optional<ConvSite> conv = conv_from(start, nodes[i]);
    if (!conv) return std::numeric_limits<double>::infinity();
    if (conv->lead() >= 0) ++i;
    double least = std::numeric_limits<double>::infinity();
    for (const Tiling& tiling : all_tilings())
      least = std::min(least, tiling.microseconds(start.card, *conv));
    sum += least;
  }
  return sum;
}

const Family kDirectConv{offer};

}  // namespace darter::cuda
