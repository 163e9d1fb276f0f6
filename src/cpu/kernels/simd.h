// The vector type of the instruction set that this file is compiled for. Arithmetic, comparison and selection
// are the compiler's own operators. Everything lives in a namespace named after the instruction set, and
// kernels use no inline function from outside it, because the linker would keep one copy of that for all of
// them.
#pragma once

#include <cstdint>

#ifdef __x86_64__
// GCC 12 takes the deliberately undefined vectors inside its own intrinsics for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#ifdef __AVX2__
#include <immintrin.h>
#else
#include <emmintrin.h>
#endif
#pragma GCC diagnostic pop
#else
#include <arm_neon.h>
#endif

#ifndef DARTER_ISA
#define DARTER_ISA baseline
#endif

// Loops over registers must be unrolled, or the registers become an array in memory.
#define DARTER_UNROLL _Pragma("GCC unroll 32")
#define DARTER_INLINE [[gnu::always_inline]] inline
#define DARTER_INLINE_LAMBDA __attribute__((always_inline))

namespace darter::cpu::DARTER_ISA {

// kPanelVectors is the width of a register tile: 4 with 32 registers, and 2 with 16.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kPanelVectors = 4;
constexpr const char* kName = "avx512";
#elif defined(__AVX2__)
constexpr int kLanes = 8, kPanelVectors = 2;
constexpr const char* kName = "avx2";
#elif defined(__x86_64__)
constexpr int kLanes = 4, kPanelVectors = 2;
constexpr const char* kName = "baseline";
#else
constexpr int kLanes = 4, kPanelVectors = 4;
constexpr const char* kName = "neon";
#endif

// With short vectors, the instructions around the arithmetic decide the speed.
constexpr bool kShortVectors = kLanes < 16;

using Vec = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));

constexpr float kInfinity = __builtin_inff();

DARTER_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
DARTER_INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
DARTER_INLINE int64_t parts_of(int64_t total, int64_t part) { return (total + part - 1) / part; }

// Subtracting zero changes no value, so it compiles to a broadcast alone.
DARTER_INLINE Vec splat(float value) { return value - Vec{}; }
DARTER_INLINE Ints bits_of(Vec v) { return reinterpret_cast<Ints>(v); }
DARTER_INLINE Vec from_bits(Ints v) { return reinterpret_cast<Vec>(v); }

DARTER_INLINE Ints lane_numbers() {
  Ints result{};
  DARTER_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = lane;
  return result;
}

DARTER_INLINE Vec load(const float* from) {
  Vec result;
  __builtin_memcpy(&result, static_cast<const void*>(from), sizeof result);
  return result;
}

// The lanes are stored as floats, which tells the compiler that no pointer or count changes.
DARTER_INLINE void store(float* to, Vec v) {
  using Unaligned [[gnu::aligned(4)]] = Vec;
  *reinterpret_cast<Unaligned*>(to) = v;
}

// Each instruction set supplies:
//   load_first, store_first  touch only `count` lanes, 0 < count < kLanes; the others load as zero
//   at_least, at_most        bound x, and keep a NaN in x
//   permute                  result[i] = v[lanes[i]]
//   zip                      interleaves a and b into a (the first halves) and b (the second halves)
#if defined(__AVX512F__)

