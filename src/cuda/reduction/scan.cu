// Scan along the middle axis of a dense [outer, extent, inner].
//
// Long rows of floats take one pass over memory. A block scans a tile, publishes its total, and adds up the
// totals before it. Those form a tree of 32 to a node, each published by the last tile under it, so the order
// of the additions is fixed: decoupled look-back would add whatever happens to be ready, and differ between
// runs. A block waits only for blocks with lower numbers, which the GPU starts first.
#include "cuda/choice/families.h"
#include "cuda/common/indexing.cuh"
#include "cuda/common/ptx/sm80.cuh"
#include "cuda/common/team.cuh"

namespace darter::cuda {
namespace {

constexpr int kRun = 4;      // Consecutive elements of a thread: 16 bytes.
constexpr int kRounds = 12;  // A warp takes its part of the tile in this many coalesced rounds.
constexpr int kTile = kThreads * kRun * kRounds;
// A block asks L2 for the tile this far ahead, which keeps memory busy while blocks wait for each other.
constexpr int kTilesAhead = 96;
constexpr int kLevels = 4;
constexpr int kLevelShift = 5;
// A NaN that no addition gives.
constexpr uint32_t kUnpublished = 0xffffffff;

struct ScanArguments {
  Tensor x, y;
  int lines, extent;
  Divisor inner, tiles;  // Tiles of one line.
  int team;
  bool exclusive, reverse;
  bool aligned;      // Both sides are f32, and every line starts on 16 bytes and runs forwards.
  uint32_t* totals;  // [lines, kLevels, tiles], of which the upper levels use little.
};

// Inclusive, within teams of consecutive lanes.
template <class T>
__device__ __forceinline__ T scan_lanes(T value, int rank, int team) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T before = __shfl_up_sync(kAllLanes, value, distance, team);
    if (rank >= distance) value += before;
  }
  return value;
}

// A warp walks a row, or a single thread walks a column.
template <class T>
__global__ void __launch_bounds__(kThreads) scan_lines(const __grid_constant__ ScanArguments args) {
  const Member member(args.team);
  int outer = member.row;
  const int column = args.inner.peel(outer);
  begin_kernel();
  if (member.row >= args.lines) return;
  T carry = 0;
#pragma unroll 1
  for (int done = 0; done < args.extent; done += args.team) {
    const int i = done + member.rank;
    const int index =
        (outer * args.extent + (args.reverse ? args.extent - 1 - i : i)) * args.inner.value() + column;
    T through = i < args.extent ? load_any<T>(args.x, index) : 0;
    T before = 0;
    T all = through;
    if (args.team > 1) {
      through = scan_lanes(through, member.rank, kWarp);
      before = __shfl_up_sync(kAllLanes, through, 1);
      all = __shfl_sync(kAllLanes, through, kWarp - 1);
    }
    if (i < args.extent)
      store_any(args.y, index, carry + (!args.exclusive ? through : member.rank > 0 ? before : 0));
    carry += all;
  }
}

__global__ void __launch_bounds__(kThreads) clear_totals(uint32_t* totals, int count) {
  begin_kernel();
  if (thread_index() < count) totals[thread_index()] = kUnpublished;
}

// One warp publishes the tile's total and returns the sum of all tiles before it.
__device__ __forceinline__ float exchange_totals(volatile uint32_t* totals, int tiles, int tile,
                                                 float total) {
  const int lane = threadIdx.x % kWarp;
  if (lane == 0) totals[tile] = __float_as_uint(total);
  volatile uint32_t* siblings[kLevels];
  uint32_t seen[kLevels];
#pragma unroll
  for (int level = 0; level < kLevels; ++level) {
    const int node = tile >> (level * kLevelShift);
    siblings[level] = totals + level * tiles + node / kWarp * kWarp + lane;
    seen[level] = lane < node % kWarp ? *siblings[level] : 0;
  }
  float before = 0;
#pragma unroll
  for (int level = 0; level < kLevels; ++level) {
    while (seen[level] == kUnpublished) seen[level] = *siblings[level];
    before += team_reduce(__uint_as_float(seen[level]), kWarp, Add{});
    // Before waiting for the next level, or the tiles would form one long chain.
    const int shift = (level + 1) * kLevelShift;
    if (level + 1 < kLevels && lane == 0 && (tile + 1) % (1 << shift) == 0) {
      totals[(level + 1) * tiles + (tile >> shift)] = __float_as_uint(before + total);
    }
  }
  return before;
}

