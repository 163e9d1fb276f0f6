// Warpgroup matrix products: D[64, N] += A[64, 16] B[N, 16]^T, in f32.
//
// A thread holds N / 2 elements of D. Element i lies in row 16 warp + lane / 4 + 8 (i / 2 % 2) and in column
// 8 (i / 4) + 2 (lane % 4) + i % 2.
#pragma once

#include "cuda/common/ptx/sm90.cuh"

namespace darter::cuda::wgmma {

// An operand of 128-, 64- or 32-byte rows under the swizzle of that width, with the distance between its
// groups of eight rows.
__host__ DARTER_DEVICE uint64_t swizzled(uint32_t address, int row_bytes = 128, uint32_t along_rows = 1024) {
  const uint64_t mode = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | uint64_t{1} << 16 | uint64_t{along_rows >> 4} << 32 | mode << 62;
}

// An operand of blocks that hold 8 rows of 16 bytes each, with the distances between blocks along K and rows.
__host__ DARTER_DEVICE uint64_t blocked(uint32_t address, uint32_t along_k, uint32_t along_rows) {
  return (address & 0x3ffff) >> 4 | uint64_t{along_k >> 4} << 16 | uint64_t{along_rows >> 4} << 32;
}

DARTER_DEVICE uint64_t advanced(uint64_t operand, int bytes) { return operand + (bytes >> 4); }

// The same by units of 16 bytes, in fewer instructions where the distance is no constant.
DARTER_DEVICE uint64_t advanced_by_units(uint64_t operand, uint32_t units) {
  return operand >> 32 << 32 | (static_cast<uint32_t>(operand) + units);
}

DARTER_DEVICE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DARTER_DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
DARTER_DEVICE void wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler does not know that the products are asynchronous. This keeps it from moving an access to their
// registers across begin() or wait().
template <int kCount>
DARTER_DEVICE void pin(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int kCount>
DARTER_DEVICE void pin(int (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

// An instruction names each of its registers. A and B come last, so that one list of names serves every N.
#define DARTER_D4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define DARTER_D8(i) DARTER_D4(i), DARTER_D4((i) + 4)
#define DARTER_D16(i) DARTER_D8(i), DARTER_D8((i) + 8)
#define DARTER_D32(i) DARTER_D16(i), DARTER_D16((i) + 16)
#define DARTER_D60(i) DARTER_D32(i), DARTER_D16((i) + 32), DARTER_D8((i) + 48), DARTER_D4((i) + 56)
#define DARTER_D64(i) DARTER_D32(i), DARTER_D32((i) + 32)
#define DARTER_D96(i) DARTER_D64(i), DARTER_D32((i) + 64)
#define DARTER_D128(i) DARTER_D64(i), DARTER_D64((i) + 64)
#define DARTER_TEN(t) \
  "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define DARTER_NAMES8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define DARTER_NAMES16 DARTER_TEN() "%10,%11,%12,%13,%14,%15"
#define DARTER_NAMES32 DARTER_TEN() DARTER_TEN(1) DARTER_TEN(2) "%30,%31"
#define DARTER_FIRST50 DARTER_TEN() DARTER_TEN(1) DARTER_TEN(2) DARTER_TEN(3) DARTER_TEN(4)
#define DARTER_FIRST60 DARTER_FIRST50 DARTER_TEN(5)
#define DARTER_FIRST90 DARTER_FIRST60 DARTER_TEN(6) DARTER_TEN(7) DARTER_TEN(8)
#define DARTER_NAMES60 DARTER_FIRST50 "%50,%51,%52,%53,%54,%55,%56,%57,%58,%59"
#define DARTER_NAMES64 DARTER_FIRST60 "%60,%61,%62,%63"
#define DARTER_NAMES96 DARTER_FIRST90 "%90,%91,%92,%93,%94,%95"
#define DARTER_NAMES128 \
  DARTER_FIRST90 DARTER_TEN(9) DARTER_TEN(10) DARTER_TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127"

#define DARTER_WGMMA(n, count, type, operands, ...)                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" DARTER_NAMES##count \
               "}, " operands ";"                                                                       \
               : DARTER_D##count(0)                                                                     \
               : __VA_ARGS__)
#define DARTER_WGMMA_OF_TYPE(n, count, operands, ...)      \
  if constexpr (kType == DType::f16) {                     \
    DARTER_WGMMA(n, count, "f16", operands, __VA_ARGS__);  \
  } else {                                                 \
    DARTER_WGMMA(n, count, "bf16", operands, __VA_ARGS__); \
  }
#define DARTER_DEFINE_MULTIPLY(n, count, i0, i1, i2, i3, i4, i5)                                         \
  template <DType kType>                                                                                 \
  DARTER_DEVICE void multiply(float(&d)[count], uint64_t a, uint64_t b) {                                \
    DARTER_WGMMA_OF_TYPE(n, count, "%" #i0 ", %" #i1 ", 1, 1, 1, 0, 0", "l"(a), "l"(b))                  \
  }                                                                                                      \
  template <DType kType>                                                                                 \
  DARTER_DEVICE void overwrite(float(&d)[count], uint64_t a, uint64_t b) {                               \
    DARTER_WGMMA_OF_TYPE(n, count, "%" #i0 ", %" #i1 ", 0, 1, 1, 0, 0", "l"(a), "l"(b))                  \
  }                                                                                                      \
  template <DType kType, bool kRowsAlongK = false>                                                       \
  DARTER_DEVICE void multiply(float(&d)[count], const uint32_t* a, uint64_t b) {                         \
    DARTER_WGMMA_OF_TYPE(n, count, "{%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", 1, 1, 1, %" #i5, \
                         "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kRowsAlongK}))      \
  }

// multiply<kType>(d, a, b) takes N from the size of d. A is in shared memory, or in registers in the order in
// which 16 columns of D pack into pairs. With kRowsAlongK, B lies transposed: a row for each K.
// overwrite() ignores what d held.
DARTER_DEFINE_MULTIPLY(16, 8, 8, 9, 10, 11, 12, 13)
DARTER_DEFINE_MULTIPLY(32, 16, 16, 17, 18, 19, 20, 21)
DARTER_DEFINE_MULTIPLY(64, 32, 32, 33, 34, 35, 36, 37)
DARTER_DEFINE_MULTIPLY(120, 60, 60, 61, 62, 63, 64, 65)
DARTER_DEFINE_MULTIPLY(128, 64, 64, 65, 66, 67, 68, 69)
DARTER_DEFINE_MULTIPLY(192, 96, 96, 97, 98, 99, 100, 101)
DARTER_DEFINE_MULTIPLY(256, 128, 128, 129, 130, 131, 132, 133)

}  // namespace darter::cuda::wgmma
