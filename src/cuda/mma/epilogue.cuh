// The epilogue of the mma.sync kernels, in place in a warp's registers. Each stage goes over all the sums, so
// its branch is taken once and its loads are in flight together.
#pragma once

#include "cuda/common/epilogue.cuh"
#include "cuda/common/fast_activation.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/mma/sums.cuh"

namespace darter::cuda {

struct ResultPixel {
  int index;
  bool real;
};

// The scales and biases of a warp's filters in 8 bits. The eight lanes that have the same filters each hold
// an eighth, so they can be loaded before the products. Later loads would queue behind the next job's copies.
template <DType kType, int kColumnTiles>
class WarpTables {
 public:
  using Channels = WarpChannels<kType, kColumnTiles>;

  __device__ __forceinline__ WarpTables(const Epilogue& epilogue, const Channels& channels) {
    if constexpr (kType == DType::u8) {
      const int own = static_cast<int>(threadIdx.x % kWarp / 4) * kHeld;
      const int filter = Channels::of_lane() + own / kVector * Channels::offset(1) + own % kVector;
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const bool real = filter < channels.count;
        scales_[i] = real && epilogue.scale != nullptr ? epilogue.scale[channels.first + filter + i] : 1;
        biases_[i] = real && epilogue.bias != nullptr ? epilogue.bias[channels.first + filter + i] : 0;
      }
    }
  }

  // Of one of the lane's filters, both times `factor`. The whole warp must ask.
  __device__ __forceinline__ float2 at(int filter, float factor) const {
    const int lane = filter / kHeld * 4 + static_cast<int>(threadIdx.x % 4);
    return {__shfl_sync(kAllLanes, scales_[filter % kHeld] * factor, lane),
            __shfl_sync(kAllLanes, biases_[filter % kHeld] * factor, lane)};
  }

 private:
  static constexpr int kHeld = Channels::kFilters / 8;
  float scales_[kHeld] = {}, biases_[kHeld] = {};
};

// kType is that of the product's operands. Floats have their residual in that type too. In 8 bits the sums
// hold the bits of integers, a residual is u8 or a 16-bit float, and all vectors are whole and aligned.
// `pixel_of` takes the number of one of the lane's rows, which lie eight apart, to its ResultPixel.
template <DType kType, int kRowTiles, int kColumnTiles, class PixelOf>
class Finisher {
 public:
  using Channels = WarpChannels<kType, kColumnTiles>;
  using Sums = WarpSums<kRowTiles, kColumnTiles>;
  using Tables = WarpTables<kType, kColumnTiles>;
  using Residual = Fetched<kVector>[2 * kRowTiles][Channels::kVectors];

  __device__ __forceinline__ Finisher(const Epilogue& epilogue, const Channels& channels,
                                      const Tables& tables, PixelOf pixel_of)
      : epilogue_(epilogue), channels_(channels), tables_(tables), pixel_of_(pixel_of) {}

  // For a kernel that has the registers to hold it while the products run.
  __device__ __forceinline__ void fetch_early(Residual& residual) const {
    if (epilogue_.has_residual() && channels_.count > 0 && channels_.are_whole()) fetch(residual);
  }
  __device__ __forceinline__ void operator()(Sums& sums, const Residual& residual) const {
    finish(sums, [&](float factor) { add(residual, factor, sums); });
  }

  // The end of a residual block in 8 bits. Its residual takes few enough registers to be on its way while the
  // sums are scaled.
  __device__ __forceinline__ bool ends_a_block() const {
    return has_steps() && epilogue_.order == ir::Residual::before && epilogue_.saturates &&
           channels_.count > 0;
  }
  __device__ __forceinline__ void end_block(Sums& sums) const {
    Residual steps;
    fetch_steps(steps);
    scale(epilogue_.y_per_step, sums);
    add_steps(steps, epilogue_.y_per_step, sums);
    store_steps(true, sums);
  }

  __device__ __forceinline__ void fetch_and_finish(Sums& sums) const {
    finish(sums, [&](float factor) {
      Residual residual;
      fetch(residual);
      add(residual, factor, sums);
    });
  }

 private:
  static constexpr bool kIsInteger = kType == DType::u8;
  static constexpr int kRows = 2 * kRowTiles, kVectors = Channels::kVectors;  // Of a lane.
  using Bits = std::conditional_t<kType == DType::f32, uint32_t, uint16_t>;

  __device__ __forceinline__ bool has_steps() const { return kIsInteger && epilogue_.residual_grid; }
  // Whether a lane's u8 of one row move as one piece.
  __device__ __forceinline__ bool has_whole_runs() const {
    return Channels::kRun > kVector && (channels_.first | channels_.count) % Channels::kRun == 0;
  }

