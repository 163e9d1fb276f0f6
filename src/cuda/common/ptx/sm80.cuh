// Asynchronous copies and warp-level matrix products, as every GPU since Ampere has them. Shared memory is
// addressed by 32-bit offsets.
#pragma once

#include <cstdint>

#include "darter/types.h"

namespace darter::cuda::ptx {

// What one thread copies, and one row of an 8 x 8 matrix.
constexpr int kPiece = 16;

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// What one prefetch is sure to bring in.
constexpr int kSectorBytes = 32;

__device__ __forceinline__ void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ __forceinline__ void prefetch_sector_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Sixteen bytes, of which those past `valid` are not read and become zero.
__device__ __forceinline__ void copy_async(uint32_t to, const void* from, int valid = kPiece) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid) : "memory");
}

// The same through the L1 cache, for bytes that the multiprocessor will read again.
__device__ __forceinline__ void copy_async_cached(uint32_t to, const void* from, int valid = kPiece) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid) : "memory");
}

// Four or eight bytes, or zeros unless `real`.
template <int kBytes>
__device__ __forceinline__ void copy_async_small(uint32_t to, const void* from, bool real) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
               "r"(real ? kBytes : 0)
               : "memory");
}
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until all but the latest kPending of this thread's committed groups have landed.
template <int kPending>
__device__ __forceinline__ void wait_for_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ __forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8 x 8 matrices of 16-bit elements. Lanes 8i to 8i + 7 give the rows of matrix i.
__device__ __forceinline__ void load_matrices(uint32_t* to, uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from)
               : "memory");
}

__device__ __forceinline__ void load_transposed_matrices(uint32_t (&to)[4], uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from)
               : "memory");
}

// The row and the piece that a lane names to load 16 rows of two pieces, as one left operand or as two right
// operands of eight rows each.
struct LaneSource {
  int row, piece;

  __device__ __forceinline__ static LaneSource left(int lane) { return {lane % 16, lane / 16}; }
  __device__ __forceinline__ static LaneSource right(int lane) {
    return {lane % 8 + lane / 16 * 8, lane / 8 % 2};
  }
};

#define DARTER_MMA(shape_and_types)                                                                          \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// sums [16, 8] += a [16, two pieces] x b [8, two pieces]^T, where f32 stands for tf32. Lane l holds columns
// 2 (l % 4) and the next of row l / 4 in sums[0] and sums[1], and of row l / 4 + 8 in the other two.
template <DType kType>
__device__ __forceinline__ void multiply_add(float* sums, const uint32_t (&a)[4], const uint32_t* b) {
  if constexpr (kType == DType::f16) {
    DARTER_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (kType == DType::bf16) {
    DARTER_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else {
    DARTER_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
}

#undef DARTER_MMA

}  // namespace darter::cuda::ptx
