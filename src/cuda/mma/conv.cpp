// Narrow groups are bundled under block-diagonal weights until they fill a tile. Where a bundle's channels
// are no multiple of a vector, as in a stem, a first launch copies x into the scratch with each bundle
// padded.
#include "cuda/mma/conv.h"

#include <algorithm>

#include "base/format.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/elementwise/copy.h"
#include "cuda/footprint.h"
#include "ir/integer_sums.h"

namespace darter::cuda {
namespace {

using Form = plan::Demand::Form;
using ir::Conv;

struct Bundles {
  int groups = 1;  // In each.
  int count, channels, filters;

  Bundles(const ir::ConvSizes& sizes, const Conv& op) {
    constexpr int kWidest = 32;
    for (int merged = 2; merged * std::max(sizes.c, sizes.k) / op.groups <= kWidest && merged <= op.groups;
         ++merged) {
      if (op.groups % merged == 0) groups = merged;
    }
    count = op.groups / groups;
    channels = static_cast<int>(sizes.c / count);
    filters = static_cast<int>(sizes.k / count);
  }

  bool need_padding() const { return channels % kVector != 0; }
  int padded_channels() const { return round_up(channels, kVector); }
};

Bundles bundles_of(const ir::Graph& graph, const ir::Node& node) {
  return {ir::conv_sizes(graph, node), *node.as<Conv>()};
}
Bundles bundles_of(const ConvSite& site) { return {site.sizes(), site.op()}; }

// From [K, taps * C / groups] to [K, taps * padded channels of a bundle].
Array spread(const Array& weights, const Bundles& bundles) {
  if (bundles.groups == 1 && !bundles.need_padding()) return weights;
  const int64_t channels = bundles.channels / bundles.groups;
  const int64_t taps = weights.shape()[1] / channels;
  Array result = Array::full(DType::f32, {weights.shape()[0], taps * bundles.padded_channels()}, 0);
  const std::span<const float> from = weights.values<const float>();
  const std::span<float> to = result.values<float>();
  for (int64_t row = 0; row < weights.shape()[0] * taps; ++row) {
    const int64_t group = row / taps % bundles.filters / (bundles.filters / bundles.groups);
    std::copy_n(&from[row * channels], channels, &to[row * bundles.padded_channels() + group * channels]);
  }
  return result;
}

int64_t padded_elements(const ir::ConvSizes& sizes, const Bundles& bundles) {
  return sizes.n * sizes.h * sizes.w * bundles.count * bundles.padded_channels();
}

bool takes(const Card& card, const ir::Graph& graph, const ir::Node& node) {
  if (node.is_conv_in_8_bits()) return true;
  const auto* op = node.as<Conv>();
  if (op == nullptr || !card.has_tensor_cores_for(node.precision) || is_depthwise(graph, node) ||
      std::max(op->window.size[0], op->window.size[1]) > kMmaWidestWindow) {
    return false;
  }
  const int64_t elements = padded_elements(ir::conv_sizes(graph, node), bundles_of(graph, node));
  return elements > 0 && elements <= kMaxBufferElements;
}

// Of the floats beside a layer in 8 bits.
DType short_type(const ir::Node& node) { return node.precision == Precision::f16 ? DType::f16 : DType::bf16; }

plan::Demand input_demand(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node, int index) {
  if (const std::optional<Conv::Integer>& integer = node.as<Conv>()->integer; integer && !is_packed(index)) {
    if (index == Conv::kX || integer->residual) return {Form::rows, 16, DType::u8};
    return {Form::rows, 16, short_type(node)};
  }
  if (index == Conv::kResidual) return {Form::rows, 2, storage_type(node.precision)};
  if (is_packed(index)) return {Form::any};
  if (bundles_of(graph, node).need_padding()) {
    // A patch embedding's input is a copy anyway, which may as well be a narrow one.
    const bool is_linear =
        node.as<Conv>()->window.is_pointwise() && graph.shape(node.inputs[0]).back() > kMmaStepBytes;
    return {Form::any, 2, is_linear ? std::optional(storage_type(node.precision)) : std::nullopt};
  }
  return {Form::rows, 16, storage_type(node.precision)};
}

// Rows that are padded to whole vectors leave only their last few channels to be stored one by one.
plan::Demand output_demand(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node,
                           int /*index*/) {
  const DType dtype = graph.dtype(node.outputs[0]);
  // Hopper's GEMM, which alone takes 8-bit floats, writes no f32.
  if (dtype == DType::f32 && node.as<Conv>()->is_f8()) return {Form::rows, 16, short_type(node)};
  if (dtype == DType::f32 && !node.as<Conv>()->integer) return {Form::rows};
  return {Form::rows, std::max(16, kVector * size_of(dtype)), dtype};
}

Candidate candidate_for(const Card& card, const ConvSite& chosen, const MmaConv& conv) {
  const int node = chosen.index();
  const Bundles bundles = bundles_of(chosen);
  const DType dtype = conv.shape().dtype;
  const size_t padded_bytes =
      bundles.need_padding() ? round_up<size_t>(padded_elements(chosen.sizes(), bundles) * size_of(dtype),
                                                plan::kBufferAlignment)
                             : 0;

  const auto bind = [=](Binder& binder) -> Launcher {
    const Site site(binder, node);
    const Operand x = chosen.source();
    const std::optional<Scaling> scaling = chosen.scaling();
    const auto prologue = scaling ? scaling->bind(binder) : nullptr;
    binder.use(x.id());
    return [=, bound = conv.bind(binder)](const Addresses& addresses, cudaStream_t stream) {
      std::byte* const scratch = addresses.scratch();
      if (padded_bytes == 0) {
        const Prologue before = prologue ? prologue(addresses) : Prologue{};
        return bound(addresses, {x.at(addresses).data, x.pitch(), before, scratch, site.backwards()}, stream);
      }
      Shape shape = x.shape();
      Strides strides = x.strides();
      shape.back() = bundles.count;
      shape.push_back(bundles.channels);
      strides.insert(strides.end() - 1, strides.back() * bundles.channels);
      launch_pad_rows(x.at(addresses), shape, strides, {scratch, dtype}, bundles.padded_channels(), stream);
      bound(
          addresses,
          {scratch, bundles.count * bundles.padded_channels(), {}, scratch + padded_bytes, site.backwards()},
          stream);
    };
  };
  // The copy writes and reads the padded image once more.
  const double padding = padded_bytes == 0
                             ? 0
                             : card.rates.mma.second_launch_us +
                                   2.0 * static_cast<double>(padded_bytes) / card.memory_bytes_per_us;
  return {
      {{node}, conv.name(), padded_bytes + conv.scratch_bytes()}, bind, conv.microseconds(card) + padding};
}

// The node together with the later Conv that adds its result, where one of them is pointwise.
void offer_with_shortcut(const Start& start, Candidates& candidates) {
  const ConvSite first(start.site());
  const int adder = conv_that_adds(first);
  if (adder < 0 || start.taken[adder]) return;
  const ConvSite second(start.layout, adder);
  const auto suits = [&](const ConvSite& conv) {
    const Operand x = conv.input();
    return takes(start.card, start.layout.graph, conv.node()) && !conv.op().is_f8() &&
           x.dtype() == conv.storage() && x.is_rows() && (conv.op().integer || x.has_vectors());
  };
  if (!suits(first) || !suits(second)) return;
  for (const MmaConv& conv : MmaConv::all_for(start.card, first, second)) {
    candidates.push_back(candidate_for(start.card, ConvSite(start.layout, conv.node()), conv));
    candidates.back().step.nodes = {start.node, adder};
  }
}

Candidates offer(const Start& start) {
  const ConvSite site(start.site());
  if (site.op().is_f8()) return {};
  Candidates candidates;
  for (const MmaConv& conv : MmaConv::all_for(start.card, site))
    candidates.push_back(candidate_for(start.card, site, conv));
  offer_mma_patches(start, product_of(site), candidates);
  offer_with_shortcut(start, candidates);
  return candidates;
}

}  // namespace

Candidates mma_convs_for(const Card& card, const ConvSite& conv) {
  const ir::Graph& graph = conv.layout().graph;
  const Clips clips = conv.clips();
  const int widest = std::max({conv.window().size[0], conv.window().size[1], clips.window.size});
  // Hopper's own kernels are faster wherever they can read through.
  if (!takes(card, graph, conv.node()) || widest > kMmaWidestClipWindow ||
      kHopperGemm.takes(card, graph, conv.node()) || kHopperStem.takes(card, graph, conv.node())) {
    return {};
  }
  Candidates candidates;
  for (const MmaConv& tiled : MmaConv::all_for(card, conv)) {
    if (clips.frames > 0 || tiled.takes_prologue()) candidates.push_back(candidate_for(card, conv, tiled));
  }
  return candidates;
}

std::vector<GatedVariant> mma_gated_variants(const Card& card, const ConvSite& conv) {
  std::vector<GatedVariant> variants;
  for (const MmaConv& tiled : MmaConv::all_for(card, conv)) {
    const auto bind = [tiled](Binder& binder, bool backwards) -> GatedConv {
      return [=, bound = tiled.bind(binder)](const Addresses& addresses, const GatedInput& input,
                                             cudaStream_t stream) {
        bound(addresses, {input.x, input.prologue.channels, input.prologue, input.scratch, backwards},
              stream);
      };
    };
    if (tiled.takes_prologue())
      variants.push_back({tiled.name(), tiled.scratch_bytes(), tiled.microseconds(card), bind});
  }
  return variants;
}

MmaShape product_of(const ConvSite& site) {
  const ir::ConvSizes sizes = site.sizes();
  const Bundles bundles = bundles_of(site);
  const auto narrow = [](int64_t extent) { return static_cast<int>(std::min(extent, kMaxBufferElements)); };
  return {site.storage(),      bundles.count,   narrow(sizes.n), narrow(sizes.h),
          narrow(sizes.w),     narrow(sizes.p), narrow(sizes.q), bundles.padded_channels(),
          bundles.filters,     site.window(),   site.clips(),    {},
          site.residual() >= 0};
}

Array in_steps(const Array& weights, const MmaShape& shape) {
  const Array rows = weights.to(shape.dtype == DType::u8 ? DType::i8 : shape.dtype);
  const int64_t count = rows.shape()[0], row_bytes = shape.depth() * size_of(shape.dtype);
  const Array packed = Array::full(DType::u8, {static_cast<int64_t>(shape.weight_bytes())}, 0);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t byte = 0; byte < row_bytes; byte += kMmaStepBytes) {
      std::copy_n(rows.data() + row * row_bytes + byte, std::min<int64_t>(kMmaStepBytes, row_bytes - byte),
                  packed.data() + byte * count + row * kMmaStepBytes);
    }
  }
  return packed;
}

