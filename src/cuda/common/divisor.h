#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>

namespace darter::cuda {

// Divides numbers below 2^31 by a multiplication and a shift (Granlund and Montgomery's round-up method).
class Divisor {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): kernels' arguments are listed as plain extents.
  Divisor(int64_t divisor = 1) : value_(static_cast<int>(std::max<int64_t>(divisor, 1))) {
    while ((int64_t{1} << shift_) < value_) ++shift_;
    multiplier_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - value_) << 32) / value_ + 1);
  }

  __host__ __device__ int value() const { return value_; }

  __host__ __device__ __forceinline__ int divide(int number) const {
#ifdef __CUDA_ARCH__
    const uint32_t high = __umulhi(number, multiplier_);
#else
    const auto high = static_cast<uint32_t>(uint64_t{multiplier_} * number >> 32);
#endif
    return static_cast<int>((high + number) >> shift_);
  }

  // Returns the remainder and leaves the quotient in `number`.
  __host__ __device__ __forceinline__ int peel(int& number) const {
    const int quotient = divide(number);
    const int remainder = number - quotient * value_;
    number = quotient;
    return remainder;
  }

 private:
  int value_;
  uint32_t multiplier_ = 0;
  int shift_ = 0;
};

}  // namespace darter::cuda
