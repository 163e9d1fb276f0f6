// A Conv as products of mma_gemm.h, one for each bundle of groups.
#pragma once

#include "cuda/choice/family.h"
#include "cuda/mma/gemm.h"

namespace darter::cuda {

class MmaConv {
 public:
  // x as the kernel reads it, which need not be where the layout put it. See MmaOperands.
  struct Source {
    const void* x;
    int pitch;
    Prologue prologue;
    std::byte* scratch;
    bool backwards;
  };
  using Bound = std::function<void(const Addresses& addresses, const Source& source, cudaStream_t stream)>;

  // One for each tiling.
  static std::vector<MmaConv> all_for(const Card& card, const ConvSite& conv);
  // The same for the sum of two convolutions, under the epilogue of the later one. There are none unless
  // either can be the shortcut.
  static std::vector<MmaConv> all_for(const Card& card, const ConvSite& earlier, const ConvSite& later);

  // Of the Conv whose input is the Source.
  int node() const { return node_; }
  const MmaShape& shape() const { return shape_; }
  bool takes_prologue() const { return !kMmaTiles[tiling_.tile].is_large(); }
  std::string name() const {
    return tiling_.name() + (shape_.dtype == DType::u8 ? "+int8" : "") + (shortcut_ >= 0 ? "+shortcut" : "");
  }
  size_t scratch_bytes() const { return tiling_.scratch_bytes(shape_); }
  double microseconds(const Card& card) const { return tiling_.microseconds(card, shape_); }
  Bound bind(Binder& binder) const;

 private:
  MmaConv(int node, int shortcut, const MmaShape& shape, const MmaTiling& tiling)
      : node_(node), shortcut_(shortcut), shape_(shape), tiling_(tiling) {}

  Bound bind_with_shortcut(Binder& binder) const;

  int node_, shortcut_;  // The second is -1 if there is none.
  MmaShape shape_;
  MmaTiling tiling_;
};

MmaShape product_of(const ConvSite& site);
// The weights as the GEMM reads them, from f32 [K, depth].
Array in_steps(const Array& weights, const MmaShape& shape);
// In 8 bits, what takes x's zero point off each filter's sum. Null where there is nothing to take off.
plan::Buffer starting_sums(Binder& binder, const ConvSite& conv);
// The filters as f32 [K, taps * padded channels of a bundle], with their scale.
Array bundled_weights(const ConvSite& conv);

// Adds the patch kernel's candidates to those of the GEMM, which sees the Conv as this product.
void offer_mma_patches(const Start& start, const MmaShape& product, Candidates& candidates);

}  // namespace darter::cuda
