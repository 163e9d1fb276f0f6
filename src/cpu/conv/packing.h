// Weights in the order in which the kernels read them, with the scale multiplied in.
#pragma once

#include "cpu/conv/tiles.h"

namespace darter::cpu {

struct Packed {
  std::shared_ptr<float> weights;
  std::vector<float> bias;  // With a vector to spare.
  // Likewise, for integers. The sums start from the i32 bits of `starts`.
  std::vector<float> scale, starts;
};

// Each group's filters in panels of [depth][filters, in whole vectors]. Only a group's last panel is
// narrower.
class Panels {
 public:
  // The depth is [tap][channel], in the words that the layer says.
  static Panels direct(Preparation& preparation, const Layer& layer);
  // The depth is [point][piece][channel], in f32 or in pairs of i16.
  static Panels winograd(Preparation& preparation, const Layer& layer, const Tiles& tiles);

  int64_t count() const { return ceil_div(filters_, width_); }
  int64_t bytes() const { return depth_ * padded_filters_ * static_cast<int64_t>(sizeof(float)); }
  Range filters(int64_t panel) const { return {panel * width_, std::min((panel + 1) * width_, filters_)}; }
  const float* weights(int64_t group, int64_t panel) const {
    return packed_->weights.get() + offset(group, panel);
  }
  const float* bias() const { return packed_->bias.data(); }
  const float* starts() const { return packed_->starts.data(); }
  // An integer epilogue from the layer's first filter on, for one panel and with its tables.
  IntegerEpilogue finishing(IntegerEpilogue epilogue, int64_t group, int64_t panel) const;

  // Completes a product, whose c and epilogues start at the layer's first filter, for one panel and runs it.
  // The product leaves out the first `skipped` words of the depth.
  void multiply(const Kernels& kernels, const Product& product, int64_t group, int64_t panel,
                int64_t skipped = 0) const;
  // The same where c starts at the panel's first filter.
  void multiply_into(const Kernels& kernels, Product product, int64_t group, int64_t panel, Destination c,
                     int64_t skipped = 0) const;
  // Like `multiply` for one group in f32, with each word of the depth times a factor. The panel is scaled
  // into `spare`, which holds `panel_floats()`.
  void multiply_scaled(const Kernels& kernels, Product product, int64_t panel, const float* factors,
                       float* spare) const;
  int64_t panel_floats() const { return depth_ * std::min(width_, padded_filters_); }

 private:
  // Turns the scaled f32 filters [tap][channel][width] of a panel into its final form.
  using Finish = std::function<void(const float* filters, int64_t width, float* panel)>;

  Panels(Preparation& preparation, const Layer& layer, const std::string& form, int64_t depth,
         const Finish& finish);
  void aim(Product& product, int64_t group, int64_t panel, Destination c) const;
  int64_t offset(int64_t group, int64_t panel) const {
    return (group * padded_filters_ + panel * width_) * depth_;
  }

  std::shared_ptr<const Packed> packed_;
  int64_t filters_, padded_filters_, width_, depth_, depth_block_;
  void (*Kernels::*multiply_)(const Product&) = &Kernels::multiply;
};

// The 32-bit words that hold one pixel of one group.
inline int64_t channel_words(const Layer& layer) { return ceil_div(layer.channels, layer.word_channels); }

// How much depth of a panel to keep in the cache, beside the rows of a and the part that is being prefetched.
inline int64_t depth_block(const Machine& machine) {
  return machine.cache_bytes / 4 / (machine.kernels.panel * static_cast<int64_t>(sizeof(float)));
}

// An odd number of cache lines, so that rows at this pitch do not compete for a cache set.
inline int64_t staggered(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

// As Depthwise describes them.
std::shared_ptr<const Packed> pack_depthwise(Preparation& preparation, const Layer& layer);

}  // namespace darter::cpu
