// The step of a matrix product for each kind of word. Integer sums keep their bits in the registers for
// floats. Instructions beyond a file's own instruction set are in assembly, so that no file needs flags for
// them.
#pragma once

#include "cpu/kernels/simd.h"

namespace darter::cpu::DARTER_ISA {

// What a word of a or b holds, and for integers which instructions multiply it. See Kernels.
enum class Word : uint8_t { f32, bf16, pairs, dot_pairs, bounded_quads, dot_quads };

constexpr bool is_integer(Word word) { return word >= Word::pairs; }

#if defined(__AVX2__)

inline constexpr Ints kOnes = Ints{} + 0x10001;  // In 16 bits.

template <Word kWord>
DARTER_INLINE Vec add_integers(Vec a, Vec b, Vec sum) {
  Vec products;
  if constexpr (kWord == Word::pairs) {
    asm volatile("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
  } else if constexpr (kWord == Word::bounded_quads) {
    // Of 16 registers, none is left for the ones.
    asm volatile("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(products)
#ifdef __AVX512F__
                 : "v"(a), "v"(b), "v"(kOnes));
#else
                 : "v"(a), "v"(b), "m"(kOnes));
#endif
  } else if constexpr (kShortVectors && kWord == Word::dot_pairs) {
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  } else if constexpr (kShortVectors) {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  } else if constexpr (kWord == Word::dot_pairs) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
  return sum;
}

#elif defined(__x86_64__)

template <Word kWord>
DARTER_INLINE Vec add_integers(Vec a, Vec b, Vec sum) {
  const __m128i products = _mm_madd_epi16(reinterpret_cast<__m128i>(a), reinterpret_cast<__m128i>(b));
  return from_bits(bits_of(sum) + reinterpret_cast<Ints>(products));
}

#else

// Only the assembler learns of dot products, so the other kernels still run on processors without them.
#ifdef __ARM_FEATURE_DOTPROD
#define DARTER_ALLOW_DOT ""
#else
#define DARTER_ALLOW_DOT ".arch armv8.2-a+dotprod\n"
#endif

template <Word kWord>
DARTER_INLINE Vec add_integers(Vec a, Vec b, Vec sum) {
  if constexpr (kWord == Word::dot_quads) {
    asm(DARTER_ALLOW_DOT "sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  } else {
    const auto low = [](Vec v) { return bits_of(v) << 16 >> 16; };
    return from_bits(bits_of(sum) + low(a) * low(b) + (bits_of(a) >> 16) * (bits_of(b) >> 16));
  }
}

#endif

template <Word kWord>
DARTER_INLINE Vec add_product(float a, Vec b, Vec sum) {
  if constexpr (is_integer(kWord)) return add_integers<kWord>(splat(a), b, sum);
#ifdef __AVX512BF16__
  if constexpr (kWord == Word::bf16) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(splat(a)), reinterpret_cast<__m512bh>(b));
  }
#endif
  return multiply_add(splat(a), b, sum);
}

}  // namespace darter::cpu::DARTER_ISA
