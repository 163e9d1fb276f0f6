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

bool takes(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node) {
  if (node.as<Conv>() == nullptr || node.precision == Precision::f32 || is_depthwise(graph, node))
    return false;
  const int64_t elements = padded_elements(ir::conv_sizes(graph, node), bundles_of(graph, node));
  return elements > 0 && elements <= kMaxBufferElements;
}

plan::Demand input_demand(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node, int index) {
  if (index == Conv::kResidual) return {Form::rows};
  if (is_packed(index)) return {Form::any};
  if (bundles_of(graph, node).need_padding()) return {Form::any, 2};
  return {Form::rows, 16, storage_type(node.precision)};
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
    const Operand x = site.input();
    binder.use(x.id());
    return [=, bound = conv.bind(binder)](const Addresses& addresses, cudaStream_t stream) {
      std::byte* const scratch = addresses.scratch();
      if (padded_bytes == 0)
        return bound(addresses, {x.at(addresses).data, x.pitch(), nullptr, 1, scratch, site.backwards()},
                     stream);
      Shape shape = x.shape();
      Strides strides = x.strides();
      shape.back() = bundles.count;
      shape.push_back(bundles.channels);
      strides.insert(strides.end() - 1, strides.back() * bundles.channels);
      launch_pad_rows(x.at(addresses), shape, strides, {scratch, dtype}, bundles.padded_channels(), stream);
      bound(addresses,
            {scratch, bundles.count * bundles.padded_channels(), nullptr, 1, scratch + padded_bytes,
             site.backwards()},
            stream);
    };
  };
  return {{{node}, conv.name(), padded_bytes + conv.scratch_bytes()}, bind, conv.microseconds(card)};
}

Candidates offer(const Start& start) {
  const ConvSite site(start.site());
  Candidates candidates;
  for (const MmaConv& conv : MmaConv::all_for(site))
    candidates.push_back(candidate_for(start.card, site, conv));
  return candidates;
}

MmaShape shape_of(const ConvSite& site) {
  const ir::ConvSizes sizes = site.sizes();
  const Bundles bundles = bundles_of(site);
  const auto narrow = [](int64_t extent) { return static_cast<int>(std::min(extent, kMaxBufferElements)); };
  return {site.storage(),  bundles.count,   narrow(sizes.n),           narrow(sizes.h), narrow(sizes.w),
          narrow(sizes.p), narrow(sizes.q), bundles.padded_channels(), bundles.filters, site.window()};
}

}  // namespace

std::vector<MmaConv> MmaConv::all_for(const ConvSite& conv) {
  const MmaShape shape = shape_of(conv);
  std::vector<MmaConv> all;
  for (const MmaTiling& tiling : MmaTiling::all_for(shape)) all.push_back({conv.index(), shape, tiling});
  return all;
}

MmaConv::Bound MmaConv::bind(Binder& binder) const {
  const ConvSite site(binder, node_);
  const Bundles bundles = bundles_of(site);
  const BoundEpilogue epilogue(binder, site);
  const std::string form = text("mma {}", bundles.groups);
  const plan::Buffer weights = packed_weights(
      binder, site, form, [&](const Array& scaled) { return spread(scaled, bundles).to(shape_.dtype); });
  const bool vectors = site.epilogue_has_vectors() && shape_.filters % kVector == 0;
  return [=, shape = shape_, tiling = tiling_](const Addresses& addresses, const Source& source,
                                               cudaStream_t stream) {
    launch_mma_gemm(
        shape, tiling,
        {source.x, source.pitch, shape.channels, weights.get(), epilogue.at(addresses), 0, shape.filters,
         vectors, source.scratch, source.backwards, source.gates, source.gated_pixels},
        stream);
  };
}

const Family kMmaConv{offer, takes, input_demand, kRows};

}  // namespace darter::cuda
