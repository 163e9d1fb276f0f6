// A Map whose input is dense along another axis than its output, as between NCHW and NHWC. A block computes a
// tile along that axis and writes it along the output's. In between the tile lies in shared memory, with a
// word of padding after every 32.
#include <algorithm>
#include <utility>

#include "cuda/elementwise/map.cuh"

namespace darter::cuda {
namespace {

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

}  // namespace

void launch_map_planes(MapArguments args, Walk walk, cudaStream_t stream) {
  const Plane plane = take_plane(walk);
  args.indexer = {walk.shape, walk.strides};
  const unsigned blocks = count_of(walk.shape) * plane.tiles_across.value() * plane.tiles_down.value();
  launch(walk.kind == Walk::Kind::tiles ? map_tiles : map_squares, {blocks, kThreads}, stream, args, plane);
}

}  // namespace darter::cuda
