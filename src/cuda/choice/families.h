#pragma once

#include "cuda/choice/family.h"
#include "cuda/common/conv.h"

namespace darter::cuda {

// ---- Hopper's tensor cores, in f16 and bf16.

extern const Family kHopperStem;  // A convolution over a few channels, with the max-pool that may follow.
extern const Family kHopperGemm;
extern const Family kHopperPatch;     // A window over few channels.
extern const Family kHopperChain;     // Two or three convolutions in a row.
extern const Family kHopperNorm;      // Two linear layers with a Norm between them.
extern const Family kHopperUpsample;  // A Resize that repeats pixels, read in place by the Conv that adds it.
extern const Family kHopperAttention;
extern const Family kHopperRecurrent;  // In f32, for layers whose weights fit a cluster.
extern const Family kHopperInteger;    // A convolution in 8 bits.

// ---- The tensor cores of every supported GPU, in f16, bf16 and tf32.

extern const Family kMmaConv, kMmaMatMul, kFlashAttention;
// A depthwise convolution with its neighbours. The second starts at the pointwise expansion before it.
extern const Family kDepthwise, kExpandedDepthwise;
extern const Family kStripDepthwise;  // Under any other window.
extern const Family kDirectConv;      // A small one, with any Norm or scaling before it.
extern const Family kMmaChain;        // Two pointwise convolutions in a row.
extern const Family kSqueezeExcite;   // After any other layer.
extern const Family kReadThrough;     // A Conv with the Frames or the scaling before it.

// What kReadThrough chooses from. Each gives nothing if its kernels cannot read through that node.
Candidates hopper_gemms_for(const Card& card, const ConvSite& conv);
Candidates hopper_patches_for(const Card& card, const ConvSite& conv);
Candidates mma_convs_for(const Card& card, const ConvSite& conv);
// What kHopperInteger and kHopperUpsample choose from. `residual` has 2^shift times fewer rows and columns.
Candidates hopper_integer_patches_for(const Card& card, const ConvSite& conv, ir::ValueId residual,
                                      int shift);
// What kDepthwise chooses its projection from.
std::vector<GatedVariant> hopper_gated_variants(const Card& card, const ConvSite& conv);
std::vector<GatedVariant> mma_gated_variants(const Card& card, const ConvSite& conv);

// ---- IEEE f32 arithmetic, for any shape and storage type.

extern const Family kScalarConv, kScalarMatMul, kScalarAttention;
extern const Family kMap, kReduce, kScan, kPool, kNorm, kGroupNorm, kSumOfSquares, kSoftmax, kResize,
    kGridSample, kGather, kFrames, kScatter, kTopK, kNms, kRecurrent, kCustom;
extern const Family kFusedNorm;      // A Norm with the sums and moves of rows beside it.
extern const Family kQuantise;       // A Map that leads into a layer in 8 bits.
extern const Family kPickBytes;      // A max-pool or a nearest Resize of u8.
extern const Family kHeldGroupNorm;  // One whose groups fit a block.

}  // namespace darter::cuda