DARTER_INLINE __mmask16 first_lanes(int64_t count) { return (1U << count) - 1; }
DARTER_INLINE Vec load_first(const float* from, int64_t count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
DARTER_INLINE void store_first(float* to, Vec v, int64_t count) {
  _mm512_mask_storeu_ps(to, first_lanes(count), v);
}
DARTER_INLINE Vec at_least(Vec x, Vec bound) { return _mm512_max_ps(bound, x); }
DARTER_INLINE Vec at_most(Vec x, Vec bound) { return _mm512_min_ps(bound, x); }
DARTER_INLINE Vec square_root(Vec x) { return _mm512_sqrt_ps(x); }
DARTER_INLINE Vec permute(Vec v, Ints lanes) {
  return _mm512_permutexvar_ps(reinterpret_cast<__m512i>(lanes), v);
}
DARTER_INLINE void zip(Vec& a, Vec& b) {
  const Ints low = (lane_numbers() >> 1) + (lane_numbers() & 1) * kLanes;
  const Vec first = _mm512_permutex2var_ps(a, reinterpret_cast<__m512i>(low), b);
  b = _mm512_permutex2var_ps(a, reinterpret_cast<__m512i>(low + kLanes / 2), b);
  a = first;
}

#elif defined(__AVX2__)

DARTER_INLINE __m256i first_lanes(int64_t count) {
  return reinterpret_cast<__m256i>(lane_numbers() < static_cast<int32_t>(count));
}
DARTER_INLINE Vec load_first(const float* from, int64_t count) {
  return _mm256_maskload_ps(from, first_lanes(count));
}
DARTER_INLINE void store_first(float* to, Vec v, int64_t count) {
  // AMD's processors take dozens of steps for a masked store.
  __m128 rest = _mm256_castps256_ps128(v);
  if (count & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(v, 1);
  }
  if (count & 2) {
    _mm_storel_pi(reinterpret_cast<__m64*>(to + (count & 4)), rest);
    rest = _mm_movehl_ps(rest, rest);
  }
  if (count & 1) _mm_store_ss(to + count - 1, rest);
}
DARTER_INLINE Vec at_least(Vec x, Vec bound) { return _mm256_max_ps(bound, x); }
DARTER_INLINE Vec at_most(Vec x, Vec bound) { return _mm256_min_ps(bound, x); }
DARTER_INLINE Vec square_root(Vec x) { return _mm256_sqrt_ps(x); }
DARTER_INLINE Vec permute(Vec v, Ints lanes) {
  return _mm256_permutevar8x32_ps(v, reinterpret_cast<__m256i>(lanes));
}
DARTER_INLINE void zip(Vec& a, Vec& b) {
  const Vec low = _mm256_unpacklo_ps(a, b);
  const Vec high = _mm256_unpackhi_ps(a, b);
  a = _mm256_permute2f128_ps(low, high, 0x20);
  b = _mm256_permute2f128_ps(low, high, 0x31);
}

#else

DARTER_INLINE Vec load_first(const float* from, int64_t count) {
  const auto element = [&](int lane) {
    float value = 0;
    if (lane < count) __builtin_memcpy(&value, static_cast<const void*>(from + lane), sizeof value);
    return value;
  };
  return Vec{element(0), element(1), element(2), 0};
}
DARTER_INLINE void store_first(float* to, Vec v, int64_t count) {
  to[0] = v[0];
  if (count > 1) to[1] = v[1];
  if (count > 2) to[2] = v[2];
}
DARTER_INLINE Vec permute(Vec v, Ints lanes) {
  return Vec{v[lanes[0]], v[lanes[1]], v[lanes[2]], v[lanes[3]]};
}
DARTER_INLINE void zip(Vec& a, Vec& b) {
  const Vec first{a[0], b[0], a[1], b[1]};
  b = Vec{a[2], b[2], a[3], b[3]};
  a = first;
}
#ifdef __x86_64__
DARTER_INLINE Vec at_least(Vec x, Vec bound) { return _mm_max_ps(bound, x); }
DARTER_INLINE Vec at_most(Vec x, Vec bound) { return _mm_min_ps(bound, x); }
DARTER_INLINE Vec square_root(Vec x) { return _mm_sqrt_ps(x); }
#else
DARTER_INLINE Vec at_least(Vec x, Vec bound) { return vmaxq_f32(x, bound); }
DARTER_INLINE Vec at_most(Vec x, Vec bound) { return vminq_f32(x, bound); }
DARTER_INLINE Vec square_root(Vec x) { return vsqrtq_f32(x); }
#endif

#endif

// The same as `permute` where no lane leaves its half of the vector, which is cheaper in AVX2.
DARTER_INLINE Vec permute_in_halves(Vec v, Ints lanes) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_permutevar_ps(v, reinterpret_cast<__m256i>(lanes));
#else
  return permute(v, lanes);
#endif
}