  __device__ __forceinline__ void fetch(Residual& residual) const {
    has_steps() ? fetch_steps(residual) : fetch_floats(residual);
  }
  __device__ __forceinline__ void add(const Residual& residual, float factor, Sums& sums) const {
    has_steps() ? add_steps(residual, factor, sums) : add_floats(residual, factor, sums);
  }

  template <class AddResidual>
  __device__ __forceinline__ void finish(Sums& sums, AddResidual add_whole) const {
    if (channels_.count <= 0) return;
    // The stores of a plain ReLU clamp by themselves, and those of u8 then take the results in steps.
    const bool clamps = kIsInteger ? epilogue_.saturates
                                   : is_short_float(kType) && !kIsTuring && epilogue_.y.dtype == kType &&
                                         epilogue_.activation.fn == ir::Fn::relu &&
                                         epilogue_.order != ir::Residual::after && channels_.are_whole();
    const float factor = kIsInteger && clamps ? epilogue_.y_per_step : 1;
    if constexpr (kIsInteger) scale(factor, sums);
    if (epilogue_.order == ir::Residual::before) channels_.are_whole() ? add_whole(factor) : add_ragged(sums);
    if (!clamps) {
      // With all at once, the compiler would run out of registers.
#pragma unroll
      for (auto& tile : sums) {
        auto& values = reinterpret_cast<float(&)[4 * kColumnTiles]>(tile);
        kType == DType::f32 ? activate(epilogue_.activation, values)
                            : activate_fast(epilogue_.activation, values);
      }
      if (epilogue_.order == ir::Residual::after) channels_.are_whole() ? add_whole(1) : add_ragged(sums);
    }
    store(clamps, sums);
  }

