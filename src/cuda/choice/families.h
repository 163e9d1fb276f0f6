#pragma once

#include "cuda/choice/family.h"

namespace darter::cuda {

// ---- Hopper's tensor cores, in f16 and bf16.

extern const Family kHopperStem;  // A convolution over a few channels, with the max-pool that may follow.
extern const Family kHopperGemm;
extern const Family kHopperPatch;     // A window over few channels.
extern const Family kHopperChain;     // Two or three convolutions in a row.
extern const Family kHopperUpsample;  // A Resize that repeats pixels, read in place by the Conv that adds it.
extern const Family kHopperPooledLinear;  // A global average pool and the linear layer after it.
extern const Family kHopperAttention;
extern const Family kHopperInteger;  // A convolution in 8 bits.

// ---- The tensor cores of every supported GPU, in f16, bf16 and tf32.

extern const Family kMmaConv, kMmaMatMul, kFlashAttention;
// A depthwise convolution with its neighbours. The second starts at the pointwise expansion before it.
extern const Family kDepthwise, kExpandedDepthwise;

// ---- IEEE f32 arithmetic, for any shape and storage type.

extern const Family kScalarConv, kScalarMatMul, kScalarAttention;
extern const Family kMap, kReduce, kScan, kPool, kNorm, kGroupNorm, kSumOfSquares, kSoftmax, kResize,
    kGridSample, kGather, kScatter, kTopK, kNms, kRecurrent, kCustom;

}  // namespace darter::cuda
