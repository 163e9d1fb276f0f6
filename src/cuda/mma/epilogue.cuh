// The epilogue of the mma.sync kernels, straight from a warp's registers.
//
// The kernels give the tensor cores their filters in the order of filter_at(). Of each 32 filters a lane then
// holds eight neighbours, so it moves whole vectors with no trip through shared memory.
#pragma once

#include "cuda/common/epilogue.cuh"
#include "cuda/common/fast_activation.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/mma/order.h"

namespace darter::cuda {

// A warp's sums, in tiles of 16 pixels and 8 filters.
template <int kRowTiles, int kColumnTiles>
using WarpSums = float[kRowTiles][kColumnTiles][4];

// Where a warp's filters lie in the result.
struct WarpChannels {
  int first;
  int count;     // From the first to the last of its product, so it may be more than the warp holds, or none.
  bool aligned;  // Whether the result and the residual have their vectors on multiples of kVector.
};

// Up to a vector of floats of type kType, with zeros after the first `count`.
template <DType kType>
__device__ __forceinline__ void fetch_ragged(const void* data, int index, int count, Fetched<kVector>& run) {
  using Bits = std::conditional_t<kType == DType::f32, uint32_t, uint16_t>;
  const auto at = [&](int i) -> uint32_t {
    return i < count ? static_cast<const Bits*>(data)[index + i] : 0;
  };
  const auto pair = [&](int i) { return at(i) | at(i + 1) << 16; };
  if constexpr (kType == DType::f32) {
    run = {{at(0), at(1), at(2), at(3)}, {at(4), at(5), at(6), at(7)}};
  } else {
    run.low = {pair(0), pair(2), pair(4), pair(6)};
  }
}

__device__ __forceinline__ uint4 widened(uint2 bits) { return {bits.x, bits.y, 0, 0}; }

// kType is that of the product's operands. Floats have their residual in that type too. In 8 bits the sums
// hold the bits of integers, a residual is u8 or a 16-bit float, and all vectors are whole and aligned.
// `pixel_of` takes a row of the warp's sums to its pixel in the result, or to -1.
template <DType kType, int kRowTiles, int kColumnTiles, int kTilesAhead, class PixelOf>
class Finisher {
 public:
  // Asks for the bias, and for the residual of kTilesAhead tiles of rows.
  __device__ __forceinline__ Finisher(const Epilogue& epilogue, const WarpChannels& channels,
                                      PixelOf pixel_of)
      : epilogue_(epilogue), channels_(channels), pixel_of_(pixel_of) {
#pragma unroll
    for (int tile = 0; tile < kTilesAhead; ++tile) fetch_residual(tile, residual_[tile]);
    if constexpr (!kIsInteger) load_by_filter(epilogue.bias, bias_);
  }

  __device__ __forceinline__ void operator()(const WarpSums<kRowTiles, kColumnTiles>& sums) {
    // One copy of the activations' code serves all the tiles.
#pragma unroll 1
    for (int tile = 0; tile < kRowTiles; ++tile) {
      float values[kRuns * kVector];
      take_tile(sums, tile, values);
      if constexpr (kIsInteger) scale(values);
      add_residual(ir::Residual::before, values);
      if constexpr (kType == DType::f32) {
        activate(epilogue_.activation, values);
      } else {
        activate_fast(epilogue_.activation, values);
      }
      add_residual(ir::Residual::after, values);
#pragma unroll
      for (int i = kRuns; i < kTilesAhead * kRuns; ++i)
        residual_[i / kRuns - 1][i % kRuns] = residual_[i / kRuns][i % kRuns];
      if (tile + kTilesAhead < kRowTiles) fetch_residual(tile + kTilesAhead, residual_[kTilesAhead - 1]);
      store(tile, values);
    }
  }

