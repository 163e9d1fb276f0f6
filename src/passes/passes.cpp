#include "passes/passes.h"

#include "passes/list.h"

namespace darter::passes {

ir::Graph optimise(ir::Graph graph, Memo& memo) {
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
      sink_transposes,
      share_subexpressions,
      // Fusion. Convolutions choose first, and Maps share what is left.
      fold_padding,
      merge_branches,
      widen_few_filters,
      fuse_epilogues,
      upsample_late,
      merge_projections,
      fuse_maps,
      merge_copies,
  };
  Rewriter rewriter(graph, memo);
  for (const auto pass : kPasses) pass(rewriter);
  rewriter.finish();
  return graph;
}

}  // namespace darter::passes
