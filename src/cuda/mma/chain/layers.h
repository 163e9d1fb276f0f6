// The host's side of chain.h.
#pragma once

#include <optional>

#include "cuda/choice/family.h"
#include "cuda/mma/chain/chain.h"

namespace darter::cuda {

struct MmaChainLayers {
  ConvSite own;  // The middle's term that has no strides.
  std::optional<ConvSite> shortcut;
  ConvSite tail;

  // The later of the terms, which has the epilogue.
  const ConvSite& middle() const { return shortcut && shortcut->index() > own.index() ? *shortcut : own; }
  // In the graph's order.
  std::vector<int> nodes() const;
  int pixels() const { return static_cast<int>(tail.out().pixels()); }
  // The estimate for the middle and the tail as steps of their own.
  double microseconds_apart(const Card& card) const;
};

// Those that start at the node, whatever their size.
std::optional<MmaChainLayers> find_mma_chain(const Start& start);

struct MmaChain {
  MmaChainLayers layers;
  MmaChainForm form;
  int warps;  // Of a block.

  // As in "mma_chain_16x8", for eight warps of 16 pixels.
  std::string name() const;
  // That a multiprocessor runs at once.
  int most_blocks(const Card& card) const;
  double microseconds(const Card& card) const;
};

// As MmaChainForm describes them.
plan::Buffer chain_constants(Binder& binder, const MmaChainLayers& layers, const MmaChainForm& form);

}  // namespace darter::cuda
