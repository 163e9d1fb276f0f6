// Hopper's barriers and copy engine. Shared memory is addressed by 32-bit offsets throughout.
#pragma once

#include <cuda.h>

#include "cuda/common/ptx/sm80.cuh"

#define DARTER_DEVICE __device__ __forceinline__

namespace darter::cuda::ptx {

// The compiler may turn `?:` between two elements of an array into an index, which moves it out of registers.
DARTER_DEVICE float select(bool condition, float when_true, float when_false) {
  return condition ? when_true : when_false;
}

// The same number, but new to the compiler, so that it does not fill registers with what follows from it.
DARTER_DEVICE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// ---- Warps and clusters

// A value that is the same in every lane, in a way that the compiler can see: it then keeps what follows in
// uniform registers, and does not work the value out again wherever it is used.
template <class T>
DARTER_DEVICE T uniform(T value) {
  return __shfl_sync(~0U, value, 0);
}
DARTER_DEVICE int warp_index() { return uniform(static_cast<int>(threadIdx.x / 32)); }
DARTER_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % 32); }

// True in one lane of a converged warp, and always in the same one.
DARTER_DEVICE bool elect() {
  uint32_t elected = 0;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

DARTER_DEVICE void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

DARTER_DEVICE void signal_threads(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

DARTER_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same offset in the shared memory of another block of the cluster.
DARTER_DEVICE uint32_t in_block(uint32_t address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

template <int kCount>
DARTER_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
DARTER_DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// ---- Barriers in shared memory, of eight bytes each

DARTER_DEVICE void init_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DARTER_DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

DARTER_DEVICE void arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DARTER_DEVICE void arrive(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// For a barrier of this block, or one from in_block(). It has no branch.
DARTER_DEVICE void arrive_if(uint32_t barrier, bool really) {
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(barrier),
      "r"(static_cast<int>(really))
      : "memory");
}

// Arrives, and holds the phase open until copies of this many bytes have landed.
DARTER_DEVICE void expect_bytes(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
DARTER_DEVICE void wait(uint32_t barrier, int parity) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

// The same, for a barrier that guards what other blocks have stored.
DARTER_DEVICE void wait_for_cluster(uint32_t barrier, int parity) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], %1;"
      "@!p bra again;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// ---- The copy engine

DARTER_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

DARTER_DEVICE void prefetch_to_l2(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

DARTER_DEVICE void load_bytes(uint32_t to, const void* from, int bytes, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

// Into both blocks of a cluster of two, at the same offsets.
DARTER_DEVICE void load_bytes_for_pair(uint32_t to, const void* from, int bytes, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"(uint16_t{3})
      : "memory");
}

DARTER_DEVICE void load_tile(uint32_t to, const CUtensorMap& map, int column, int row, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
      "[%4];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(barrier)
      : "memory");
}

DARTER_DEVICE void load_box(uint32_t to, const CUtensorMap& map, int channel, int x, int y, int n,
                            uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(n), "r"(barrier)
      : "memory");
}

// One tap (dx, dy) of the windows whose corners follow (x, y) in image n, running on over rows and images.
DARTER_DEVICE void load_im2col(uint32_t to, const CUtensorMap& map, int channel, int x, int y, int n,
                               uint16_t dx, uint16_t dy, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(n), "r"(barrier), "h"(dx), "h"(dy)
      : "memory");
}

DARTER_DEVICE void load_im2col(uint32_t to, const CUtensorMap& map, int channel, int x, int y, int z, int n,
                               uint16_t dx, uint16_t dy, uint16_t dz, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(n), "r"(barrier), "h"(dx), "h"(dy), "h"(dz)
      : "memory");
}

// Each thread that wrote shared memory runs this before the copy engine or the tensor cores read it.
DARTER_DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Makes the stores since the last call one of those that wait_for_store_reads() counts. It takes longer than
// a store does.
DARTER_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

DARTER_DEVICE void store_tile(const CUtensorMap& map, int column, int row, uint32_t from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
               "r"(column), "r"(row), "r"(from)
               : "memory");
}

DARTER_DEVICE void store_box(const CUtensorMap& map, int channel, int x, int y, int n, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
      "r"(channel), "r"(x), "r"(y), "r"(n), "r"(from)
      : "memory");
}

// Until all but the latest kPending of this thread's stores have read their shared memory.
template <int kPending = 0>
DARTER_DEVICE void wait_for_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// ---- Plain accesses

// To an address and a barrier from in_block().
DARTER_DEVICE void send(uint32_t to, float4 value, uint32_t barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(barrier)
      : "memory");
}

// The reverse of load_matrices().
DARTER_DEVICE void store_matrices(uint32_t to, const uint32_t* from) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(from[0]),
               "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

}  // namespace darter::cuda::ptx
