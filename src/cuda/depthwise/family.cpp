// Runs a mobile block: the depthwise kernel, then the excitation, and then the projection.
//
// Without a projection the depthwise result goes straight to the block's output, to be scaled there. The
// scratch holds the squeeze's terms and, with a projection, the gates and the depthwise result.
#include <algorithm>
#include <utility>

#include "base/format.h"
#include "cuda/choice/choose.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/depthwise/block.h"
#include "cuda/depthwise/excite.h"
#include "cuda/depthwise/tiling.h"

namespace darter::cuda {
namespace {

// Above this many elements, scaling in place costs more than the projection's own kernel saves.
constexpr int64_t kLargestScaledInPlace = 2 << 20;

plan::Buffer pack_tables(Binder& binder, const ConvSite& depthwise, const Array& expansion_bias) {
  const Array& bias = depthwise.bias();
  const auto make = [&] {
    const Array weights = scaled_weights(depthwise);
    const int64_t channels = weights.shape()[0];
    const int64_t taps = weights.shape()[1];
    const std::vector<float> biases[] = {bias.floats(), expansion_bias.floats()};
    Array tables = Array::full(DType::f32, {ceil_div(channels, kChunk), taps + 2, kChunk}, 0);
    const std::span<const float> from = weights.values<const float>();
    const std::span<float> to = tables.values<float>();
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t row = 0; row < taps + 2; ++row) {
        to[(c / kChunk * (taps + 2) + row) * kChunk + c % kChunk] =
            row < taps ? from[c * taps + row] : biases[row - taps][c];
      }
    }
    return tables;
  };
  return derived_constant(binder, "depthwise tables",
                          {depthwise.weights(), depthwise.scale(), bias, expansion_bias}, make);
}

struct Scratch {
  int hidden = 0, term_count = 0;
  size_t gates = 0, result = 0, bytes = 0;  // Offsets after the terms, and the end.

  Scratch(const plan::Layout& layout, const DepthwiseBlock& block) {
    if (!block.gate) return;
    const DepthwiseArguments args{block.sizes, block.tiling};
    const auto take = [&](size_t size) {
      return std::exchange(bytes, bytes + round_up(size, plan::kBufferAlignment));
    };
    const size_t images = block.sizes.images;
    hidden = Site(layout, block.gate->squeeze).output().channels();
    term_count = args.tiles_down() * args.tiles_across() * args.chunks();
    take(images * term_count * hidden * sizeof(float));
    if (block.projection < 0) return;
    gates = take(images * block.sizes.channels * sizeof(uint16_t));
    result = take(element_count(Site(layout, block.depthwise).output().shape()) * sizeof(uint16_t));
  }
};

class BoundBlock {
 public:
  BoundBlock(Binder& binder, const DepthwiseBlock& block, const std::optional<GatedVariant>& projection)
      : layout_(&binder.layout()),
        block_(block),
        first_(binder, block.nodes().front()),
        epilogue_(binder, site(block.depthwise)),
        scratch_(*layout_, block) {
    binder.use(first_.input().id());
    // Without an expansion its bias is never read, so the depthwise one may stand in.
    tables_ = pack_tables(binder, site(block.depthwise), first_.bias());
    const int channels = round_up(block.sizes.channels, kChunk);
    if (block.expansion >= 0) {
      const DType dtype = first_.input().dtype();
      filters_ = packed_weights(
          binder, first_, text("expansion {}", darter::name_of(dtype)), [&](const Array& weights) {
            return padded(weights, channels, round_up(weights.shape()[1], 16)).to(dtype);
          });
    }
    if (block.gate) {
      const ConvSite squeeze = site(block.gate->squeeze);
      const ConvSite excite = site(block.gate->excite);
      squeeze_weights_ = packed_weights(binder, squeeze, "squeeze", [&](const Array& weights) {
        const int64_t hidden = scratch_.hidden;
        return padded(weights, hidden, channels)
            .view({channels / kChunk, hidden, kChunk}, {kChunk, channels, 1});
      });
      squeeze_bias_ = float_constant(binder, squeeze.bias());
      excite_weights_ = packed_weights(binder, excite, "excite", transposed);
      excite_bias_ = float_constant(binder, excite.bias());
    }
    if (projection) projection_ = projection->bind(binder, !binder.backwards());
  }

