// The passes, each in the file of its name. passes.cpp puts them in order.
#pragma once

#include "passes/rewriter.h"

namespace darter::passes {

void split_maps(Rewriter& graph);
void simplify_maps(Rewriter& graph);
void share_subexpressions(Rewriter& graph);
void recognise_activations(Rewriter& graph);
void recognise_norms(Rewriter& graph);
void recognise_attention(Rewriter& graph);
void unfold_patches(Rewriter& graph);
void gather_rows(Rewriter& graph);
void sink_transposes(Rewriter& graph);
void fold_padding(Rewriter& graph);
void merge_branches(Rewriter& graph);
void widen_few_filters(Rewriter& graph);
void fuse_epilogues(Rewriter& graph);
void distribute_maps(Rewriter& graph);
void factor_gates(Rewriter& graph);
void fold_inputs(Rewriter& graph);
void order_filters(Rewriter& graph);
void upsample_late(Rewriter& graph);
void merge_projections(Rewriter& graph);
void pad_channels(Rewriter& graph);
void recognise_rotations(Rewriter& graph);
void fuse_maps(Rewriter& graph);
void merge_copies(Rewriter& graph);

}  // namespace darter::passes
