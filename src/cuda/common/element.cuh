// Loads and stores of tensors whose type is known only at run time. The branch is uniform and cheap next to
// the memory access, and it saves compiling each kernel for every mixture of types.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/common/launch.cuh"
#include "cuda/common/numbers.cuh"
#include "cuda/common/ptx/sm80.cuh"
#include "cuda/common/site.h"

namespace darter::cuda {

constexpr unsigned kAllLanes = 0xffffffff;
constexpr float kInfinity = __builtin_huge_valf();

// Positions in a one-dimensional grid. See Site::backwards().
__device__ __forceinline__ int block_index(bool backwards = false) {
  return static_cast<int>(backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
}

__device__ __forceinline__ int thread_index(bool backwards = false) {
  return static_cast<int>(block_index(backwards) * blockDim.x + threadIdx.x);
}

// How most kernels start: they have nothing to do before their inputs are there.
__device__ __forceinline__ void begin_kernel() {
  release_dependents();
  wait_for_inputs();
}

template <class T>
__device__ __forceinline__ T& element(const Tensor& tensor, int index) {
  return static_cast<T*>(tensor.data)[index];
}

// `first`, moved by count times `bytes`, in one instruction. With a constant it would be two shifts.
template <class T>
__device__ __forceinline__ T* moved(T* first, int count, int bytes) {
  int64_t distance;
  asm("mul.wide.s32 %0, %1, %2;" : "=l"(distance) : "r"(count), "r"(bytes));
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(first) + distance);
}

__host__ __device__ __forceinline__ Tensor floats_at(const float* data) {
  return {const_cast<float*>(data), DType::f32};
}

// ---- One element of f32, f16 or bf16.

__device__ __forceinline__ float load_float(const Tensor& tensor, int index) {
  if (tensor.dtype == DType::f32) return element<float>(tensor, index);
  const uint16_t bits = element<uint16_t>(tensor, index);
  return tensor.dtype == DType::f16 ? unpack_pair<DType::f16>(bits).x : unpack_pair<DType::bf16>(bits).x;
}

__device__ __forceinline__ void store_float(const Tensor& tensor, int index, float value) {
  if (tensor.dtype == DType::f32) {
    element<float>(tensor, index) = value;
  } else {
    element<uint16_t>(tensor, index) = static_cast<uint16_t>(
        tensor.dtype == DType::f16 ? pack_pair<DType::f16>(value, 0) : pack_pair<DType::bf16>(value, 0));
  }
}

// ---- One element of any type, converted as base/convert.h does.

template <class To, class From>
__device__ __forceinline__ To cast(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    // The device's conversion saturates by itself.
    return static_cast<To>(value != value ? 0 : static_cast<int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class T>
__device__ __forceinline__ T load_any(const Tensor& tensor, int index) {
  if (fits_f32(tensor.dtype)) return cast<T>(load_float(tensor, index));
  switch (tensor.dtype) {
    case DType::f64: return cast<T>(element<double>(tensor, index));
    case DType::i64: return cast<T>(element<int64_t>(tensor, index));
    case DType::i32: return cast<T>(element<int32_t>(tensor, index));
    case DType::i8: return cast<T>(element<int8_t>(tensor, index));
    case DType::u8: return cast<T>(element<uint8_t>(tensor, index));
    default: return cast<T>(element<uint8_t>(tensor, index) != 0);
  }
}

template <class T>
__device__ __forceinline__ void store_any(const Tensor& tensor, int index, T value) {
  if (fits_f32(tensor.dtype)) return store_float(tensor, index, cast<float>(value));
  switch (tensor.dtype) {
    case DType::f64: element<double>(tensor, index) = cast<double>(value); break;
    case DType::i64: element<int64_t>(tensor, index) = cast<int64_t>(value); break;
    case DType::i32: element<int32_t>(tensor, index) = cast<int32_t>(value); break;
    case DType::boolean: element<uint8_t>(tensor, index) = value != 0; break;
    default: element<uint8_t>(tensor, index) = cast<uint8_t>(value);
  }
}

// Of an i32 or i64 tensor.
__device__ __forceinline__ int64_t load_index(const Tensor& tensor, int index) {
  return tensor.dtype == DType::i64 ? element<int64_t>(tensor, index) : element<int32_t>(tensor, index);
}

// ---- Vectors of 16-bit floats.

template <DType kType>
__device__ __forceinline__ void unpack_vector(const uint4& bits, float* values) {
  const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = unpack_pair<kType>(words[i]);
    values[2 * i] = pair.x;
    values[2 * i + 1] = pair.y;
  }
}

template <DType kType>
__device__ __forceinline__ uint4 pack_vector(const float* values) {
  return {pack_pair<kType>(values[0], values[1]), pack_pair<kType>(values[2], values[3]),
          pack_pair<kType>(values[4], values[5]), pack_pair<kType>(values[6], values[7])};
}

// With a ReLU. Not for Turing.
template <DType kType>
__device__ __forceinline__ uint4 pack_rectified_vector(const float* values) {
  const auto pair = [&](int i) { return pack_rectified_pair<kType>(values[i], values[i + 1]); };
  return uint4{pair(0), pair(2), pair(4), pair(6)};
}

template <DType kType>
__device__ __forceinline__ uint4 larger_vector(const uint4& a, const uint4& b) {
  return {larger_pair<kType>(a.x, b.x), larger_pair<kType>(a.y, b.y), larger_pair<kType>(a.z, b.z),
          larger_pair<kType>(a.w, b.w)};
}

// ---- Runs of kWidth floats, where kWidth is one or kVector. A vector must be aligned to its own length.

// A load whose bits have not been looked at yet, so that several can be in flight at once.
template <int kWidth>
struct Fetched {
  float value;

  __device__ __forceinline__ void fetch(const Tensor& tensor, int index) {
    value = load_float(tensor, index);
  }
  __device__ __forceinline__ void unpack(DType /*type*/, float* values) const { values[0] = value; }
};

template <>
struct Fetched<kVector> {
  uint4 low, high;

  __device__ __forceinline__ void fetch(const Tensor& tensor, int index) {
    const bool wide = tensor.dtype == DType::f32;
    const auto* source = reinterpret_cast<const uint4*>(static_cast<const char*>(tensor.data) +
                                                        int64_t{index} * (wide ? 4 : 2));
    low = source[0];
    if (wide) high = source[1];
  }

  __device__ __forceinline__ void unpack(DType type, float* values) const {
    if (type == DType::f16) return unpack_vector<DType::f16>(low, values);
    if (type == DType::bf16) return unpack_vector<DType::bf16>(low, values);
    const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[i] = __uint_as_float(words[i]);
  }
};

template <int kWidth>
__device__ __forceinline__ void load_floats(const Tensor& tensor, int index, float* values) {
  Fetched<kWidth> fetched;
  fetched.fetch(tensor, index);
  fetched.unpack(tensor.dtype, values);
}

template <int kWidth>
__device__ __forceinline__ void store_floats(const Tensor& tensor, int index, const float* values) {
  if constexpr (kWidth == 1) {
    store_float(tensor, index, values[0]);
  } else if (tensor.dtype == DType::f32) {
    auto* destination = reinterpret_cast<float4*>(&element<float>(tensor, index));
    destination[0] = {values[0], values[1], values[2], values[3]};
    destination[1] = {values[4], values[5], values[6], values[7]};
  } else {
    reinterpret_cast<uint4&>(element<uint16_t>(tensor, index)) =
        tensor.dtype == DType::f16 ? pack_vector<DType::f16>(values) : pack_vector<DType::bf16>(values);
  }
}

// The first `count` floats of a vector, `stride` elements apart.
__device__ __forceinline__ void store_apart(const Tensor& tensor, int index, int stride, int count,
                                            const float* values) {
  if (tensor.dtype == DType::f32) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      if (i < count) element<float>(tensor, index + i * stride) = values[i];
    }
    return;
  }
  const uint4 bits =
      tensor.dtype == DType::f16 ? pack_vector<DType::f16>(values) : pack_vector<DType::bf16>(values);
  const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    if (i < count) element<uint16_t>(tensor, index + i * stride) = pairs[i / 2] >> i % 2 * 16;
  }
}

// An aligned vector, or as much of it as `count` says.
__device__ __forceinline__ void store_some(const Tensor& tensor, int index, int count, const float* values) {
  count >= kVector ? store_floats<kVector>(tensor, index, values)
                   : store_apart(tensor, index, 1, count, values);
}

}  // namespace darter::cuda
