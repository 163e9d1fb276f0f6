// Map: an interpreter for element-wise chains. A thread carries its elements through every link, and loads an
// operand when a link names it.
//
// It holds one element, or one vector along the output's dense axis. Where the input is dense along another
// axis, as between NCHW and NHWC, a block instead computes a tile along that axis and writes it along the
// output's. In between the tile lies in shared memory, with a word of padding after every 32.
#include <algorithm>
#include <utility>

#include "cuda/choice/families.h"
#include "cuda/common/indexing.cuh"
#include "cuda/elementwise/copy.h"
#include "cuda/elementwise/functions.cuh"

namespace darter::cuda {
namespace {

constexpr int kOutput = Walk::kOutput;
using Offsets = int[kOutput + 1];

struct MapArguments {
  Tensor tensors[kOutput + 1];
  Offsets last_strides;
  ir::Link links[ir::kMaxMapLinks];
  int link_count;
  Indexer<kOutput + 1> indexer;
  int count;
  int swapped_pairs, scattered;  // See Walk.
  int prefetched;                // A bit for each input that is worth it.
  bool backwards;
};

// Indexing the array at run time would move it to local memory.
__device__ __forceinline__ int offset_of(const Offsets& offsets, int input) {
  int offset = offsets[0];
#pragma unroll
  for (int i = 1; i < kOutput; ++i) offset = input == i ? offsets[i] : offset;
  return offset;
}

// The links load their operands one after another, so this starts the later ones on their way.
__device__ __forceinline__ void prefetch_operands(const MapArguments& args, const Offsets& offsets,
                                                  const int* steps = nullptr) {
#pragma unroll
  for (int i = 1; i < kOutput; ++i) {
    if ((args.prefetched >> i & 1) == 0) continue;
    const DType type = args.tensors[i].dtype;
    const int64_t size = type == DType::f32 ? 4 : type == DType::u8 ? 1 : 2;
    const char* first = static_cast<const char*>(args.tensors[i].data) + offsets[i] * size;
    ptx::prefetch_to_l1(first);
    if (steps != nullptr) ptx::prefetch_to_l1(first + steps[i] * size);
  }
}

template <int kWidth>
__device__ __forceinline__ void swap_pairs(float (&values)[kWidth]) {
#pragma unroll
  for (int i = 0; i < kWidth; i += 2) values[i] = std::exchange(values[i + 1], values[i]);
}

// `load(input, values)` gives the thread's elements of an input.
template <bool kTakesThree = true, class T, int kWidth, class Load>
__device__ __forceinline__ void run_chain(const MapArguments& args, T (&x)[kWidth], Load load) {
  load(0, x);
#pragma unroll 1
  for (int index = 0; index < args.link_count; ++index) {
    const ir::Link link = args.links[index];
    T y[kWidth] = {};
    if (ir::operand_count(link.fn) > 0) load(link.y, y);
    if (kTakesThree && ir::operand_count(link.fn) == 2) {
      T z[kWidth];
      load(link.z, z);
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        x[i] = link.fn == ir::Fn::multiply_add ? x[i] + y[i] * z[i] : x[i] != 0 ? y[i] : z[i];
      continue;
    }
    if (link.swapped && ir::operand_count(link.fn) == 1) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) x[i] = std::exchange(y[i], x[i]);
    }
    apply(link, x, y);
  }
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads, 4) map_kernel(const __grid_constant__ MapArguments args) {
  Offsets offsets;
  args.indexer.locate(thread_index(args.backwards), offsets);
  begin_kernel();
  if (thread_index(args.backwards) >= args.count) return;

  if constexpr (kWidth > 1) prefetch_operands(args, offsets);
  T x[kWidth];
  run_chain(args, x, [&](int input, T(&values)[kWidth]) {
    const int offset = offset_of(offsets, input);
    if constexpr (kWidth == 1) {
      values[0] = load_any<T>(args.tensors[input], offset);
    } else if (args.last_strides[input] == 0) {
      const float value = load_float(args.tensors[input], offset);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = value;
    } else if ((args.scattered >> input & 1) != 0) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        values[i] = load_float(args.tensors[input], offset + i * (args.last_strides[input] / kVector));
    } else if (args.tensors[input].dtype == DType::u8) {
      const uint2 bits = reinterpret_cast<const uint2&>(element<uint8_t>(args.tensors[input], offset));
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        values[i] = static_cast<uint8_t>((i < 4 ? bits.x : bits.y) >> i % 4 * 8);
    } else {
      load_floats<kWidth>(args.tensors[input], offset, values);
      if (input == args.swapped_pairs) swap_pairs(values);
    }
  });
  if constexpr (kWidth == 1) {
    store_any(args.tensors[kOutput], offsets[kOutput], x[0]);
  } else if (args.tensors[kOutput].dtype == DType::u8) {
    uint32_t words[2] = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      words[i / 4] |= static_cast<uint8_t>(static_cast<int>(x[i])) << i % 4 * 8;
    reinterpret_cast<uint2&>(element<uint8_t>(args.tensors[kOutput], offsets[kOutput])) = {words[0],
                                                                                           words[1]};
  } else {
    store_floats<kWidth>(args.tensors[kOutput], offsets[kOutput], x);
  }
}