 private:
  static constexpr bool kIsInteger = kType == DType::u8;
  static constexpr int kVectors = kColumnTiles * 8 / kOrderedFilters;
  static constexpr int kRuns = 2 * kVectors;  // Of a lane in a tile of rows.
  static constexpr int kFilters = kVectors * kVector;

  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x) % kWarp; }
  __device__ __forceinline__ static int channel(int run) {
    return run % kVectors * kOrderedFilters + lane() % 4 * kVector;
  }
  __device__ __forceinline__ bool has_steps() const { return kIsInteger && epilogue_.residual_grid; }
  __device__ __forceinline__ bool is_whole() const {
    return kIsInteger || __builtin_expect(channels_.aligned && (channels_.count >= 8 * kColumnTiles ||
                                                                channels_.count % kVector == 0),
                                          true);
  }

  // Calls visit(run, index, count) for those of a tile's runs that lie in a tensor of this pitch.
  template <class Visit>
  __device__ __forceinline__ void each_run(int tile, int pitch, Visit visit) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int pixel = pixel_of_(16 * tile + 8 * half + lane() / 4);
#pragma unroll
      for (int run = half * kVectors; run < (half + 1) * kVectors; ++run) {
        const int count = channels_.count - channel(run);
        if (pixel >= 0 && count > 0) visit(run, pixel * pitch + channels_.first + channel(run), count);
      }
    }
  }

  __device__ __forceinline__ void load_by_filter(const float* table, float (&values)[kFilters]) const {
    if (table == nullptr) return;
    if (is_whole()) {
#pragma unroll
      for (int run = 0; run < kVectors; ++run) {
        if (channel(run) < channels_.count)
          load_floats<kVector>(floats_at(table), channels_.first + channel(run), &values[run * kVector]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kFilters; ++i) {
        const int filter = channel(i / kVector) + i % kVector;
        if (filter < channels_.count) values[i] = table[channels_.first + filter];
      }
    }
  }

  __device__ __forceinline__ void fetch_residual(int tile, Fetched<kVector> (&runs)[kRuns]) const {
    if (!epilogue_.has_residual()) return;
    void* const data = epilogue_.residual.data;
    if (has_steps()) {
      each_run(tile, epilogue_.residual_pitch, [&](int run, int index, int /*count*/) {
        runs[run].low = widened(*reinterpret_cast<const uint2*>(static_cast<const uint8_t*>(data) + index));
      });
    } else if (is_whole()) {
      each_run(tile, epilogue_.residual_pitch, [&](int run, int index, int /*count*/) {
        runs[run].fetch({data, kIsInteger ? DType::f16 : kType}, index);
      });
    } else {
      each_run(tile, epilogue_.residual_pitch,
               [&](int run, int index, int count) { fetch_ragged<kType>(data, index, count, runs[run]); });
    }
  }

  // A tile of rows as [two rows][filters], with the bias if it holds floats. That is spelled out for each
  // tile, since the compiler would otherwise merge them and put the sums in local memory to index them.
  template <int kTile = 0>
  __device__ __forceinline__ void take_tile(const WarpSums<kRowTiles, kColumnTiles>& sums, int tile,
                                            float (&values)[2 * kFilters]) const {
    if constexpr (kTile + 1 < kRowTiles) {
      if (tile != kTile) return take_tile<kTile + 1>(sums, tile, values);
    }
#pragma unroll
    for (int i = 0; i < 2 * kFilters; ++i) {
      const float sum = sums[kTile][i % kFilters / 2][i / kFilters * 2 + i % 2];
      if constexpr (kIsInteger) {
        asm volatile("cvt.rn.f32.s32 %0, %1; // %2" : "=f"(values[i]) : "r"(__float_as_int(sum)), "n"(kTile));
      } else {
        asm volatile("add.f32 %0, %1, %2; // %3"
                     : "=f"(values[i])
                     : "f"(sum), "f"(bias_[i % kFilters]), "n"(kTile));
      }
    }
  }

  // Both tables are read again for each tile, from L1, since there are no registers to keep them in.
  __device__ __forceinline__ void scale(float (&values)[2 * kFilters]) const {
    if (epilogue_.scale == nullptr) return;
    float scale[kFilters] = {}, bias[kFilters] = {};
    load_by_filter(epilogue_.scale, scale);
    if constexpr (kRowTiles * kVectors > 4) {
      // The largest tiles have room for only one table at a time.
#pragma unroll
      for (int i = 0; i < 2 * kFilters; ++i) values[i] *= scale[i % kFilters];
#pragma unroll
      for (float& factor : scale) factor = 1;
      __syncwarp();
    }
    load_by_filter(epilogue_.bias, bias);
#pragma unroll
    for (int i = 0; i < 2 * kFilters; ++i)
      values[i] = fmaf(values[i], scale[i % kFilters], bias[i % kFilters]);
  }

  __device__ __forceinline__ void add_residual(ir::Residual when, float (&values)[2 * kFilters]) const {
    if (epilogue_.order != when) return;
    const auto add = [&](auto unpack) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        float terms[kVector];
        unpack(residual_[0][run], terms);
#pragma unroll
        for (int i = 0; i < kVector; ++i) values[run * kVector + i] += terms[i];
      }
    };
    if constexpr (!kIsInteger) {
      add([](const Fetched<kVector>& run, float* terms) { run.unpack(kType, terms); });
    } else if (has_steps()) {
      add([&](const Fetched<kVector>& run, float* terms) {
        unpack_steps({run.low.x, run.low.y}, epilogue_.residual_grid, terms);
      });
    } else {
      const DType type = epilogue_.residual.dtype == DType::f16 ? DType::f16 : DType::bf16;
      add([&](const Fetched<kVector>& run, float* terms) { run.unpack(type, terms); });
    }
  }

  __device__ __forceinline__ void store(int tile, const float (&values)[2 * kFilters]) const {
    const Tensor& y = epilogue_.y;
    if (kIsInteger && y.dtype == DType::u8) {
      each_run(tile, epilogue_.y_pitch, [&](int run, int index, int /*count*/) {
        reinterpret_cast<uint2&>(element<uint8_t>(y, index)) =
            pack_steps(&values[run * kVector], epilogue_.y_per_step, epilogue_.y_zero);
      });
    } else if (!kIsInteger && is_whole() && y.dtype == kType) {
      each_run(tile, epilogue_.y_pitch, [&](int run, int index, int /*count*/) {
        store_floats<kVector>({y.data, kType}, index, &values[run * kVector]);
      });
    } else {
      each_run(tile, epilogue_.y_pitch, [&](int run, int index, int count) {
        kIsInteger || (channels_.aligned && count >= kVector)
            ? store_floats<kVector>(y, index, &values[run * kVector])
            : store_apart(y, index, 1, count, &values[run * kVector]);
      });
    }
  }

  const Epilogue& epilogue_;
  WarpChannels channels_;
  PixelOf pixel_of_;
  float bias_[kFilters] = {};
  Fetched<kVector> residual_[kTilesAhead][kRuns] = {};
};

// What a warp's sums start from: zero, or in 8 bits what the input's zero point will add to them, negated.
template <DType kType, int kRowTiles, int kColumnTiles>
__device__ __forceinline__ void start_sums(WarpSums<kRowTiles, kColumnTiles>& sums, const int* starts,
                                           const WarpChannels& channels) {
#pragma unroll
  for (int j = 0; j < kColumnTiles; ++j) {
    const int filter = filter_at(8 * j) + static_cast<int>(threadIdx.x) % 4 * kVector;
    float2 pair{0, 0};
    if (kType == DType::u8 && starts != nullptr && filter < channels.count)
      pair = *reinterpret_cast<const float2*>(starts + channels.first + filter);
#pragma unroll
    for (int i = 0; i < 4 * kRowTiles; ++i) sums[i / 4][j][i % 4] = i % 2 == 0 ? pair.x : pair.y;
  }
}

}  // namespace darter::cuda
