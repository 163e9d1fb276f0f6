// Reduce over the middle axis of a dense [outer, extent, inner].
//
// A block's threads are laid out as [rows][lanes][columns], the last fastest, so that reads coalesce whether
// or not inner is one. The lanes share one result: each folds every lanes-th element, and they combine by
// shuffles within a warp and through shared memory across warps. Where that would leave most of the GPU idle,
// the extent is cut into parts and a second launch reduces their results. The order is fixed throughout.
#include "cuda/choice/families.h"
#include "cuda/common/element.cuh"
#include "cuda/common/indexing.cuh"
#include "cuda/indexing/ranking.cuh"

namespace darter::cuda {
namespace {

using Kind = ir::Reduce::Kind;

constexpr int kInFlight = 4;

// Columns count vectors in the vector kernel. The result is [outer, parts, columns].
struct Geometry {
  int outer, extent, columns;
  int column_shift, lane_shift;  // The block's sides, as powers of two.
  Divisor column_blocks, parts;
  int part_extent;
};

struct ReduceArguments {
  Tensor x, y;
  Geometry geometry;
  Kind kind;
  int divisor;          // Of a mean.
  bool across_vectors;  // The vectors lie along the reduced axis.
  bool squares;         // The vector kernel squares what it reads.
};

// A thread's share of the work.
struct Share {
  int first, step, count;  // In units of the input.
  int position, stride;    // The same along the extent.
  int result;              // In units of the output, or -1 for a thread that stores nothing.

  __device__ __forceinline__ explicit Share(const Geometry& g) {
    int block = static_cast<int>(blockIdx.x);
    const int thread = static_cast<int>(threadIdx.x);
    const int column =
        (g.column_blocks.peel(block) << g.column_shift) + (thread & ((1 << g.column_shift) - 1));
    const int part = g.parts.peel(block);
    const int team_shift = g.column_shift + g.lane_shift;
    const int outer = block * (kThreads >> team_shift) + (thread >> team_shift);
    stride = 1 << g.lane_shift;
    const int lane = (thread >> g.column_shift) & (stride - 1);
    const bool active = column < g.columns && outer < g.outer;
    position = part * g.part_extent + lane;
    const int end = min((part + 1) * g.part_extent, g.extent);
    count = active ? max(end - position + stride - 1, 0) >> g.lane_shift : 0;
    first = active ? (outer * g.extent + position) * g.columns + column : 0;
    step = stride * g.columns;
    result = active && lane == 0 ? (outer * g.parts.value() + part) * g.columns + column : -1;
  }
};

// A state is a few words, and each has its own row of shared memory, which keeps the banks apart.
template <class State, class Merge>
__device__ __forceinline__ void combine_lanes(const Geometry& g, State& state, Merge merge) {
  constexpr int kWords = sizeof(State) / sizeof(uint32_t);
  uint32_t words[kWords];
  const auto merge_words = [&] {
    State other;
    memcpy(&other, words, sizeof(State));
    merge(state, other);
  };
  const int columns = 1 << g.column_shift;
  const int team = columns << g.lane_shift;
  for (int distance = columns; distance < min(team, kWarp); distance *= 2) {
    memcpy(words, &state, sizeof(State));
#pragma unroll
    for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
    merge_words();
  }
  const int spacing = max(columns, kWarp);
  if (team <= spacing) return;

  __shared__ uint32_t exchange[kWords][kThreads];
  memcpy(words, &state, sizeof(State));
#pragma unroll
  for (int word = 0; word < kWords; ++word) exchange[word][threadIdx.x] = words[word];
  __syncthreads();
  if ((threadIdx.x & (team - 1)) >= columns) return;
#pragma unroll 1
  for (int distance = spacing; distance < team; distance += spacing) {
#pragma unroll
    for (int word = 0; word < kWords; ++word) words[word] = exchange[word][threadIdx.x + distance];
    merge_words();
  }
}

// Sums and means of floats, or with kExtreme their maxima, a vector at a time.
template <bool kExtreme>
__global__ void __launch_bounds__(kThreads) reduce_vectors(const __grid_constant__ ReduceArguments args) {
  struct Sums {
    float values[kVector];
  };
  const auto fold = [](float a, float b) { return kExtreme ? larger(a, b) : a + b; };
  const auto add = [&](Sums& sums, const Sums& other) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) sums.values[i] = fold(sums.values[i], other.values[i]);
  };
  const Share share(args.geometry);
  begin_kernel();