  __device__ __forceinline__ void scale(float factor, Sums& sums) const {
#pragma unroll
    for (int filter = 0; filter < Channels::kFilters; ++filter) {
      const float2 line = tables_.at(filter, factor);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        float& sum = sum_at(sums, row, filter);
        sum = fmaf(static_cast<float>(__float_as_int(sum)), line.x, line.y);
      }
    }
  }

  // Calls read(row, vector, address). What lies outside the result is read from somewhere inside, since the
  // registers of a load that may be skipped would be kept from the start of the kernel.
  template <class Element, class Read>
  __device__ __forceinline__ void each_source(Read read) const {
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      const int channel = channels_.left(vector) > 0 ? Channels::of_lane() + Channels::offset(vector) : 0;
      const Element* top = &element<Element>(epilogue_.residual, channels_.first + channel);
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        read(row, vector,
             moved(top, pixel_of_(row).real ? pixel_of_(row).index : 0,
                   epilogue_.residual_pitch * sizeof *top));
    }
  }

  __device__ __forceinline__ void fetch_steps(Residual& residual) const {
    if (has_whole_runs()) {
      each_source<uint8_t>([&](int row, int vector, const uint8_t* from) {
        if (vector % 2 == 0) residual[row][vector].low = __ldcg(reinterpret_cast<const uint4*>(from));
        if (vector % 2 == 1) residual[row][vector].low = {};
      });
    } else {
      each_source<uint8_t>([&](int row, int vector, const uint8_t* from) {
        const uint2 bits = __ldcg(reinterpret_cast<const uint2*>(from));
        uint4& pair = residual[row][vector & ~1].low;
        residual[row][vector].low = {};
        pair = vector % 2 == 0 ? uint4{bits.x, bits.y} : uint4{pair.x, pair.y, bits.x, bits.y};
      });
    }
  }

  __device__ __forceinline__ void fetch_floats(Residual& residual) const {
    each_source<Bits>([&](int row, int vector, const Bits* from) {
      residual[row][vector].low = __ldcg(reinterpret_cast<const uint4*>(from));
      if (kType == DType::f32) residual[row][vector].high = __ldcg(reinterpret_cast<const uint4*>(from) + 1);
    });
  }

  __device__ __forceinline__ void add_ragged(Sums& sums) const {
    each_source<Bits>([&](int row, int vector, const Bits* from) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        if (i < channels_.left(vector))
          sum_at(sums, row, vector * kVector + i) += load_float({const_cast<Bits*>(from), kType}, i);
      }
    });
  }

  template <class Unpack>
  __device__ __forceinline__ static void add(const Residual& residual, float weight, Sums& sums,
                                             Unpack unpack) {
#pragma unroll
    for (int run = 0; run < kRows * kVectors; ++run) {
      float terms[kVector];
      unpack(residual[run % kRows], run / kRows, terms);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        float& sum = sum_at(sums, run % kRows, run / kRows * kVector + i);
        sum = fmaf(terms[i], weight, sum);
      }
    }
  }

  // Two vectors of u8 share a place.
  __device__ __forceinline__ void add_steps(const Residual& residual, float factor, Sums& sums) const {
    add(residual, factor * epilogue_.residual_grid.step, sums,
        [&](const auto& row, int vector, float* terms) {
          const uint4& pair = row[vector & ~1].low;
          unpack_steps(vector % 2 == 0 ? uint2{pair.x, pair.y} : uint2{pair.z, pair.w},
                       {1, epilogue_.residual_grid.zero}, terms);
        });
  }

  __device__ __forceinline__ void add_floats(const Residual& residual, float factor, Sums& sums) const {
    const auto add_all = [&](DType type) {
      add(residual, factor, sums,
          [&](const auto& row, int vector, float* terms) { row[vector].unpack(type, terms); });
    };
    if constexpr (kIsInteger) {
      epilogue_.residual.dtype == DType::f16 ? add_all(DType::f16) : add_all(DType::bf16);
    } else {
      add_all(kType);
    }
  }

  // Calls write(address, values, count) for those runs of kLength that lie in the result.
  template <class Element, int kLength = kVector, class Write>
  __device__ __forceinline__ void each_result(Sums& sums, Write write) const {
    Element* const top = &element<Element>(epilogue_.y, channels_.first + Channels::of_lane());
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      Element* const to = moved(top, pixel_of_(row).index, epilogue_.y_pitch * sizeof *top);
#pragma unroll
      for (int vector = 0; vector < kVectors; vector += kLength / kVector) {
        float values[kLength];
#pragma unroll
        for (int i = 0; i < kLength; ++i) values[i] = sum_at(sums, row, vector * kVector + i);
        write(to + Channels::offset(vector), values, pixel_of_(row).real ? channels_.left(vector) : 0);
      }
    }
  }

  __device__ __forceinline__ void store_steps(bool clamps, Sums& sums) const {
    const auto store_with = [&](auto pack) {
      if constexpr (Channels::kRun > kVector) {
        if (has_whole_runs()) {
          return each_result<uint8_t, 2 * kVector>(sums, [&](uint8_t* to, const float* values, int count) {
            const uint2 low = pack(values), high = pack(values + kVector);
            if (count > 0) *reinterpret_cast<uint4*>(to) = {low.x, low.y, high.x, high.y};
          });
        }
      }
      each_result<uint8_t>(sums, [&](uint8_t* to, const float* values, int count) {
        const uint2 bits = pack(values);
        if (count > 0) *reinterpret_cast<uint2*>(to) = bits;
      });
    };
    if (clamps) return store_with([](const float* values) { return pack_steps(values, 1); });
    store_with(
        [&](const float* values) { return pack_steps(values, epilogue_.y_per_step, epilogue_.y_zero); });
  }

  __device__ __forceinline__ void store(bool clamps, Sums& sums) const {
    const DType dtype = epilogue_.y.dtype;
    const auto store_whole = [&](auto pack) {
      each_result<uint16_t>(sums, [&](uint16_t* to, const float* values, int count) {
        const uint4 bits = pack(values);
        if (count > 0) *reinterpret_cast<uint4*>(to) = bits;
      });
    };
    if constexpr (kIsInteger) {
      if (dtype == DType::u8) return store_steps(clamps, sums);
    } else if constexpr (is_short_float(kType) && !kIsTuring) {
      if (clamps)
        return store_whole([](const float* values) { return pack_rectified_vector<kType>(values); });
    }
    constexpr DType kUsual = kType == DType::bf16 ? kType : DType::f16;
    if (dtype == kUsual && channels_.are_whole())
      return store_whole([](const float* values) { return pack_vector<kUsual>(values); });
    const auto store_some = [&](Tensor to, const float* values, int count) {
      if (count <= 0) return;
      kIsInteger || (channels_.aligned && count >= kVector) ? store_floats<kVector>(to, 0, values)
                                                            : store_apart(to, 0, 1, count, values);
    };
    if (dtype == DType::f32) {
      each_result<float>(sums, [&](float* to, const float* values, int count) {
        // Vectors of the sums themselves would need other registers than the products, in every step.
        float copies[kVector];
#pragma unroll
        for (int i = 0; i < kVector; ++i) copies[i] = __fadd_rn(values[i], 0);
        store_some({to, DType::f32}, copies, count);
      });
    } else {
      each_result<uint16_t>(sums, [&](uint16_t* to, const float* values, int count) {
        store_some({to, dtype == DType::f16 ? DType::f16 : DType::bf16}, values, count);
      });
    }
  }

  const Epilogue& epilogue_;
  Channels channels_;
  Tables tables_;
  PixelOf pixel_of_;
};

}  // namespace darter::cuda
