// A Conv as products of mma_gemm.h, one for each bundle of groups.
#pragma once

#include "cuda/mma/gemm.h"

namespace darter::cuda {

class MmaConv {
 public:
  // x as the kernel reads it, which need not be where the layout put it. See MmaOperands.
  struct Source {
    const void* x;
    int pitch;
    const void* gates;
    int gated_pixels;
    std::byte* scratch;
    bool backwards;
  };
  using Bound = std::function<void(const Addresses& addresses, const Source& source, cudaStream_t stream)>;

  // One for each tiling.
  static std::vector<MmaConv> all_for(const ConvSite& conv);

  const MmaShape& shape() const { return shape_; }
  std::string name() const { return tiling_.name(); }
  size_t scratch_bytes() const { return tiling_.scratch_bytes(shape_); }
  double microseconds(const Card& card) const { return tiling_.microseconds(card, shape_); }
  Bound bind(Binder& binder) const;

 private:
  MmaConv(int node, const MmaShape& shape, const MmaTiling& tiling)
      : node_(node), shape_(shape), tiling_(tiling) {}

  int node_;
  MmaShape shape_;
  MmaTiling tiling_;
};

}  // namespace darter::cuda
