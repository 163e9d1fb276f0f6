// What the kernels of a Map share.
#pragma once

#include <utility>

#include "cuda/common/indexing.cuh"
#include "cuda/elementwise/functions.cuh"
#include "cuda/elementwise/walk.h"

namespace darter::cuda {

constexpr int kOutput = Walk::kOutput;
using Offsets = int[kOutput + 1];

struct MapArguments {
  Tensor tensors[kOutput + 1];
  Offsets last_strides;
  ir::Link links[ir::kMaxMapLinks];
  int link_count;
  Indexer<kOutput + 1> indexer;
  int count;
  int swapped_pairs, scattered;  // See Walk.
  int prefetched;                // A bit for each input that is worth it.
  bool backwards;
};

// Indexing the array at run time would move it to local memory.
__device__ __forceinline__ int offset_of(const Offsets& offsets, int input) {
  int offset = offsets[0];
#pragma unroll
  for (int i = 1; i < kOutput; ++i) offset = input == i ? offsets[i] : offset;
  return offset;
}

// `load(input, values)` gives the thread's elements of an input.
template <bool kTakesThree = true, class T, int kWidth, class Load>
__device__ __forceinline__ void run_chain(const MapArguments& args, T (&x)[kWidth], Load load) {
  load(0, x);
#pragma unroll 1
  for (int index = 0; index < args.link_count; ++index) {
    const ir::Link link = args.links[index];
    T y[kWidth] = {};
    if (ir::operand_count(link.fn) > 0) load(link.y, y);
    if (kTakesThree && ir::operand_count(link.fn) == 2) {
      T z[kWidth];
      load(link.z, z);
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        x[i] = link.fn == ir::Fn::multiply_add ? x[i] + y[i] * z[i] : x[i] != 0 ? y[i] : z[i];
      continue;
    }
    if (link.swapped && ir::operand_count(link.fn) == 1) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) x[i] = std::exchange(y[i], x[i]);
    }
    apply(link, x, y);
  }
}

// For a walk in tiles or in squares. It fills in the indexer.
void launch_map_planes(MapArguments args, Walk walk, cudaStream_t stream);

}  // namespace darter::cuda