  constexpr float kNeutral = kExtreme ? -kInfinity : 0;
  Sums sums;
#pragma unroll
  for (float& value : sums.values) value = kNeutral;
  for (int done = 0; done < share.count; done += kInFlight) {
    Fetched<kVector> fetched[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (done + i < share.count) fetched[i].fetch(args.x, (share.first + (done + i) * share.step) * kVector);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (done + i >= share.count) continue;
      Sums next;
      fetched[i].unpack(args.x.dtype, next.values);
#pragma unroll
      for (int c = 0; c < kVector; ++c)
        sums.values[c] = fold(sums.values[c], next.values[c] * (args.squares ? next.values[c] : 1));
    }
  }
  combine_lanes(args.geometry, sums, add);
  if (share.result < 0) return;

  const float factor = args.kind == Kind::mean ? 1 / static_cast<float>(args.divisor) : 1;
  float total = kNeutral;
#pragma unroll
  for (float& value : sums.values) total = fold(total, value *= factor);
  if (args.across_vectors) return store_float(args.y, share.result, total);
  store_floats<kVector>(args.y, share.result * kVector, sums.values);
}

// The positions of floats' extremes. A run of kWidth lies along the reduced axis.
template <int kWidth>
__global__ void __launch_bounds__(kThreads) locate_extremes(const __grid_constant__ ReduceArguments args) {
  const Share share(args.geometry);
  const float sign = args.kind == Kind::arg_max ? 1 : -1;
  begin_kernel();
  uint32_t best = 0;  // Below every float.
  int position = 0;
  for (int done = 0; done < share.count; done += kInFlight) {
    Fetched<kWidth> fetched[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (done + i < share.count) fetched[i].fetch(args.x, (share.first + (done + i) * share.step) * kWidth);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (done + i >= share.count) continue;
      float values[kWidth];
      fetched[i].unpack(args.x.dtype, values);
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        const uint32_t rank = sortable(sign * values[c]);
        if (rank > best) position = (share.position + (done + i) * share.stride) * kWidth + c;
        best = max(best, rank);
      }
    }
  }
  uint64_t key = make_key(best, position);
  combine_lanes(args.geometry, key, [](uint64_t& own, uint64_t other) { own = max(own, other); });
  if (share.result >= 0) element<int64_t>(args.y, share.result) = position_of(key);
}

template <class T>
struct Contender {
  T value;
  int position;  // -1 for none yet.
};

// What a reduction of no elements gives.
template <class T>
__device__ __forceinline__ T neutral(Kind kind, DType type) {
  if (kind != Kind::min && kind != Kind::max) return kind == Kind::product;
  const bool top = kind == Kind::min;
  if constexpr (std::is_floating_point_v<T>) {
    return top ? kInfinity : -kInfinity;
  } else {
    switch (type) {
      case DType::boolean: return top;
      case DType::i8: return top ? INT8_MAX : INT8_MIN;
      case DType::u8: return top ? UINT8_MAX : 0;
      case DType::i32: return top ? INT32_MAX : INT32_MIN;
      default: return top ? INT64_MAX : INT64_MIN;
    }
  }
}