// Interpreting a chain costs more instructions than its arithmetic does, so in a large tensor a thread takes
// two vectors. They lie `steps` apart, and an operand that they share is read once.
constexpr int kRepeats = 2, kLeastRepeated = 1 << 18;
struct Steps {
  Offsets of;
};

template <DType kType>
__device__ __forceinline__ void load_repeats(void* data, int offset, int step, float* values) {
  Fetched<kVector> fetched[kRepeats];
#pragma unroll
  for (int i = 0; i < kRepeats; ++i) fetched[i].fetch({data, kType}, offset + i * step);
#pragma unroll
  for (int i = 0; i < kRepeats; ++i) fetched[i].unpack(kType, values + i * kVector);
}

// Links of three operands need more registers.
template <bool kTakesThree>
__global__ void __launch_bounds__(kThreads, kTakesThree ? 3 : 4)
    map_repeats(const __grid_constant__ MapArguments args, const __grid_constant__ Steps steps) {
  Offsets offsets;
  args.indexer.locate(thread_index(args.backwards), offsets);
  begin_kernel();
  if (thread_index(args.backwards) >= args.count) return;

  prefetch_operands(args, offsets, steps.of);
  float x[kRepeats * kVector];
  run_chain<kTakesThree>(args, x, [&](int input, float(&values)[kRepeats * kVector]) {
    const Tensor tensor = args.tensors[input];
    const int offset = offset_of(offsets, input), step = steps.of[input];
    if (args.last_strides[input] == 0) {
#pragma unroll
      for (int i = 0; i < kRepeats * kVector; ++i)
        values[i] = i % kVector == 0 ? load_float(tensor, offset + i / kVector * step) : values[i - 1];
    } else if (step == 0) {
      load_floats<kVector>(tensor, offset, values);
#pragma unroll
      for (int i = kVector; i < kRepeats * kVector; ++i) values[i] = values[i - kVector];
    } else if (tensor.dtype == DType::f16) {
      load_repeats<DType::f16>(tensor.data, offset, step, values);
    } else if (tensor.dtype == DType::bf16) {
      load_repeats<DType::bf16>(tensor.data, offset, step, values);
    } else {
      load_repeats<DType::f32>(tensor.data, offset, step, values);
    }
    if (input == args.swapped_pairs) swap_pairs(values);
  });
#pragma unroll
  for (int i = 0; i < kRepeats; ++i)
    store_floats<kVector>(args.tensors[kOutput], offsets[kOutput] + i * steps.of[kOutput], x + i * kVector);
}

// The axis along which a thread takes its vectors, or -1 if it should take only one.
int axis_to_repeat(const Walk& walk, const ir::Map& op) {
  const auto common = [](const ir::Link& link) {
    return is_common(link.fn) || link.fn == ir::Fn::multiply_add;
  };
  if (walk.kind != Walk::Kind::vectors || count_of(walk.shape) < kLeastRepeated || walk.scattered != 0 ||
      !std::all_of(op.links.begin(), op.links.end(), common)) {
    return -1;
  }
  int best = -1, most_shared = -1;
  for (int axis = 0; axis < walk.shape.size(); ++axis) {
    // A short last axis must stay whole, or a warp's reads would have gaps.
    const bool breaks_lines = axis + 1 == walk.shape.size() && walk.shape[axis] < kRepeats * kWarp;
    int shared = 0;
    for (const Strides& strides : walk.strides) shared += strides[axis] == 0 ? 1 : 0;
    if (walk.shape[axis] % kRepeats != 0 || breaks_lines || shared < most_shared) continue;
    best = axis;
    most_shared = shared;
  }
  return best;
}

// A plane is `width` along the input's dense axis and `height` along the output's.
struct Plane {
  int width, height;
  int width_shift, height_shift;  // A tile's sides, as powers of two.
  Divisor tiles_across, tiles_down;
  Offsets strides_across;
  int transposed;  // See Walk.
};