plan::Buffer starting_sums(Binder& binder, const ConvSite& conv) {
  const int zero = conv.x_zero();
  if (zero == 0) return nullptr;
  return derived_weights(binder, conv, text("starts {}", zero),
                         [&] { return ir::starting_sums(conv.weights(), zero); });
}

Array bundled_weights(const ConvSite& conv) { return spread(scaled_weights(conv), bundles_of(conv)); }

std::vector<MmaConv> MmaConv::all_for(const Card& card, const ConvSite& conv) {
  const MmaShape shape = product_of(conv);
  std::vector<MmaConv> all;
  for (const MmaTiling& tiling : MmaTiling::all_for(card, shape))
    all.push_back({conv.index(), -1, shape, tiling});
  return all;
}

MmaConv::Bound MmaConv::bind(Binder& binder) const {
  if (shortcut_ >= 0) return bind_with_shortcut(binder);
  const ConvSite site(binder, node_);
  const BoundEpilogue epilogue(binder, site);
  const plan::Buffer weights =
      derived_weights(binder, site, "mma", [&] { return in_steps(bundled_weights(site), shape_); });
  const plan::Buffer starts = starting_sums(binder, site);
  const bool aligned = site.epilogue_is_aligned();
  return [=, shape = shape_, tiling = tiling_](const Addresses& addresses, const Source& source,
                                               cudaStream_t stream) {
    launch_mma_gemm(shape, tiling,
                    {source.x, source.pitch, shape.channels, weights.get(), epilogue.at(addresses), 0,
                     shape.filters, aligned, source.scratch, source.backwards, source.prologue, nullptr, 0,
                     site.x_zero(), as<int>(starts)},
                    stream);
  };
}

const Family kMmaConv{offer, takes, input_demand, output_demand};

}  // namespace darter::cuda
