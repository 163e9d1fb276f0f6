// Offers the patch kernel in 8 bits, and binds it.
#include <algorithm>

#include "base/format.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/hopper/integer/patch.h"
#include "cuda/hopper/integer/term.h"
#include "cuda/hopper/patch/fit.h"

namespace darter::cuda {
namespace {

// See PatchArguments::weights.
Array pack_weights(const ConvSite& conv, const PatchFit& fit) {
  constexpr int kPiece = 16;
  const int filters = conv.group_filters(), channels = conv.group_channels();
  const int64_t tile_pieces = int64_t{fit.arguments.steps} * 2 * fit.columns;
  const Array packed = Array::full(DType::i8, {ceil_div(filters, fit.columns), tile_pieces, kPiece}, 0);
  const Array weights = conv.weights().dense();
  for (int index = 0; index < round_up(filters, fit.columns); ++index) {
    const int tile = index / fit.columns, column = index % fit.columns;
    const int64_t filter = index - column + patch_filter(fit.columns, column);
    for (int place = 0; place < fit.taps.size() && filter < filters; ++place) {
      const std::byte* from = weights.data() + (filter * std::ssize(fit.taps) + fit.taps[place]) * channels;
      for (int channel = 0; channel < channels; channel += kPiece) {
        const int64_t piece = (place * 2 * fit.channels + channel) / kPiece;
        std::copy_n(from + channel, kPiece,
                    packed.data() + (tile * tile_pieces + piece * fit.columns + column) * kPiece);
      }
    }
  }
  return packed;
}

struct Choice {
  Card card;
  ConvSite conv;
  ir::ValueId residual;
  int shift, variant;
  PatchFit fit;

  std::string name() const {
    return text("hopper_int8_patch_{}x{}", fit.products * kPatchSide * kPatchSide, fit.columns);
  }
};

Launcher bind_patch(const Choice& choice, Binder& binder) {
  const ConvSite& conv = choice.conv;
  const PatchFit& fit = choice.fit;
  const BoundTerm term(binder, conv);
  std::string form = choice.name();
  for (const int tap : fit.taps) form += text(" {}", tap);
  const plan::Buffer weights = derived_weights(binder, conv, form, [&] { return pack_weights(conv, fit); });
  const BoundEpilogue epilogue(binder, conv, float_constant(binder, conv.bias()), choice.residual);
  IntegerPatchArguments arguments{fit.arguments, term.term, round_up(conv.group_filters(), kWidestTile),
                                  choice.shift, choice.shift > 0 ? conv.output().extent(2) : 1};
  if (conv.window().is_pointwise()) arguments.term.rows = {0, fit.arguments.height};
  arguments.patch.weights = weights.get();
  arguments.patch.backwards = binder.backwards();
  return [=, owned = std::pair(weights, term.starts)](const Addresses& addresses, cudaStream_t stream) {
    IntegerPatchArguments bound = arguments;
    bound.patch.map =
        box_map(choice.card, choice.conv.input().at(addresses).data, choice.fit.image, choice.fit.box);
    bound.patch.epilogue = epilogue.at(addresses);
    bound.term.form = form_of(bound.patch.epilogue);
    launch_integer_patch(choice.variant, bound, choice.fit.blocks, stream);
  };
}

}  // namespace

Candidates hopper_integer_patches_for(const Card& card, const ConvSite& conv, ir::ValueId residual,
                                      int shift) {
  if (!suits_hopper_integers(conv) || conv.op().is_f8()) return {};
  Candidates candidates;
  for (int variant = 0; variant < std::size(kIntegerPatchVariants); ++variant) {
    const std::optional<PatchFit> fit = fit_patch(card, conv, kIntegerPatchVariants[variant]);
    // Its tiles must stay within the rows of the table of starts.
    if (!fit || round_up(conv.group_filters(), fit->columns) > round_up(conv.group_filters(), kWidestTile))
      continue;
    const Choice choice{card, conv, residual, shift, variant, *fit};
    candidates.push_back({{{conv.index()}, choice.name()},
                          [choice](Binder& binder) { return bind_patch(choice, binder); },
                          fit->microseconds});
  }
  return candidates;
}

}  // namespace darter::cuda
