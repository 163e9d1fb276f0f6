// Between u8 in memory and the lanes of a vector.
#pragma once

#include "cpu/kernels/simd.h"

namespace darter::cpu::DARTER_ISA {

using Shorts = int16_t __attribute__((vector_size(kLanes * 4)));
using Bytes = uint8_t __attribute__((vector_size(kLanes * 4)));

DARTER_INLINE Vec floats_of(Ints v) { return __builtin_convertvector(v, Vec); }

// Each instruction set supplies:
//   nearest      rounds to even; whatever is below the range of i32, or NaN, gives a number far below zero
//   load_steps   a vector of u8; `count` is a multiple of eight, and may exceed the lanes
//   load_shorts  twice as many, as i16
//   pack_steps   four vectors plus a zero point, within 0..255, one after another
#if defined(__AVX512F__)

DARTER_INLINE Ints nearest(Vec v) { return reinterpret_cast<Ints>(_mm512_cvtps_epi32(v)); }
DARTER_INLINE Ints load_steps(const uint8_t* from, int64_t count) {
  return reinterpret_cast<Ints>(_mm512_cvtepu8_epi32(
      count < kLanes ? _mm_loadu_si64(from) : _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
DARTER_INLINE Shorts load_shorts(const uint8_t* from) {
  return reinterpret_cast<Shorts>(
      _mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
}
DARTER_INLINE Bytes pack_steps(const Ints (&v)[4], Shorts zero) {
  const auto half = [&](int i) {
    return _mm512_adds_epi16(
        _mm512_packs_epi32(reinterpret_cast<__m512i>(v[i]), reinterpret_cast<__m512i>(v[i + 1])),
        reinterpret_cast<__m512i>(zero));
  };
  const auto mixed = reinterpret_cast<Vec>(_mm512_packus_epi16(half(0), half(2)));
  return reinterpret_cast<Bytes>(permute(mixed, (lane_numbers() & 3) * 4 + (lane_numbers() >> 2)));
}

#elif defined(__AVX2__)

DARTER_INLINE Ints nearest(Vec v) { return reinterpret_cast<Ints>(_mm256_cvtps_epi32(v)); }
DARTER_INLINE Ints load_steps(const uint8_t* from, int64_t /*count*/) {
  return reinterpret_cast<Ints>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}
DARTER_INLINE Shorts load_shorts(const uint8_t* from) {
  return reinterpret_cast<Shorts>(
      _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
DARTER_INLINE Bytes pack_steps(const Ints (&v)[4], Shorts zero) {
  const auto half = [&](int i) {
    return _mm256_adds_epi16(
        _mm256_packs_epi32(reinterpret_cast<__m256i>(v[i]), reinterpret_cast<__m256i>(v[i + 1])),
        reinterpret_cast<__m256i>(zero));
  };
  const auto mixed = reinterpret_cast<Vec>(_mm256_packus_epi16(half(0), half(2)));
  return reinterpret_cast<Bytes>(permute(mixed, (lane_numbers() & 1) * 4 + (lane_numbers() >> 1)));
}

#elif defined(__x86_64__)

DARTER_INLINE Ints nearest(Vec v) { return reinterpret_cast<Ints>(_mm_cvtps_epi32(v)); }
DARTER_INLINE Ints load_steps(const uint8_t* from, int64_t /*count*/) {
  return reinterpret_cast<Ints>(
      _mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_loadu_si32(from), __m128i{}), __m128i{}));
}
DARTER_INLINE Shorts load_shorts(const uint8_t* from) {
  return reinterpret_cast<Shorts>(_mm_unpacklo_epi8(_mm_loadu_si64(from), __m128i{}));
}
DARTER_INLINE Bytes pack_steps(const Ints (&v)[4], Shorts zero) {
  const auto half = [&](int i) {
    return _mm_adds_epi16(
        _mm_packs_epi32(reinterpret_cast<__m128i>(v[i]), reinterpret_cast<__m128i>(v[i + 1])),
        reinterpret_cast<__m128i>(zero));
  };
  return reinterpret_cast<Bytes>(_mm_packus_epi16(half(0), half(2)));
}

#else

// The conversion alone would turn NaN into zero.
DARTER_INLINE Ints nearest(Vec v) { return vcvtnq_s32_f32(vmaxnmq_f32(v, splat(-1024))); }
DARTER_INLINE Ints load_steps(const uint8_t* from, int64_t /*count*/) {
  uint32_t word = 0;
  __builtin_memcpy(&word, from, sizeof word);
  return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(word)))));
}
DARTER_INLINE Shorts load_shorts(const uint8_t* from) {
  return vreinterpretq_s16_u16(vmovl_u8(vld1_u8(from)));
}
DARTER_INLINE Bytes pack_steps(const Ints (&v)[4], Shorts zero) {
  const auto half = [&](int i) { return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(v[i]), v[i + 1]), zero); };
  return vqmovun_high_s16(vqmovun_s16(half(0)), half(2));
}

#endif

// For the end of a row: `count` is what is left of it, and may exceed the lanes.
DARTER_INLINE Shorts load_shorts(const uint8_t* from, int64_t count) {
  if (__builtin_expect(count >= 2 * kLanes, 1)) return load_shorts(from);
  const Vec words = load_first(reinterpret_cast<const float*>(from), parts_of(count, 4));
  return load_shorts(reinterpret_cast<const uint8_t*>(&words));
}

// Stores the quarters of what pack_steps() gave, `pitch` bytes apart. Each has `count` lanes, as in
// load_steps().
DARTER_INLINE void store_quarters(uint8_t* to, int64_t pitch, Bytes steps, [[maybe_unused]] int64_t count) {
#if defined(__AVX512F__)
  const auto all = reinterpret_cast<__m512i>(steps);
  const __m128i quarters[] = {_mm512_castsi512_si128(all), _mm512_extracti32x4_epi32(all, 1),
                              _mm512_extracti32x4_epi32(all, 2), _mm512_extracti32x4_epi32(all, 3)};
  DARTER_UNROLL
  for (int i = 0; i < 4; ++i, to += pitch) {
    count < kLanes ? _mm_storeu_si64(to, quarters[i])
                   : _mm_storeu_si128(reinterpret_cast<__m128i*>(to), quarters[i]);
  }
#elif defined(__AVX2__)
  const auto all = reinterpret_cast<__m256>(steps);
  const __m128 halves[] = {_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1)};
  DARTER_UNROLL
  for (int i = 0; i < 2; ++i, to += 2 * pitch) {
    _mm_storel_pi(reinterpret_cast<__m64*>(to), halves[i]);
    _mm_storeh_pi(reinterpret_cast<__m64*>(to + pitch), halves[i]);
  }
#else
  DARTER_UNROLL
  for (int i = 0; i < 4; ++i, to += pitch) {
    const int32_t word = reinterpret_cast<Ints>(steps)[i];
    __builtin_memcpy(to, &word, sizeof word);
  }
#endif
}

DARTER_INLINE Bytes larger(Bytes a, Bytes b) { return a > b ? a : b; }

}  // namespace darter::cpu::DARTER_ISA