// For a block of sums that leaves few registers free. Given the choice of operand forms, GCC moves the sums
// about and spills.
DARTER_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
#else
  return a * b + sum;
#endif
}

// For the end of a row: `count` is what is left of it, and may exceed the lanes.
DARTER_INLINE Vec load(const float* from, int64_t count) {
  return __builtin_expect(count >= kLanes, 1) ? load(from) : load_first(from, count);
}

DARTER_INLINE void store(float* to, Vec v, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) {
    store(to, v);
  } else {
    store_first(to, v, count);
  }
}

// The same for many accesses with one count, which cost no branch where there are mask registers.
class Lanes {
 public:
#ifdef __AVX512F__
  static constexpr bool kAreFree = true;
  DARTER_INLINE explicit Lanes(int64_t count) : mask_(first_lanes(least(count, kLanes))) {}
  DARTER_INLINE Vec load(const float* from) const { return _mm512_maskz_loadu_ps(mask_, from); }
  DARTER_INLINE void store(float* to, Vec v) const { _mm512_mask_storeu_ps(to, mask_, v); }

 private:
  __mmask16 mask_;
#else
  static constexpr bool kAreFree = false;
  DARTER_INLINE explicit Lanes(int64_t count) : count_(count) {}
  DARTER_INLINE Vec load(const float* from) const { return DARTER_ISA::load(from, count_); }
  DARTER_INLINE void store(float* to, Vec v) const { DARTER_ISA::store(to, v, count_); }

 private:
  int64_t count_;
#endif
};

// Hints, which may point anywhere. A line that another core holds takes hundreds of cycles to get, to write
// as well as to read, and the arena hands each core lines that another used a step earlier.
DARTER_INLINE void will_read(const void* address) { __builtin_prefetch(address, 0, 3); }
DARTER_INLINE void will_read_later(const void* address) { __builtin_prefetch(address, 0, 2); }
DARTER_INLINE void will_write(const void* address) { __builtin_prefetch(address, 1, 3); }

// Hides where an address or an index came from. Otherwise the compiler works out all the addresses of an
// unrolled block ahead of the loop around it, and spills them, when stepping one register would do.
template <class T>
DARTER_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Replaces the lanes from `count` on.
DARTER_INLINE Vec fill_rest(Vec v, int64_t count, float rest) {
  if (__builtin_expect(count >= kLanes, 1)) return v;
  return lane_numbers() < static_cast<int32_t>(count) ? v : splat(rest);
}

DARTER_INLINE Ints is_nan(Vec v) { return v != v; }  // NOLINT(misc-redundant-expression)

// These keep a NaN on either side.
DARTER_INLINE Vec larger(Vec a, Vec b) { return is_nan(b) ? b : at_least(a, b); }
DARTER_INLINE Vec smaller(Vec a, Vec b) { return is_nan(b) ? b : at_most(a, b); }

// round(v) + zero within 0..255, and 0 for NaN. Adding 1.5 * 2^23 leaves no room for a fraction.
DARTER_INLINE Vec nearest_step(Vec v, float zero) {
  const Vec above = v > -zero ? v : splat(-zero);
  return at_most(above, splat(255 - zero)) + 0x1.8p23F + (zero - 0x1.8p23F);
}

// Combines all lanes into one value.
template <class Combine>
DARTER_INLINE float across(Vec v, Combine combine) {
  DARTER_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    v = combine(v, permute(v, lane_numbers() ^ distance));
  }
  return v[0];
}

DARTER_INLINE float sum_across(Vec v) {
  return across(v, [](Vec a, Vec b) { return a + b; });
}

}  // namespace darter::cpu::DARTER_ISA