__global__ void __launch_bounds__(kThreads)
    map_tiles(const __grid_constant__ MapArguments args, const __grid_constant__ Plane plane) {
  __shared__ float tile[Walk::kTileElements + Walk::kTileElements / kWarp];
  int block = block_index(args.backwards);
  const int left = plane.tiles_across.peel(block) << plane.width_shift;
  const int top = plane.tiles_down.peel(block) << plane.height_shift;
  Offsets offsets;
  args.indexer.locate(block, offsets);
  const auto slot = [](int i) { return static_cast<int>(i * kThreads + threadIdx.x); };
  begin_kernel();

  float results[kVector];
  run_chain(args, results, [&](int input, float(&values)[kVector]) {
    const Tensor tensor = args.tensors[input];
    const int offset = offset_of(offsets, input);
    const auto read = [&](DType type) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const int x = min(left + (slot(i) & ((1 << plane.width_shift) - 1)), plane.width - 1);
        const int y = min(top + (slot(i) >> plane.width_shift), plane.height - 1);
        values[i] = load_float({tensor.data, type},
                               offset + y * args.last_strides[input] + x * plane.strides_across[input]);
      }
    };
    // Without a branch on the size after each load, they are all in flight together.
    tensor.dtype == DType::f32 ? read(DType::f32)
                               : read(tensor.dtype == DType::f16 ? DType::f16 : DType::bf16);
  });
#pragma unroll
  for (int i = 0; i < kVector; ++i) tile[slot(i) + slot(i) / kWarp] = results[i];
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const int y = slot(i) & ((1 << plane.height_shift) - 1);
    const int x = slot(i) >> plane.height_shift;
    const int from = (y << plane.width_shift) + x;
    if (left + x < plane.width && top + y < plane.height) {
      store_float(args.tensors[kOutput],
                  offsets[kOutput] + (left + x) * plane.strides_across[kOutput] + top + y,
                  tile[from + from / kWarp]);
    }
  }
}

// Only the one transposed input goes through shared memory, and both sides move vectors. A row that ends
// within a vector is read to the vector's end, which its pitch covers.
__global__ void __launch_bounds__(kThreads)
    map_squares(const __grid_constant__ MapArguments args, const __grid_constant__ Plane plane) {
  constexpr int kSide = Walk::kSquareSide, kAcross = kSide / kVector, kLines = kThreads / kAcross;
  __shared__ float tile[kSide][kSide + 1];
  int block = block_index(args.backwards);
  const int left = plane.tiles_across.peel(block) * kSide;
  const int top = plane.tiles_down.peel(block) * kSide;
  Offsets offsets;
  args.indexer.locate(block, offsets);
  const int first = static_cast<int>(threadIdx.x) % kAcross * kVector;
  const int line = static_cast<int>(threadIdx.x) / kAcross;
  const Tensor source = args.tensors[plane.transposed];
  begin_kernel();

  if (left + first < plane.width) {
    Fetched<kVector> fetched[kSide / kLines];
#pragma unroll
    for (int i = 0; i < kSide / kLines; ++i) {
      const int y = min(top + line + i * kLines, plane.height - 1);
      fetched[i].fetch(source, offset_of(offsets, plane.transposed) +
                                   y * args.last_strides[plane.transposed] + left + first);
    }
#pragma unroll
    for (int i = 0; i < kSide / kLines; ++i) {
      float values[kVector];
      fetched[i].unpack(source.dtype, values);
#pragma unroll
      for (int j = 0; j < kVector; ++j) tile[first + j][line + i * kLines] = values[j];
    }
  }
  __syncthreads();

  const int y = top + first;
#pragma unroll 1
  for (int x = left + line; x < min(left + kSide, plane.width) && y < plane.height; x += kLines) {
    float results[kVector];
    run_chain(args, results, [&](int input, float(&values)[kVector]) {
      const int offset = offset_of(offsets, input) + x * plane.strides_across[input];
      if (input == plane.transposed) {
#pragma unroll
        for (int i = 0; i < kVector; ++i) values[i] = tile[x - left][first + i];
      } else if (args.last_strides[input] == 0) {
#pragma unroll
        for (int i = 0; i < kVector; ++i)
          values[i] = i == 0 ? load_float(args.tensors[input], offset) : values[0];
      } else {
        load_floats<kVector>(args.tensors[input], offset + y, values);
      }
    });
    store_some(args.tensors[kOutput], offsets[kOutput] + x * plane.strides_across[kOutput] + y,
               plane.height - y, results);
  }
}