  void operator()(const Addresses& addresses, cudaStream_t stream) const {
    const DepthwiseSizes& sizes = block_.sizes;
    std::byte* const scratch = addresses.scratch();
    const Tensor x = first_.input().at(addresses);
    Epilogue epilogue = epilogue_.at(addresses);
    if (projection_) {
      epilogue.y = {scratch + scratch_.result, x.dtype};
      epilogue.y_pitch = sizes.channels;
    } else if (block_.gate) {
      const Operand scaled = Site(*layout_, block_.gate->scale).output();
      epilogue.y = scaled.at(addresses);
      epilogue.y_pitch = scaled.pitch();
    }
    auto* const terms = reinterpret_cast<float*>(scratch);
    launch_depthwise({sizes, block_.tiling, x, first_.input().pitch(), as<float>(tables_), filters_.get(),
                      first_.op().activation, epilogue, as<float>(squeeze_weights_), terms, scratch_.hidden,
                      first_.backwards()},
                     stream);
    if (!block_.gate) return;

    const int pixels = sizes.result_height * sizes.result_width;
    const Tensor gates{projection_ ? scratch + scratch_.gates : nullptr, x.dtype};
    launch_excite(
        {terms, sizes.images, pixels, sizes.channels, scratch_.term_count, scratch_.hidden,
         as<float>(squeeze_bias_), site(block_.gate->squeeze).op().activation, as<float>(excite_weights_),
         as<float>(excite_bias_), site(block_.gate->excite).op().activation, gates, epilogue.y, epilogue.y,
         epilogue.y_pitch, epilogue.y_pitch, !first_.backwards()},
        stream);
    if (!projection_) return;
    const Prologue prologue{.factors = gates.data,
                            .factor_pitch = sizes.channels,
                            .channels = sizes.channels,
                            .image_pixels = pixels};
    projection_(addresses, {epilogue.y.data, prologue, scratch + scratch_.bytes}, stream);
  }

 private:
  ConvSite site(int node) const { return {*layout_, node}; }

  const plan::Layout* layout_;
  DepthwiseBlock block_;
  ConvSite first_;
  BoundEpilogue epilogue_;
  Scratch scratch_;
  plan::Buffer tables_, filters_, squeeze_weights_, squeeze_bias_, excite_weights_, excite_bias_;
  GatedConv projection_;
};

bool takes(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node) {
  return is_tiled_depthwise(graph, node);
}

Candidate candidate_for(const Start& start, const DepthwiseBlock& block,
                        const std::optional<GatedVariant>& projection) {
  Candidate candidate{
      {block.nodes(),
       name_of(block.tiling) + (block.expansion >= 0 ? "+expand" : "") + (block.gate ? "+excite" : ""),
       Scratch(start.layout, block).bytes},
      [block, projection](Binder& binder) -> Launcher { return BoundBlock(binder, block, projection); },
      microseconds_of(start.card, block.sizes, block.tiling)};
  if (projection) {
    candidate.step.kernel = "gated_" + projection->name + "+" + candidate.step.kernel;
    candidate.step.scratch_bytes += projection->scratch_bytes;
    candidate.microseconds += projection->microseconds;
    candidate.pays =
        element_count(Site(start.layout, block.depthwise).output().shape()) > kLargestScaledInPlace;
  }
  return candidate;
}

Candidates offer(const Start& start) {
  std::optional<DepthwiseBlock> block = find_depthwise_block(start);
  if (!block) return {};
  const int projection = std::exchange(block->projection, -1);
  const ir::Window& window = ConvSite(start.layout, block->depthwise).window();
  const std::vector<DepthwiseTiling> tilings =
      depthwise_tilings(start.card, block->sizes, window.size[0], window.stride[0], block->expansion >= 0);
  Candidates candidates;
  for (const DepthwiseTiling& tiling : tilings) {
    block->tiling = tiling;
    candidates.push_back(candidate_for(start, *block, std::nullopt));
  }
  if (projection < 0 || tilings.empty()) return candidates;

  // The two kernels' costs simply add, so the projection's variants are offered only after the best tiling.
  block->tiling =
      tilings[std::ranges::min_element(candidates, {}, &Candidate::microseconds) - candidates.begin()];
  block->projection = projection;
  const ConvSite conv(start.layout, projection);
  const bool has_large_images = block->sizes.result_height * block->sizes.result_width >= kFewestScaledPixels;
  std::vector<GatedVariant> variants = has_large_images && !start.variant.starts_with("gated_mma")
                                           ? hopper_gated_variants(start.card, conv)
                                           : std::vector<GatedVariant>{};
  if (variants.empty()) variants = mma_gated_variants(start.card, conv);
  for (const GatedVariant& variant : variants) candidates.push_back(candidate_for(start, *block, variant));
  return candidates;
}

// The halo's pixels are expanded again by each tile that reads them, which a wide input does not repay.
Candidates offer_expanded(const Start& start) {
  if (is_tiled_depthwise(start.layout.graph, start.site().node())) return {};
  Candidates candidates = offer(start);
  if (candidates.empty()) return candidates;
  Start depthwise = start;
  depthwise.node = candidates[0].step.nodes[1];
  const Family& gemm =
      kHopperGemm.takes(start.card, start.layout.graph, start.site().node()) ? kHopperGemm : kMmaConv;
  const double moved_bytes = 2.0 * start.site().output().size() * size_of(start.site().output().dtype());
  // The depthwise kernel's estimate counts instructions alone.
  const double apart =
      std::max(best_of(gemm.offer(start), {}).microseconds + best_of(offer(depthwise), {}).microseconds,
               moved_bytes / start.card.memory_bytes_per_us);
  if (best_of(candidates, {}).microseconds > apart) {
    for (Candidate& candidate : candidates) candidate.pays = false;
  }
  return candidates;
}

}  // namespace

const Family kDepthwise{offer, takes, depthwise_input, depthwise_output};
const Family kExpandedDepthwise{offer_expanded};

}  // namespace darter::cuda
