// Asynchronous copies and warp-level matrix products, as every GPU since Ampere has them, with what stands in
// for them on Turing. Shared memory is addressed by 32-bit offsets.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/common/numbers.cuh"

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

// A load past L1 that also brings the pieces around it into L2.
__device__ __forceinline__ uint4 load_and_prefetch(const uint4* from) {
  uint4 bits;
  if constexpr (kIsTuring) {
    bits = __ldcg(from);
  } else {
    asm volatile("ld.global.cg.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(from));
  }
  return bits;
}

// Whether the tensor cores take this type, where f32 stands for tf32.
constexpr bool can_multiply(DType type) { return !kIsTuring || type == DType::f16 || type == DType::u8; }

// A copy of a piece to shared memory, or of zeros unless `real`. It is on its way once finish() has been
// called. Turing has to carry it in registers until then, so work between the two hides its latency.
class Transfer {
 public:
  __device__ __forceinline__ Transfer(uint32_t to, const void* from, uint32_t real) : to_(to) {
    if constexpr (!kIsTuring) {
      asm volatile(
          "{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, zeros; "
          "}" ::"r"(to),
          "l"(from), "r"(real)
          : "memory");
    } else if (real) {
      carried_ = __ldcg(static_cast<const uint4*>(from));
    }
  }

  __device__ __forceinline__ void finish() const {
    if constexpr (kIsTuring) *static_cast<uint4*>(__cvta_shared_to_generic(to_)) = carried_;
  }

 private:
  uint32_t to_;
  uint4 carried_{};
};

// Sixteen bytes, of which those past `valid` are not read and become zero. `valid` is a multiple of four.
__device__ __forceinline__ void copy_async(uint32_t to, const void* from, int valid = kPiece) {
  if constexpr (kIsTuring) {
    const auto word = [&](int i) { return 4 * i < valid ? static_cast<const uint32_t*>(from)[i] : 0; };
    *static_cast<uint4*>(__cvta_shared_to_generic(to)) =
        valid == kPiece ? *static_cast<const uint4*>(from) : uint4{word(0), word(1), word(2), 0};
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid) : "memory");
  }
}

// The same through the L1 cache, for bytes that the multiprocessor will read again. Not for Turing.
__device__ __forceinline__ void copy_async_cached(uint32_t to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Four or eight bytes, or zeros unless `real`.
template <int kBytes>
__device__ __forceinline__ void copy_async_small(uint32_t to, const void* from, bool real) {
  if constexpr (!kIsTuring) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
                 "r"(real ? kBytes : 0)
                 : "memory");
  } else {
    using Word = std::conditional_t<kBytes == 4, uint32_t, uint64_t>;
    *static_cast<Word*>(__cvta_shared_to_generic(to)) = real ? *static_cast<const Word*>(from) : 0;
  }
}

__device__ __forceinline__ void commit_copies() {
  if constexpr (!kIsTuring) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Until all but the latest kPending of this thread's committed groups have landed.
template <int kPending>
__device__ __forceinline__ void wait_for_groups() {
  if constexpr (!kIsTuring) asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ __forceinline__ void wait_for_copies() {
  if constexpr (!kIsTuring) asm volatile("cp.async.wait_all;" ::: "memory");
}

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

__device__ __forceinline__ void round_to_tf32(uint32_t& bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
}

#define DARTER_MMA(shape_and_types)                                                                          \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// sums [16, 8] += a [16, two pieces] x b [8, two pieces]^T, where f32 stands for tf32, and u8 for u8 times i8
// with sums that hold the bits of an i32. Lane l holds columns 2 (l % 4) and the next of row l / 4 in sums[0]
// and sums[1], and of row l / 4 + 8 in the other two.
template <DType kType>
__device__ __forceinline__ void multiply_add(float* sums, const uint32_t (&a)[4], const uint32_t* b) {
  if constexpr (!can_multiply(kType)) {
    __trap();
  } else if constexpr (kType == DType::u8) {
    int bits[] = {__float_as_int(sums[0]), __float_as_int(sums[1]), __float_as_int(sums[2]),
                  __float_as_int(sums[3])};
    if constexpr (kIsTuring) {
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(bits[quarter % 2 * 2]), "+r"(bits[quarter % 2 * 2 + 1])
            : "r"(a[quarter]), "r"(b[quarter / 2]));
      }
    } else {
      asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
          "{%0, %1, %2, %3};"
          : "+r"(bits[0]), "+r"(bits[1]), "+r"(bits[2]), "+r"(bits[3])
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = __int_as_float(bits[i]);
  } else if constexpr (kIsTuring) {
    // Turing's product is half as deep.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, "
          "%3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
  } else if constexpr (kType == DType::f16) {
    DARTER_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (kType == DType::bf16) {
    DARTER_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else {
    DARTER_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
}

#undef DARTER_MMA

}  // namespace darter::cuda::ptx
