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
  const auto has = [&](ir::Fn fn) {
    return std::ranges::any_of(graph.nodes, [&](const Node& node) {
      const auto* map = node.as<ir::Map>();
      return map != nullptr && std::ranges::count(map->links, fn, &ir::Link::fn) > 0;
    });
  };
  const bool is_spelled = has(ir::Fn::round);
  bool has_grids = has(ir::Fn::dequantise);
  Rewriter rewriter(graph, memo);
  if (integers && is_spelled) has_grids |= rewrite_spelled_roundings(rewriter, *integers);
  std::optional<IntegerChoice> choice;
  if (integers && has_grids) place_roundings(rewriter, choice.emplace(rewriter, *integers));
  for (const auto pass : kPasses) pass(rewriter);
  if (choice) {
    use_integers(rewriter, *choice, memo);
    share_subexpressions(rewriter);
  }
  if (whole_vectors) {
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
