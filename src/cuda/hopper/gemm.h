// What the host gives the implicit-GEMM kernels.
//
// A convolution is the product of A [pixels, taps x channels], which the copy engine gathers from the NHWC
// input, and the weights. K advances in steps of 64 channels of one tap. A second source continues K with
// another convolution's input, which adds a projection shortcut at no cost in memory traffic.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "cuda/common/conv.h"

namespace darter::cuda {

constexpr int kStepChannels = 64;
constexpr int kRowBytes = 128;  // Of either operand, in one step.
// A warp of the persistent kernel stores its results in pieces of this size.
constexpr int kPieceRows = 16, kPieceColumns = 64;

struct GemmSource {
  CUtensorMap map;  // A matrix of pixels when pointwise, and otherwise an im2col map.
  bool pointwise;
  int steps;
  Divisor blocks, taps_x;  // Steps a tap, and taps a row of the window.
  int stride_y, stride_x, dilation_y, dilation_x, pad_y, pad_x;
  Clips clips;           // With these, the map has a third spatial axis,
  Divisor frame_blocks;  // and each of a tap's frames takes so many steps.
};

// A Norm between two GEMMs. The first leaves the sum and the sum of squares of each part of its rows. The
// second has the mean and the scale in its weights, and only divides its sums by each row's deviation.
struct RowMoments {
  float2* sums = nullptr;  // [pixels][parts]
  int parts = 0;
  float per_channel = 0, per_channel_of_mean = 0, epsilon = 0;  // The second is zero for an RMS norm.
  // Where the sums start. Given a zero that it can see, the compiler waits for each product before the next.
  float zero = 0;
};

// What a kernel does besides. Each has its own instances, since even a branch that is not taken costs time.
enum class GemmRole : uint8_t {
  plain,
  scales,          // It has a prologue.
  leaves_moments,  // It has a residual, no activation, and whole pieces or split tiles.
  normalises,      // It has no residual.
};

struct GemmArguments {
  GemmSource sources[2];
  CUtensorMap output_map, residual_map;

  // [step][filter][64 channels], already swizzled, so that any tile of a step is one plain copy. They and the
  // bias are padded to whole tiles of every variant.
  const std::byte* weights;
  int step_bytes;

  int pixels, filters, steps;
  Divisor width, height;  // Of the output.
  // With groups, a tile of filters reads the channels from its first filter's group on.
  Divisor group_filters;
  int group_channels;

  Epilogue epilogue;
  // The residual may be a smaller image, each pixel of which is repeated 1 << upsample_shift times each way.
  int upsample_shift;

  int stages;
  int cluster;  // Blocks that share weights in the persistent kernel, or that share K in the split one.

  // The persistent kernel's order of work. A job is one tile for each block of a cluster.
  int jobs;
  Divisor band_columns, band_jobs;  // Column tiles are taken in bands, so that a band's weights stay in L2.
  bool backwards;
  bool keeps_weights;  // Each stage of a block is always given the same weights, so it loads them once.
  bool reuses_pieces;  // The results leave in two halves through the same pieces, which frees a stage.
  int pixel_bytes;     // Of A in a step of the split kernel, which loads no rows past the last pixel.

  GemmRole role;
  Prologue prologue;
  RowMoments moments;
};

// The first channel that a tile of filters reads. The copy engine needs it on a 16-byte boundary.
__host__ __device__ inline int first_channel(const Divisor& group_filters, int group_channels, int filter) {
  return group_filters.divide(filter) * group_channels & ~7;
}

struct GemmVariant {
  enum class Kind : uint8_t {
    ping_pong,    // Persistent. Two consumers take alternate tiles, so one's epilogue hides behind the other.
    cooperative,  // Persistent. Two consumers share a tile, for the least traffic.
    split,        // One tile a block, and K split over a cluster, for the least latency.
  };
  Kind kind;
  int rows, columns;

  constexpr bool plays(GemmRole role) const { return role != GemmRole::scales || kind != Kind::cooperative; }
  constexpr int stage_bytes() const { return (rows + columns) * kRowBytes; }
  // Shared memory besides the stages.
  constexpr int fixed_bytes(int cluster, bool reuses_pieces = false) const {
    const int barriers = 512;
    if (kind == Kind::split) return (cluster > 1 ? rows * (columns + 8) * 4 : 0) + barriers;
    return rows * columns * (kind == Kind::ping_pong ? 4 : 2) / (reuses_pieces ? 2 : 1) + barriers;
  }
};

constexpr int kMaxStages = 16;
constexpr int kMaxSplit = 8;
constexpr int kWidestTile = 256;

// This table drives instantiation, choice and tests.
constexpr GemmVariant kGemmVariants[] = {
    {GemmVariant::Kind::ping_pong, 128, 64},    {GemmVariant::Kind::ping_pong, 64, 128},
    {GemmVariant::Kind::ping_pong, 128, 128},   {GemmVariant::Kind::cooperative, 128, 192},
    {GemmVariant::Kind::cooperative, 128, 256}, {GemmVariant::Kind::split, 64, 32},
    {GemmVariant::Kind::split, 64, 64},         {GemmVariant::Kind::split, 64, 128},
};

// `variant` indexes kGemmVariants, and `dtype` is f16 or bf16.
void launch_persistent_gemm(int variant, DType dtype, const GemmArguments& arguments, int blocks,
                            cudaStream_t stream);
void launch_split_gemm(int variant, DType dtype, const GemmArguments& arguments, cudaStream_t stream);

}  // namespace darter::cuda
