// Offers the patch kernel in 16 bits, and binds it.
#include "base/format.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/hopper/patch/fit.h"
#include "cuda/hopper/problem.h"

namespace darter::cuda {
namespace {

std::string name_of(const PatchFit& fit) { return text("hopper_patch_{}", fit.columns); }

Array pack_weights(const ConvSite& conv, const PatchFit& fit) {
  const int taps = conv.window().size[0] * conv.window().size[1];
  const Array packed = Array::full(
      DType::f16, {ceil_div(conv.out().c, fit.columns), int64_t{fit.arguments.steps} * fit.columns * 16}, 0);
  const int channels = conv.group_channels();
  FilterReader reader(conv);
  for (int first = 0; first < conv.out().c; first += fit.columns) {
    auto* tile =
        reinterpret_cast<uint16_t*>(packed.rows(first / fit.columns, first / fit.columns + 1).data());
    for (int column = 0; column < fit.columns; ++column) {
      const int filter = first + patch_filter(fit.columns, column);
      if (filter >= conv.out().c) continue;
      const uint16_t* from = reader.narrowed(filter);
      const int begin = channel_in_tile(conv, filter, fit.columns);
      for (int i = 0; i < taps * channels; ++i) {
        const int k = i / channels * fit.channels + begin + i % channels;
        tile[(k / 8 * fit.columns + column) * 8 + k % 8] = from[i];
      }
    }
  }
  return packed;
}

Array pack_bias(const ConvSite& conv, int columns) {
  std::vector<float> bias = conv.bias().floats();
  bias.resize(round_up(bias.size(), columns));
  const Array packed(DType::f32, {static_cast<int64_t>(bias.size())});
  for (int i = 0; i < bias.size(); ++i)
    packed.values<float>()[i] = bias[i - i % columns + patch_filter(columns, i % columns)];
  return packed;
}

Launcher bind_patch(const Card& card, const ConvSite& conv, int variant, const PatchFit& fit,
                    Binder& binder) {
  binder.use(conv.source().id());
  const plan::Buffer weights =
      derived_weights(binder, conv, name_of(fit), [&] { return pack_weights(conv, fit); });
  const plan::Buffer bias = derived_constant(binder, name_of(fit) + " bias", {conv.bias()},
                                             [&] { return pack_bias(conv, fit.columns); });
  const BoundEpilogue epilogue(binder, conv, bias, conv.residual());

  return [=, backwards = binder.backwards()](const Addresses& addresses, cudaStream_t stream) {
    PatchArguments arguments = fit.arguments;
    arguments.map = box_map(card, conv.source().at(addresses).data, fit.image, fit.box);
    arguments.weights = weights.get();
    arguments.epilogue = epilogue.at(addresses);
    arguments.backwards = backwards;
    launch_patch(variant, conv.storage(), arguments, fit.blocks, stream);
  };
}

Candidates offer(const Start& start) {
  return start.site().node().as<ir::Conv>() ? hopper_patches_for(start.card, ConvSite(start.site()))
                                            : Candidates{};
}

}  // namespace

Candidates hopper_patches_for(const Card& card, const ConvSite& conv) {
  if (!is_laid_out_for_gemm(card, conv) || conv.window().is_pointwise() || conv.sizes().k % 8 != 0 ||
      conv.output().dtype() == DType::f32)
    return {};
  Candidates candidates;
  for (int variant = 0; variant < std::size(kPatchVariants); ++variant) {
    const std::optional<PatchFit> fit = fit_patch(card, conv, kPatchVariants[variant]);
    if (!fit) continue;
    candidates.push_back(
        {{{conv.index()}, name_of(*fit)},
         [=, fit = *fit](Binder& binder) { return bind_patch(card, conv, variant, fit, binder); },
         fit->microseconds});
  }
  return candidates;
}

const Family kHopperPatch{offer};

}  // namespace darter::cuda