template <class T>
__device__ __forceinline__ void merge(Kind kind, Contender<T>& best, const Contender<T>& other) {
  switch (kind) {
    case Kind::sum:
    case Kind::mean: best.value += other.value; return;
    case Kind::product: best.value *= other.value; return;
    case Kind::min: best.value = smaller(best.value, other.value); return;
    case Kind::max: best.value = larger(best.value, other.value); return;
    default: break;
  }
  // NaN beats every number, and the lower position wins a tie.
  const auto beats = [&](T a, T b) { return b == b && (a != a || (kind == Kind::arg_max ? a > b : a < b)); };
  if (other.position < 0) return;
  if (best.position < 0 || beats(other.value, best.value) ||
      (!beats(best.value, other.value) && other.position < best.position)) {
    best = other;
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) reduce_elements(const __grid_constant__ ReduceArguments args) {
  const Share share(args.geometry);
  begin_kernel();
  Contender<T> best{neutral<T>(args.kind, args.x.dtype), -1};
#pragma unroll 1
  for (int i = 0; i < share.count; ++i) {
    merge(args.kind, best,
          {load_any<T>(args.x, share.first + i * share.step), share.position + i * share.stride});
  }
  combine_lanes(args.geometry, best, [&](Contender<T>& a, const Contender<T>& b) { merge(args.kind, a, b); });
  if (share.result < 0) return;
  if (args.kind >= Kind::arg_min) {
    element<int64_t>(args.y, share.result) = max(best.position, 0);
  } else {
    const bool divides = args.kind == Kind::mean && (std::is_floating_point_v<T> || args.divisor > 0);
    store_any(args.y, share.result, divides ? best.value / args.divisor : best.value);
  }
}

// One launch.
struct Pass {
  AxisSplit split;
  bool vectors;
  Geometry geometry;
  unsigned blocks;

  Pass(const AxisSplit& axes, Kind kind, bool aligned_floats, bool may_cut) : split(axes) {
    constexpr int kEnoughBlocks = 256, kBlocksWhenCut = 8192, kLeastPerLane = 16;
    vectors = aligned_floats &&
              (kind == Kind::sum || kind == Kind::mean || kind == Kind::max ||
               (kind >= Kind::arg_min && split.inner == 1)) &&
              (split.inner == 1 ? split.extent : split.inner) % kVector == 0;
    const int64_t extent = vectors && split.inner == 1 ? split.extent / kVector : split.extent;
    const int64_t columns = vectors && split.inner > 1 ? split.inner / kVector : split.inner;
    // First enough columns to read whole cache lines, then lanes, and then the columns that are left.
    const int least_columns = power_of_two_for(columns, vectors ? 8 : kWarp);
    const int lanes = power_of_two_for(ceil_div(extent, kInFlight), kThreads / least_columns);
    const int block_columns = power_of_two_for(columns, kThreads / lanes);
    const int64_t column_blocks = ceil_div(columns, block_columns);
    const int64_t whole_blocks = column_blocks * ceil_div(split.outer, kThreads / lanes / block_columns);

    int64_t part_extent = std::max<int64_t>(extent, 1);
    if (may_cut && kind < Kind::arg_min && whole_blocks < kEnoughBlocks &&
        extent > 2 * lanes * kLeastPerLane) {
      part_extent = round_up(ceil_div(extent, kBlocksWhenCut / whole_blocks), lanes * kLeastPerLane);
    }
    const int64_t parts = std::max<int64_t>(ceil_div(extent, part_extent), 1);
    geometry = {static_cast<int>(split.outer),
                static_cast<int>(extent),
                static_cast<int>(columns),
                __builtin_ctz(block_columns),
                __builtin_ctz(lanes),
                column_blocks,
                parts,
                static_cast<int>(part_extent)};
    blocks = static_cast<unsigned>(whole_blocks * parts);
  }

  AxisSplit result() const { return {split.outer, geometry.parts.value(), split.inner}; }

  void enqueue(Tensor x, Tensor y, Kind kind, int divisor, bool squares, cudaStream_t stream) const {
    auto kernel =
        for_type(x.dtype, reduce_elements<float>, reduce_elements<double>, reduce_elements<int64_t>);
    if (kind >= Kind::arg_min && fits_f32(x.dtype)) {
      kernel = vectors ? locate_extremes<kVector> : locate_extremes<1>;
    } else if (vectors) {
      kernel = kind == Kind::max ? reduce_vectors<true> : reduce_vectors<false>;
    }
    launch(kernel, {blocks, kThreads}, stream, {x, y, geometry, kind, divisor, split.inner == 1, squares});
  }
};

Pass first_pass(const Site& site, const Operand& x) {
  const auto& op = site.op<ir::Reduce>();
  const AxisSplit split = split_at(x.shape(), op.first, op.last);
  const bool aligned = x.starts_aligned() && (split.inner == 1 || site.output().starts_aligned());
  return {split, op.kind, fits_f32(x.dtype()) && aligned, true};
}

DType partial_type(DType input) {
  return fits_f32(input) ? DType::f32 : input == DType::f64 ? input : DType::i64;
}

// `source` is the Reduce itself, or a Map that squares its input.
void enqueue_reduce(const Site& site, const Site& source, const Addresses& addresses, cudaStream_t stream) {
  const Kind kind = site.op<ir::Reduce>().kind;
  const Tensor x = source.input().at(addresses);
  const Tensor y = site.output().at(addresses);
  const Pass first = first_pass(site, source.input());
  const int divisor = static_cast<int>(first.split.extent);
  const bool squares = source.index() != site.index();
  if (first.result().extent == 1) return first.enqueue(x, y, kind, divisor, squares, stream);
  const Tensor partial{addresses.scratch(), partial_type(x.dtype)};
  first.enqueue(x, partial, kind == Kind::mean ? Kind::sum : kind, divisor, squares, stream);
  Pass(first.result(), kind, first.vectors, false).enqueue(partial, y, kind, divisor, false, stream);
}

size_t scratch_bytes(const Pass& first, DType input) {
  const AxisSplit partial = first.result();
  return partial.extent == 1 ? 0
                             : partial.outer * partial.extent * partial.inner * size_of(partial_type(input));
}

Candidate offer_reduce(const Start& start) {
  const Operand x = start.site().input();
  const Pass first = first_pass(start.site(), x);
  const auto enqueue = [](const Site& site, const Addresses& addresses, cudaStream_t stream) {
    enqueue_reduce(site, site, addresses, stream);
  };
  return plain_step(start.node, first.vectors ? "reduce_vectors" : "reduce_elements", enqueue,
                    scratch_bytes(first, x.dtype()));
}

// The squares would be stored in f32, which is four times the traffic of reading their roots.
Candidates offer_sum_of_squares(const Start& start) {
  const Site map = start.site();
  const auto* op = map.node().as<ir::Map>();
  if (op == nullptr || op->integer || op->links.size() != 1 || op->links[0].fn != ir::Fn::square) return {};
  const int reader = start.layout.sole_reader(map.output().id());
  if (reader < 0 || start.taken[reader]) return {};
  const Site reduce(start.layout, reader);
  const Operand x = map.input();
  if (!reduce.node().as<ir::Reduce>() || reduce.input().id() != map.output().id() || !x.is_rows() ||
      x.shape().empty() || x.pitch() != x.channels() || reduce.op<ir::Reduce>().kind >= Kind::arg_min ||
      !first_pass(reduce, x).vectors) {
    return {};
  }
  const auto bind = [=](Binder& binder) -> Launcher {
    binder.use(x.id());
    return [=](const Addresses& addresses, cudaStream_t stream) {
      enqueue_reduce(reduce, map, addresses, stream);
    };
  };
  return {{{{start.node, reader}, "reduce_vectors+square", scratch_bytes(first_pass(reduce, x), x.dtype())},
           bind}};
}

}  // namespace

const Family kReduce{only<offer_reduce>, takes_every<ir::Reduce>, kDense, kDense};
const Family kSumOfSquares{offer_sum_of_squares};

}  // namespace darter::cuda