// Takes the last two axes out of the walk.
Plane take_plane(Walk& walk) {
  const size_t across = walk.shape.size() - 2;
  const int width = static_cast<int>(std::exchange(walk.shape[across], 1));
  const int height = static_cast<int>(std::exchange(walk.shape.back(), 1));
  const int short_side = power_of_two_for(std::min(width, height), kWarp);
  const bool square = walk.kind == Walk::Kind::squares;
  const int tile_width = square            ? Walk::kSquareSide
                         : width <= height ? short_side
                                           : Walk::kTileElements / short_side;
  const int tile_height = square ? Walk::kSquareSide : Walk::kTileElements / tile_width;
  Plane plane{width,
              height,
              __builtin_ctz(tile_width),
              __builtin_ctz(tile_height),
              ceil_div(width, tile_width),
              ceil_div(height, tile_height)};
  for (int i = 0; i <= kOutput; ++i) plane.strides_across[i] = static_cast<int>(walk.strides[i][across]);
  plane.transposed = walk.transposed;
  return plane;
}

void enqueue_map(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const auto& op = site.op<ir::Map>();
  Walk walk(site);
  MapArguments args{.link_count = static_cast<int>(op.links.size()), .backwards = site.backwards()};
  for (int i = 0; site.has_input(i); ++i) {
    args.tensors[i] = site.input(i).at(addresses);
    args.last_strides[i] = static_cast<int>(walk.strides[i].back());
    // A large tensor's small operands are in L1 anyway.
    const bool is_far =
        site.input(i).size() == site.output().size() || site.output().size() < kLeastRepeated * kVector;
    if (is_far) args.prefetched |= 1 << i;
  }
  args.tensors[kOutput] = site.output().at(addresses);
  std::copy(op.links.begin(), op.links.end(), args.links);
  args.scattered = walk.scattered;
  if (args.swapped_pairs = walk.swapped_pairs; walk.swapped_pairs >= 0) {
    Tensor& tensor = args.tensors[walk.swapped_pairs];
    tensor.data = static_cast<std::byte*>(tensor.data) - size_of(tensor.dtype);
  }

  if (walk.kind == Walk::Kind::tiles || walk.kind == Walk::Kind::squares) {
    const Plane plane = take_plane(walk);
    args.indexer = {walk.shape, walk.strides};
    const unsigned blocks = count_of(walk.shape) * plane.tiles_across.value() * plane.tiles_down.value();
    return launch(walk.kind == Walk::Kind::tiles ? map_tiles : map_squares, {blocks, kThreads}, stream, args,
                  plane);
  }
  if (op.links.empty()) return launch_copy(args.tensors[0], args.tensors[kOutput], walk, stream);
  const auto is_bytes = [](const Tensor& tensor) {
    return tensor.data != nullptr && tensor.dtype == DType::u8;
  };
  const int repeated =
      std::any_of(args.tensors, std::end(args.tensors), is_bytes) ? -1 : axis_to_repeat(walk, op);
  if (repeated >= 0) walk.shape[repeated] /= kRepeats;
  args.indexer = {walk.shape, walk.strides};
  args.count = count_of(walk.shape);
  if (repeated >= 0) {
    Steps steps;
    for (int i = 0; i <= kOutput; ++i)
      steps.of[i] = static_cast<int>(walk.strides[i][repeated] * walk.shape[repeated]);
    const bool takes_three = std::any_of(op.links.begin(), op.links.end(), [](const ir::Link& link) {
      return ir::operand_count(link.fn) == 2;
    });
    return launch(takes_three ? map_repeats<true> : map_repeats<false>, {blocks_for(args.count), kThreads},
                  stream, args, steps);
  }
  const auto kernel = op.integer                         ? map_kernel<int64_t, 1>
                      : walk.kind == Walk::Kind::vectors ? map_kernel<float, kVector>
                                                         : map_kernel<float, 1>;
  launch(kernel, {blocks_for(args.count), kThreads}, stream, args);
}

Candidate offer_map(const Start& start) {
  const Site site = start.site();
  const char* const kinds[] = {"elements", "vectors", "quads", "pairs", "tiles", "squares"};
  const std::string name = site.op<ir::Map>().links.empty() ? "copy_" : "map_";
  return plain_step(start.node, name + kinds[static_cast<int>(Walk(site).kind)], enqueue_map);
}

}  // namespace

const Family kMap{only<offer_map>, takes_every<ir::Map>, kAnyStrides, kAnyStrides};

}  // namespace darter::cuda
