#include "passes/passes.h"

#include <algorithm>

#include "passes/grids.h"
#include "passes/list.h"

namespace darter::passes {

ir::Graph optimise(ir::Graph graph, Memo& memo, const std::optional<ir::IntegerLayers>& integers,
                   bool whole_vectors) {
  constexpr void (*kPasses[])(Rewriter&) = {
      // One spelling for each thing, so that the patterns can be few.
      split_maps,
      simplify_maps,
      share_subexpressions,
      // Patterns are matched while the graph still has the shapes that its author wrote.
      recognise_activations,
      recognise_norms,
      recognise_attention,
      // Layout.
      unfold_patches,
      gather_rows,
      sink_transposes,
      share_subexpressions,
      // Fusion. Convolutions choose first, and Maps share what is left.
      fold_padding,
      merge_branches,
      widen_few_filters,
      distribute_maps,
      fuse_epilogues,
      factor_gates,
      fold_inputs,
      upsample_late,
      merge_projections,
      // What the new layout and the fusions have brought to light.
      gather_rows,
      recognise_rotations,
  };
  const auto is_rounding = [](const Node& node) {
    return static_cast<bool>(grid_in(&node, ir::Fn::dequantise));
  };
  const bool is_quantised = integers && std::ranges::any_of(graph.nodes, is_rounding);
  Rewriter rewriter(graph, memo);
  std::optional<IntegerChoice> choice;
  if (is_quantised) place_roundings(rewriter, choice.emplace(rewriter, *integers));
  for (const auto pass : kPasses) pass(rewriter);
  if (choice) {
    use_integers(rewriter, *choice, memo);
    share_subexpressions(rewriter);
  } else if (whole_vectors) {
    pad_channels(rewriter);
    share_subexpressions(rewriter);
  }
  fuse_maps(rewriter);
  merge_copies(rewriter);
  order_filters(rewriter);
  rewriter.finish();
  return graph;
}

}  // namespace darter::passes
