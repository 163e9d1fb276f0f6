// Finds the layers that the kernel of chain.h can run, and says what they would cost with it and without.
#include "cuda/mma/chain/layers.h"

#include <algorithm>

#include "base/format.h"

namespace darter::cuda {
namespace {

int piece_channels(const ConvSite& conv) { return MmaChainForm{conv.storage()}.piece_channels(); }

bool has_pieces(const ConvSite& conv, const Operand& operand) {
  const int channels = piece_channels(conv);
  return operand.dtype() == conv.storage() && !operand.constant() && operand.is_rows() &&
         operand.size() > 0 && operand.starts_aligned(channels) && operand.pitch() % channels == 0 &&
         operand.channels() % channels == 0;
}

bool can_be_a_term(const Card& card, const ConvSite& conv) {
  const ir::Window& window = conv.window();
  // Hopper has a chain of its own for floats.
  const bool has_type = conv.op().integer ? !conv.op().is_f8()
                                          : is_short_float(conv.storage()) && !card.hopper_kernels &&
                                                card.has_tensor_cores_for(conv.node().precision);
  return has_type && conv.op().groups == 1 &&
         window == ir::Window{.stride = window.stride, .dilation = window.dilation} &&
         has_pieces(conv, conv.input());
}

// `has_shortcut` says that its residual is the other term.
bool can_finish(const ConvSite& conv, bool has_shortcut) {
  const ir::Conv& op = conv.op();
  if (op.residual == ir::Residual::after && op.activation.fn != ir::Fn::identity) return false;
  return has_pieces(conv, conv.output()) && (!op.integer || conv.epilogue().saturates) &&
         (has_shortcut || conv.residual() < 0 || has_pieces(conv, conv.input(ir::Conv::kResidual)));
}

bool is_smooth(const ConvSite& conv) { return !conv.epilogue().only_clamps(); }

double elements_of(const ConvSite& conv, int64_t channels) {
  return static_cast<double>(conv.out().pixels() * channels);
}

// What a layer reads and writes beside the middle's result, in elements.
double traffic_of_middle(const MmaChainLayers& layers) {
  const ir::ConvSizes& sizes = layers.own.sizes();
  const int64_t added = layers.shortcut              ? layers.shortcut->sizes().c
                        : layers.own.residual() >= 0 ? sizes.k
                                                     : 0;
  return elements_of(layers.own, sizes.c + added);
}
double traffic_of_tail(const ConvSite& tail) {
  return elements_of(tail, tail.sizes().k * (tail.residual() >= 0 ? 2 : 1));
}

}  // namespace

std::optional<MmaChainLayers> find_mma_chain(const Start& start) {
  const auto term_at = [&](int node) -> std::optional<ConvSite> {
    if (node < 0 || start.taken[node] || !start.layout.graph.nodes[node].as<ir::Conv>()) return {};
    const ConvSite conv(start.layout, node);
    return can_be_a_term(start.card, conv) ? std::optional(conv) : std::nullopt;
  };
  const std::optional<ConvSite> first = term_at(start.node);
  if (!first) return {};
  const std::optional<ConvSite> adder = term_at(conv_that_adds(*first));
  const ConvSite& middle = adder ? *adder : *first;
  if (!can_finish(middle, adder.has_value())) return {};
  const std::optional<ConvSite> tail = term_at(next_pointwise(middle));
  // A tail that widens is an expansion, which gains more from joining the layer after it.
  if (!tail || tail->storage() != middle.storage() || tail->sizes().k >= middle.sizes().k ||
      !can_finish(*tail, false) || !tail->epilogue().only_clamps() ||
      (tail->op().integer && tail->residual() >= 0)) {
    return {};
  }
  MmaChainLayers layers{*first, adder, *tail};
  if (adder && adder->window().is_pointwise() &&
      (!first->window().is_pointwise() || adder->sizes().c < first->sizes().c)) {
    layers = {*adder, first, *tail};
  }
  return layers.own.window().is_pointwise() ? std::optional(layers) : std::nullopt;
}

std::vector<int> MmaChainLayers::nodes() const {
  std::vector<int> all{own.index(), tail.index()};
  if (shortcut) all.push_back(shortcut->index());
  std::ranges::sort(all);
  return all;
}

double MmaChainLayers::microseconds_apart(const Card& card) const {
  const Rates::Chain& rates = card.rates.chain;
  const bool is_integer = own.op().integer.has_value();
  const double mac_us = !is_integer           ? rates.apart_mac_us
                        : card.hopper_kernels ? rates.apart_hopper_mac_us
                                              : rates.apart_integer_mac_us;
  const auto time_of = [&](const ConvSite& conv, int64_t depth, double traffic) {
    const double result_us = is_integer        ? rates.apart_integer_result_us
                             : is_smooth(conv) ? rates.apart_smooth_result_us
                                               : rates.apart_result_us;
    const double bytes = (traffic + elements_of(own, own.sizes().k)) * size_of(own.storage());
    const double work = elements_of(conv, conv.sizes().k) * (static_cast<double>(depth) * mac_us + result_us);
    return rates.apart_launch_us + slowest_of(work / card.multiprocessors, 0,
                                              bytes / card.memory_bytes_per_us * rates.apart_memory_factor);
  };
  return time_of(middle(), own.sizes().c + (shortcut ? shortcut->sizes().c : 0), traffic_of_middle(*this)) +
         time_of(tail, tail.sizes().c, traffic_of_tail(tail));
}

std::string MmaChain::name() const {
  return text("mma_chain_{}x{}{}{}", 16 * form.row_tiles, warps, form.is_integer() ? "+int8" : "",
              layers.shortcut ? "+shortcut" : "");
}

int MmaChain::most_blocks(const Card& card) const {
  return std::min(form.most_warps() / warps, card.blocks_with(form.shared_bytes(card.is_turing())));
}

double MmaChain::microseconds(const Card& card) const {
  const Rates::Chain& rates = card.rates.chain;
  const ConvSite& middle = layers.middle();
  const double fragments = static_cast<double>(form.middle_bytes() + form.tail_bytes()) / kChainFragmentBytes;
  const double result_us = form.is_integer()   ? rates.integer_result_us
                           : is_smooth(middle) ? rates.smooth_result_us
                                               : rates.result_us;
  // Of one warp.
  const double chunk = fragments * (rates.fragment_us + 2 * form.row_tiles * rates.product_us) +
                       16 * form.row_tiles * form.chunk_channels() * result_us;
  const int chunks = form.chunks_of(middle.group_filters());
  const double block =
      warps * (chunks * chunk + rates.warp_us) + chunks * form.stage_bytes() * rates.copied_byte_us;
  const double lone_block = chunks * (chunk * rates.lone_factor + rates.lone_chunk_us) + rates.lone_block_us;
  const int blocks = ceil_div(ceil_div(layers.pixels(), 16 * form.row_tiles * warps), card.multiprocessors);
  const bool stores_middle = middle.layout().sole_reader(middle.output().id()) < 0;
  const double traffic = traffic_of_middle(layers) + traffic_of_tail(layers.tail) +
                         (stores_middle ? elements_of(middle, middle.sizes().k) : 0);
  const int side_by_side = std::min(blocks, most_blocks(card));
  return rates.launch_us +
         slowest_of(blocks * block, ceil_div(blocks, side_by_side) * lone_block,
                    traffic * size_of(form.dtype) / card.memory_bytes_per_us * rates.memory_factor) *
             (1 + rates.exposed_share / side_by_side);
}

}  // namespace darter::cuda
