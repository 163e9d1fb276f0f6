// The best elements of a row, in order, found by one block. TopK and Nms share it.
//
// An element's key is its value's bits, made to sort as integers, above its complemented position. So keys
// are distinct, the larger is the better, and ties go to the lower position. A radix selection narrows the
// row down to a batch that fits in shared memory, which is then sorted.
#pragma once

#include "cuda/common/element.cuh"

namespace darter::cuda {

constexpr int kMaxBatch = 1024;
// The key of an element that takes no part. No real key is zero, since positions are below 2^31.
constexpr int kNoKey = 0;

// NaN is the largest, and both zeros are equal.
__device__ __forceinline__ uint32_t sortable(float value) {
  if (value != value) return UINT32_MAX;
  const uint32_t bits = __float_as_uint(value + 0.0F);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

__device__ __forceinline__ uint64_t sortable(double value) {
  if (value != value) return UINT64_MAX;
  const uint64_t bits = __double_as_longlong(value + 0.0);
  return bits >> 63 != 0 ? ~bits : bits | uint64_t{1} << 63;
}

__device__ __forceinline__ uint64_t sortable(int64_t value) {
  return value ^ uint64_t { 1 } << 63;
}

template <class Bits>
__device__ __forceinline__ auto make_key(Bits bits, int position) {
  using Key = std::conditional_t<sizeof(Bits) == 4, uint64_t, unsigned __int128>;
  return Key{bits} << (8 * sizeof(Bits)) | ~static_cast<uint32_t>(position);
}

template <class Key>
__device__ __forceinline__ int position_of(Key key) {
  return static_cast<int>(~static_cast<uint32_t>(key));
}

// Lives in shared memory. Every thread of the block calls next_batch, and the block has whole warps.
template <class Key>
class Ranking {
 public:
  Key keys[kMaxBatch];

  // Fills `keys` with the largest keys below `ceiling` (kNoKey for none), descending, and returns their
  // number: at least `wanted` unless there are fewer, and at most `capacity`, which the block's size must not
  // be below.
  template <class KeyAt>
  __device__ __forceinline__ int next_batch(KeyAt key_at, int count, Key ceiling, int wanted, int capacity) {
    const Key floor = count <= capacity ? 0 : find_floor(key_at, count, ceiling, wanted, capacity);
    // The last batch may still be being read.
    __syncthreads();
    if (threadIdx.x == 0) size_ = 0;
    __syncthreads();
    for_each_key(key_at, count, [&](Key key) {
      if (key >= floor && is_below(key, ceiling)) keys[atomicAdd(&size_, 1)] = key;
    });
    __syncthreads();
    const int size = size_;
    sort(size);
    return size;
  }

 private:
  static constexpr int kDigitBits = 8;
  static constexpr int kBins = 1 << kDigitBits;
  static constexpr int kInFlight = 4;

  __device__ __forceinline__ static bool is_below(Key key, Key ceiling) {
    return ceiling == kNoKey || key < ceiling;
  }

  template <class KeyAt, class Visit>
  __device__ __forceinline__ static void for_each_key(KeyAt key_at, int count, Visit visit) {
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += kInFlight * blockDim.x) {
      Key batch[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        batch[i] = key_at(min(first + i * static_cast<int>(blockDim.x), count - 1));
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * blockDim.x < count && batch[i] != kNoKey) visit(batch[i]);
      }
    }
  }

  // Settles one digit of the floor at a time, from the top, until few enough keys reach it.
  template <class KeyAt>
  __device__ __forceinline__ Key find_floor(KeyAt key_at, int count, Key ceiling, int wanted, int capacity) {
    Key floor = 0;
    int above = 0;  // Keys that beat every key that starts with the settled digits.
#pragma unroll 1
    for (int shift = 8 * sizeof(Key) - kDigitBits;; shift -= kDigitBits) {
      for (int bin = threadIdx.x; bin < kBins; bin += blockDim.x) bins_[bin] = 0;
      __syncthreads();
      for_each_key(key_at, count, [&](Key key) {
        const Key digit = (key ^ floor) >> shift;
        if (digit < kBins && is_below(key, ceiling)) atomicAdd(&bins_[static_cast<int>(digit)], 1);
      });
      __syncthreads();
      if (threadIdx.x < kWarp) find_digit(wanted - above);
      __syncthreads();
      floor |= static_cast<Key>(digit_) << shift;
      above += above_digit_;
      if (above + at_digit_ <= capacity) return floor;
    }
  }

  // One warp finds the highest digit that `wanted` keys reach, or else zero.
  __device__ __forceinline__ void find_digit(int wanted) {
    constexpr int kPerLane = kBins / kWarp;
    const int lane = threadIdx.x;
    const int top = kBins - 1 - lane * kPerLane;
    int own = 0;
    for (int i = 0; i < kPerLane; ++i) own += bins_[top - i];
    int through = own;
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int before = __shfl_up_sync(kAllLanes, through, distance);
      if (lane >= distance) through += before;
    }
    int above = through - own;
    for (int digit = top; digit > top - kPerLane && above < wanted; above += bins_[digit--]) {
      if (above + bins_[digit] < wanted && digit > 0) continue;
      digit_ = digit;
      above_digit_ = above;
      at_digit_ = bins_[digit];
    }
  }

  // Bitonic, with a thread for each pair.
  __device__ __forceinline__ void sort(int size) {
    const int padded = size <= 1 ? 1 : 1 << (32 - __clz(size - 1));
    if (threadIdx.x >= size && threadIdx.x < padded) keys[threadIdx.x] = kNoKey;
    __syncthreads();
    for (int run = 2; run <= padded; run *= 2) {
      for (int distance = run / 2; distance > 0; distance /= 2) {
        const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
        if (low < padded) {
          const Key a = keys[low];
          const Key b = keys[low + distance];
          if ((a < b) == ((low & run) == 0)) {
            keys[low] = b;
            keys[low + distance] = a;
          }
        }
        __syncthreads();
      }
    }
  }

  int bins_[kBins];
  int size_, digit_, above_digit_, at_digit_;
};

}  // namespace darter::cuda
