// Offers the kernel of chain.h in each shape of block that fits the card, and binds it.
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/mma/chain/layers.h"

namespace darter::cuda {
namespace {

// The first that holds the layers, or -1.
int size_for(const MmaChainLayers& layers) {
  for (int size = 0; size < kMmaChainSizes.size(); ++size) {
    const MmaChainSize& most = kMmaChainSizes[size];
    if (MmaChainForm{layers.own.storage(), size, 1}.exists() && layers.own.sizes().c <= most.depth &&
        (layers.shortcut ? layers.shortcut->sizes().c <= most.shortcut : most.shortcut == 0) &&
        layers.tail.sizes().k <= most.tail) {
      return size;
    }
  }
  return -1;
}

Launcher bind_chain(const Card& card, const MmaChain& chain, Binder& binder) {
  const MmaChainLayers& layers = chain.layers;
  const plan::Buffer constants = chain_constants(binder, layers, chain.form);
  return [=, backwards = binder.backwards()](const Addresses& addresses, cudaStream_t stream) {
    const auto rows_of = [&](const Operand& operand) -> MmaChainRows {
      const int per_piece = chain.form.piece_channels();
      // A result that only this step sees has no address.
      auto* const data = static_cast<uint4*>(operand.at(addresses).data);
      return {data, operand.pitch() / per_piece, data == nullptr ? 0 : operand.channels() / per_piece};
    };
    const auto layer_of = [&](const ConvSite& conv, bool adds) -> MmaChainLayer {
      const Epilogue epilogue = conv.epilogue();
      return {rows_of(conv.output()),
              adds && conv.residual() >= 0 ? rows_of(conv.input(ir::Conv::kResidual)) : MmaChainRows{},
              {epilogue.residual_grid.step * epilogue.y_per_step, epilogue.residual_grid.zero}};
    };
    const Epilogue last = layers.tail.epilogue();
    MmaChainArguments args{.x = rows_of(layers.own.input()),
                           .constants = as<uint4>(constants),
                           .pixels = layers.pixels(),
                           .chunks = chain.form.chunks_of(layers.own.group_filters()),
                           .middle = layer_of(layers.middle(), !layers.shortcut),
                           .tail = layer_of(layers.tail, true),
                           .activation = layers.middle().op().activation,
                           .low = last.low,
                           .high = last.high,
                           .backwards = backwards};
    if (layers.shortcut) {
      const ir::ConvSizes& sizes = layers.shortcut->sizes();
      const auto [down, across] = layers.shortcut->window().stride;
      args.shortcut = rows_of(layers.shortcut->input());
      args.result_columns = sizes.q;
      args.result_rows = sizes.p;
      args.column_step = across;
      args.row_step = static_cast<int>(down * sizes.w);
      args.image_step = static_cast<int>(sizes.h * sizes.w);
    }
    launch_mma_chain(chain.form, chain.warps, chain.form.shared_bytes(card.is_turing()), args, stream);
  };
}

Candidates offer(const Start& start) {
  const std::optional<MmaChainLayers> layers = find_mma_chain(start);
  const int size = layers ? size_for(*layers) : -1;
  if (!layers || size < 0) return {};
  Candidates candidates;
  for (const int row_tiles : {1, 2}) {
    for (const int warps : {3, 4, 6, 8}) {
      const MmaChain chain{*layers, {layers->own.storage(), size, row_tiles}, warps};
      if (!chain.form.exists() || chain.most_blocks(start.card) == 0) continue;
      const double microseconds = chain.microseconds(start.card);
      candidates.push_back(
          {{layers->nodes(), chain.name()},
           [card = start.card, chain](Binder& binder) { return bind_chain(card, chain, binder); },
           microseconds,
           microseconds < layers->microseconds_apart(start.card)});
    }
  }
  return candidates;
}

}  // namespace

const Family kMmaChain{offer};

}  // namespace darter::cuda
