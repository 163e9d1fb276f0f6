// D[64, N] += A[64, 32] B[N, 32]^T, of u8 and i8, or of 8-bit floats, whose D holds the bits of f32. See
// wgmma.cuh.
#pragma once

#include "cuda/common/ptx/wgmma.cuh"

namespace darter::cuda {

#define DARTER_I4(i) "+r"(d[i]), "+r"(d[(i) + 1]), "+r"(d[(i) + 2]), "+r"(d[(i) + 3])
#define DARTER_I8(i) DARTER_I4(i), DARTER_I4((i) + 4)
#define DARTER_I16(i) DARTER_I8(i), DARTER_I8((i) + 8)
#define DARTER_I24(i) DARTER_I16(i), DARTER_I8((i) + 16)
#define DARTER_I32(i) DARTER_I16(i), DARTER_I16((i) + 16)
#define DARTER_I40(i) DARTER_I32(i), DARTER_I8((i) + 32)
#define DARTER_I64(i) DARTER_I32(i), DARTER_I32((i) + 32)
#define DARTER_I128(i) DARTER_I64(i), DARTER_I64((i) + 64)
#define DARTER_NAMES24 DARTER_TEN() DARTER_TEN(1) "%20,%21,%22,%23"
#define DARTER_NAMES40 DARTER_NAMES32 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define DARTER_BYTES(n, count, types, operands)                                                            \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32." types " {" DARTER_NAMES##count "}, " operands \
                                                                                            ";"            \
               : DARTER_I##count(0)                                                                        \
               : "l"(a), "l"(b))
#define DARTER_DEFINE_BYTES(n, count, operands)                               \
  template <bool kF8 = false>                                                 \
  DARTER_DEVICE void multiply_bytes(int(&d)[count], uint64_t a, uint64_t b) { \
    if constexpr (kF8) {                                                      \
      DARTER_BYTES(n, count, "f32.e4m3.e4m3", operands ", 1, 1, 1");          \
    } else {                                                                  \
      DARTER_BYTES(n, count, "s32.u8.s8", operands ", 1");                    \
    }                                                                         \
  }
DARTER_DEFINE_BYTES(16, 8, "%8, %9")
DARTER_DEFINE_BYTES(32, 16, "%16, %17")
DARTER_DEFINE_BYTES(48, 24, "%24, %25")
DARTER_DEFINE_BYTES(64, 32, "%32, %33")
DARTER_DEFINE_BYTES(80, 40, "%40, %41")
DARTER_DEFINE_BYTES(128, 64, "%64, %65")
DARTER_DEFINE_BYTES(256, 128, "%128, %129")

}  // namespace darter::cuda