__global__ void __launch_bounds__(kThreads) scan_tiles(const __grid_constant__ ScanArguments args) {
  __shared__ float warp_totals[kThreads / kWarp];
  __shared__ float tiles_before;
  int line = static_cast<int>(blockIdx.x);
  const int tile = args.tiles.peel(line);
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int first = tile * kTile + (warp * kRounds * kWarp + lane) * kRun;
  const bool whole = args.aligned && (tile + 1) * kTile <= args.extent;
  const auto position = [&](int round, int i) { return first + round * kWarp * kRun + i; };
  const auto index = [&](int at) { return line * args.extent + (args.reverse ? args.extent - 1 - at : at); };
  begin_kernel();

  float values[kRounds][kRun];
  if (whole) {
    if (tile + kTilesAhead < args.extent / kTile) {
      constexpr int kSector = ptx::kSectorBytes / sizeof(float);
      const float* ahead = &element<float>(args.x, line * args.extent + (tile + kTilesAhead) * kTile);
#pragma unroll
      for (int i = 0; i < kTile / kSector; i += kThreads)
        ptx::prefetch_sector_to_l2(ahead + (i + threadIdx.x) * kSector);
    }
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const float4 run =
          reinterpret_cast<const float4&>(element<float>(args.x, line * args.extent + position(round, 0)));
      memcpy(values[round], &run, sizeof(run));
    }
  } else {
#pragma unroll
    for (int i = 0; i < kRounds * kRun; ++i) {
      const int at = position(i / kRun, i % kRun);
      values[i / kRun][i % kRun] = at < args.extent ? load_float(args.x, index(at)) : 0;
    }
  }

  // Each value becomes the sum within its warp.
  float carry = 0;
#pragma unroll
  for (auto& run : values) {
    const float through = scan_lanes((run[0] + run[1]) + (run[2] + run[3]), lane, kWarp);
    const float lanes_before = __shfl_up_sync(kAllLanes, through, 1);
    float sum = lane > 0 ? carry + lanes_before : carry;
#pragma unroll
    for (float& value : run) {
      const float before = sum;
      sum += value;
      value = args.exclusive ? before : sum;
    }
    carry += __shfl_sync(kAllLanes, through, kWarp - 1);
  }
  if (lane == 0) warp_totals[warp] = carry;
  __syncthreads();
  float warps_before = 0;
  float total = 0;
#pragma unroll
  for (int other = 0; other < kThreads / kWarp; ++other) {
    if (other == warp) warps_before = total;
    total += warp_totals[other];
  }
  if (warp == 0) {
    const int tiles = args.tiles.value();
    const float before = exchange_totals(args.totals + line * kLevels * tiles, tiles, tile, total);
    if (lane == 0) tiles_before = before;
  }
  __syncthreads();

  const float base = tiles_before + warps_before;
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const float* run = values[round];
    if (whole) {
      reinterpret_cast<float4&>(element<float>(args.y, line * args.extent + position(round, 0))) = {
          base + run[0], base + run[1], base + run[2], base + run[3]};
      continue;
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (position(round, i) < args.extent) store_float(args.y, index(position(round, i)), base + run[i]);
    }
  }
}

AxisSplit split_of(const Site& site) {
  const int axis = site.op<ir::Scan>().axis;
  return split_at(site.input().shape(), axis, axis);
}

// The tiles of one line, or zero where lines are walked whole.
int64_t tiles_of(const Site& site) {
  const AxisSplit split = split_of(site);
  return fits_f32(site.input().dtype()) && split.inner == 1 && split.extent >= kTile / 2
             ? ceil_div(split.extent, kTile)
             : 0;
}

void enqueue_scan(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const auto& op = site.op<ir::Scan>();
  const Operand x = site.input();
  const Operand y = site.output();
  const AxisSplit split = split_of(site);
  const int64_t lines = split.outer * split.inner;
  const int64_t tiles = tiles_of(site);
  const bool aligned = x.dtype() == DType::f32 && y.dtype() == DType::f32 && !op.reverse &&
                       x.starts_aligned(kRun) && y.starts_aligned(kRun) &&
                       (lines == 1 || split.extent % kRun == 0);
  const ScanArguments args{x.at(addresses),
                           y.at(addresses),
                           static_cast<int>(lines),
                           static_cast<int>(split.extent),
                           split.inner,
                           tiles,
                           split.inner == 1 ? kWarp : 1,
                           op.exclusive,
                           op.reverse,
                           aligned,
                           reinterpret_cast<uint32_t*>(addresses.scratch())};
  if (tiles == 0) {
    const auto kernel = for_type(x.dtype(), scan_lines<float>, scan_lines<double>, scan_lines<int64_t>);
    return launch(kernel, {blocks_for(lines * args.team), kThreads}, stream, args);
  }
  const int totals = static_cast<int>(lines * kLevels * tiles);
  launch(clear_totals, {blocks_for(totals), kThreads}, stream, args.totals, totals);
  launch(scan_tiles, {static_cast<unsigned>(lines * tiles), kThreads}, stream, args);
}

Candidate offer_scan(const Start& start) {
  const Site site = start.site();
  const int64_t tiles = tiles_of(site);
  return plain_step(start.node, tiles > 0 ? "scan_tiles" : "scan_lines", enqueue_scan,
                    split_of(site).outer * kLevels * tiles * sizeof(uint32_t));
}

}  // namespace

const Family kScan{only<offer_scan>, takes_every<ir::Scan>, kDense, kDense};

}  // namespace darter::cuda
