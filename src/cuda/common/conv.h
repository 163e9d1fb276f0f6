// A Conv node, as every family of kernels sees it.
#pragma once

#include "cuda/common/epilogue.h"
#include "cuda/common/prologue.h"

namespace darter::cuda {

// [n, h, w, c], with `pitch` elements from one pixel to the next.
struct ImageView {
  int64_t n, h, w, c, pitch;
  int64_t pixels() const { return n * h * w; }
};

// How a Conv that reads through Frames finds its images. Each of the window's taps gives `channels`.
struct Clips {
  ir::Frames::Axis window;
  Divisor positions;  // The Conv's images for each clip.
  int frames = 0;     // Of a clip. Zero for a Conv that reads its images as they are.
  int channels = 0;
};

class ConvSite : public Site {
 public:
  explicit ConvSite(const Site& site) : Site(site), sizes_(ir::conv_sizes(layout().graph, node())) {}
  ConvSite(const plan::Layout& layout, int node) : ConvSite(Site(layout, node)) {}
  ConvSite(const Binder& binder, int node) : ConvSite(Site(binder, node)) {}

  const ir::Conv& op() const { return Site::op<ir::Conv>(); }
  const ir::Window& window() const { return op().window; }
  const ir::ConvSizes& sizes() const { return sizes_; }
  int group_filters() const { return static_cast<int>(sizes_.k / op().groups); }
  int group_channels() const { return static_cast<int>(sizes_.c / op().groups); }
  // The type that the products' operands are rounded to. In 8 bits, that of x.
  DType storage() const { return op().integer ? DType::u8 : storage_type(node().precision); }

  int x_zero() const { return op().is_f8() ? 0 : op().integer.value_or(ir::Conv::Integer{}).x_zero; }

  // The Conv as it is when it does the work of the Frames, Scaling or Norm before it.
  ConvSite reading_through(int node) const;
  // That node, or -1.
  int lead() const { return lead_; }
  Clips clips() const;
  std::optional<Scaling> scaling() const;
  std::optional<Site> norm() const;
  // What the kernel reads.
  Operand source() const;
  ImageView in() const;
  ImageView out() const { return {sizes_.n, sizes_.p, sizes_.q, sizes_.k, output().pitch()}; }
  const Array& weights() const { return input(ir::Conv::kWeights).constant(); }
  const Array& scale() const { return input(ir::Conv::kScale).constant(); }
  const Array& bias() const { return input(ir::Conv::kBias).constant(); }
  // -1 if there is none.
  ir::ValueId residual() const {
    return has_input(ir::Conv::kResidual) ? input(ir::Conv::kResidual).id() : -1;
  }

  // Without its tensors and tables, which BoundEpilogue adds.
  Epilogue epilogue(bool with_residual = true) const;
  // Whether the output and the residual can be walked in vectors.
  bool epilogue_has_vectors() const;
  // Whether their rows at least start on vectors.
  bool epilogue_is_aligned() const;

 private:
  ir::ConvSizes sizes_;
  int lead_ = -1;
};

// A Conv's epilogue, with its constants on the device.
class BoundEpilogue {
 public:
  BoundEpilogue(Binder& binder, const ConvSite& conv);
  // For a kernel that packs its own bias, or reads another `residual` or none (-1) in place of the node's.
  BoundEpilogue(Binder& binder, const ConvSite& conv, plan::Buffer bias, ir::ValueId residual);

  Epilogue at(const Addresses& addresses) const;

 private:
  ConvSite conv_;
  plan::Buffer bias_, scale_;
  ir::ValueId residual_;
};

// The later Conv that does nothing with this one's result but add it, so that one sum can hold both, or -1.
int conv_that_adds(const ConvSite& first);

// The pointwise Conv of the same precision that reads this one's result before any other node does, or -1. A
// step runs where its last node stands, so only such a one can join this one's step.
int next_pointwise(const ConvSite& conv);

// Whether the node is a Conv with one filter for each of its several channels.
bool is_depthwise(const ir::Graph& graph, const ir::Node& node);

constexpr bool is_packed(int conv_input) {
  return conv_input != ir::Conv::kX && conv_input != ir::Conv::kResidual;
}

}  // namespace darter::cuda
