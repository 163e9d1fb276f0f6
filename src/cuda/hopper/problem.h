// One step's worth of convolution, read off the graph.
#pragma once

#include <vector>

#include "cuda/choice/family.h"
#include "cuda/hopper/gemm.h"
#include "cuda/hopper/tensor_map.h"

namespace darter::cuda {

// With the filters cut into tiles: the most channels that any tile reads, and where a filter's own begin.
int widest_tile_channels(const ConvSite& conv, int tile_filters);
int channel_in_tile(const ConvSite& conv, int filter, int tile_filters);

// A Conv, with its K counted in steps of 128 bytes.
class GemmTerm : public ConvSite {
 public:
  explicit GemmTerm(const ConvSite& conv);
  GemmTerm(const plan::Layout& layout, int node) : GemmTerm(ConvSite(layout, node)) {}

  int tap_steps() const { return tap_steps_; }
  int steps() const { return window().size[0] * window().size[1] * tap_steps_; }

 private:
  int tap_steps_;
};

// The sum of one or two convolutions, under the last one's epilogue.
struct GemmProblem {
  std::vector<GemmTerm> terms;
  ir::ValueId residual = -1;
  int upsample_shift = 0;  // See GemmArguments.
  bool scales = false;     // It has a prologue.

  static GemmProblem of(const GemmTerm& conv) {
    return {{conv}, conv.residual(), 0, conv.scaling().has_value()};
  }

  const GemmTerm& last() const { return terms.back(); }
  Epilogue::Kind epilogue_kind() const {
    return Epilogue::of(last().op().activation, residual >= 0 ? last().op().residual : ir::Residual::none)
        .kind;
  }
  // Each role has code for only the epilogues that it meets in practice, and none for results in f32.
  bool can_play(GemmRole role) const;
  int pixels() const { return static_cast<int>(last().out().pixels()); }
  int filters() const { return static_cast<int>(last().sizes().k); }
  int steps() const { return terms[0].steps() + (terms.size() > 1 ? terms[1].steps() : 0); }
  // Rows of the packed weights in each step.
  int padded_filters() const { return round_up(filters(), 64); }
  std::vector<int> nodes() const;
};

// With groups, the kernels multiply by a block-diagonal matrix, in tiles of this many filters.
constexpr int kGroupedTile = 64;

// Whether the node is a Conv in f16 or bf16 on a card with Hopper's kernels.
bool is_hopper_conv(const Card& card, const ir::Node& node);
// Whether the implicit-GEMM kernels can run it, and are the right ones to.
bool suits_gemm(const Card& card, const ir::Graph& graph, const ir::Node& node);

// Whether an image that no demand of ours has shaped is of this type, with pixels at one pitch that start on
// multiples of `elements`.
bool has_aligned_rows(const plan::Layout& layout, ir::ValueId image, DType dtype, int elements);

// The node, together with the later Conv that does nothing with its output but add it.
GemmProblem find_problem(const Start& start);

// Whether kHopperGemm laid the node out.
bool is_laid_out_for_gemm(const Card& card, const Site& site);

}  // namespace darter::cuda
