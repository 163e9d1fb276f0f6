// Map: an interpreter for element-wise chains. A thread carries its elements through every link, and loads an
// operand when a link names it. It holds one element, or one or two vectors along the output's dense axis.
#include <algorithm>
#include <utility>

#include "cuda/choice/families.h"
#include "cuda/elementwise/copy.h"
#include "cuda/elementwise/map.cuh"

namespace darter::cuda {
namespace {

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

// A sum of two products of four inputs, as in a rotary embedding. Interpreted, its loads would follow each
// other. The first input's factor is that of the first link.
__global__ void __launch_bounds__(kThreads, 3)
    map_products(const __grid_constant__ MapArguments args, const __grid_constant__ Steps steps) {
  constexpr int kFactors = 4;
  Offsets offsets;
  args.indexer.locate(thread_index(args.backwards), offsets);
  begin_kernel();
  if (thread_index(args.backwards) >= args.count) return;

  prefetch_operands(args, offsets, steps.of);
  Fetched<kVector> fetched[kFactors] = {};
#pragma unroll
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
#pragma unroll
    for (int i = 0; i < kFactors; ++i) {
      if (repeat == 0 || steps.of[i] != 0)
        fetched[i].fetch(args.tensors[i], offsets[i] + repeat * steps.of[i]);
    }
    float x[kFactors][kVector];
#pragma unroll
    for (int i = 0; i < kFactors; ++i) {
      fetched[i].unpack(args.tensors[i].dtype, x[i]);
      if (i == args.swapped_pairs) swap_pairs(x[i]);
    }
    const auto combine = [&](int first, int second, int third) {
#pragma unroll
      for (int j = 0; j < kVector; ++j) x[0][j] = x[0][j] * x[first][j] + x[second][j] * x[third][j];
    };
    args.links[0].y == 1 ? combine(1, 2, 3) : args.links[0].y == 2 ? combine(2, 1, 3) : combine(3, 1, 2);
    store_floats<kVector>(args.tensors[kOutput], offsets[kOutput] + repeat * steps.of[kOutput], x[0]);
  }
}

bool is_sum_of_products(const MapArguments& args) {
  const ir::Link &product = args.links[0], &sum = args.links[1];
  return args.link_count == 2 && product.fn == ir::Fn::mul && sum.fn == ir::Fn::multiply_add &&
         (1 << product.y | 1 << sum.y | 1 << sum.z) == 0b1110 &&
         std::count(args.last_strides, args.last_strides + 4, 0) == 0;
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

  if (walk.kind == Walk::Kind::tiles || walk.kind == Walk::Kind::squares)
    return launch_map_planes(args, walk, stream);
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
    return launch(is_sum_of_products(args) ? map_products
                  : takes_three            ? map_repeats<true>
                                           : map_repeats<false>,
                  {blocks_for(args.count), kThreads}, stream, args, steps);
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
