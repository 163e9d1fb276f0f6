// Conv and MatMul in IEEE f32, for any shape and any storage type.
//
// Both are a batch of products [pixels, depth] x [depth, filters]: a Conv's groups are its batch and its
// depth runs over (row, column, channel) of the window, and a MatMul is one row of pixels under a pointwise
// window. A block makes a 64 x 64 tile and a thread 4 x 4 of it. Both operands pass through shared memory as
// [depth][64], while the next slab is already on its way into registers. Products too small to fill a tile
// get a thread for each output instead.
#include "cuda/choice/families.h"
#include "cuda/common/epilogue.cuh"
#include "cuda/common/weights.h"
#include "cuda/common/window.cuh"

namespace darter::cuda {
namespace {

constexpr int kTile = 64;
constexpr int kSlab = 16;
constexpr int kPatch = 4;
constexpr int kLoads = kTile * kSlab / kThreads;

struct GemmArguments {
  Tensor x, weights;
  int x_strides[4];  // Image, row, column, channel.
  int depth_stride, filter_stride;
  WindowAxis rows, columns;
  Divisor result_rows, result_columns, window_columns, channels;
  int pixels, filters, depth;  // Of one product.
  Indexer<3> batches;          // Where x, the weights and y start.
  int filters_per_batch;       // How far each product moves along the epilogue's channels.
  Divisor filter_tiles, pixel_tiles;
  Epilogue epilogue;
};

struct Pixel {
  int start, row, column;

  __device__ __forceinline__ static Pixel at(const GemmArguments& args, int index) {
    const int column = args.result_columns.peel(index);
    const int row = args.result_rows.peel(index);
    return {index * args.x_strides[0], row, column};
  }
};

struct Tap {
  int row, column, channel;

  __device__ __forceinline__ static Tap at(const GemmArguments& args, int depth) {
    const int channel = args.channels.peel(depth);
    const int column = args.window_columns.peel(depth);
    return {depth, column, channel};
  }
};

__device__ __forceinline__ float load_input(const GemmArguments& args, Tensor x, int start,
                                            const Pixel& pixel, const Tap& tap) {
  const int row = args.rows.source(pixel.row, tap.row);
  const int column = args.columns.source(pixel.column, tap.column);
  if (!args.rows.inside(row) || !args.columns.inside(column)) return 0;
  return load_float(x, start + pixel.start + row * args.x_strides[1] + column * args.x_strides[2] +
                           tap.channel * args.x_strides[3]);
}

__global__ void __launch_bounds__(kThreads) scalar_gemm(const __grid_constant__ GemmArguments args) {
  __shared__ __align__(16) float x_slab[kSlab][kTile + kPatch];
  __shared__ __align__(16) float weight_slab[kSlab][kTile + kPatch];
  int batch = static_cast<int>(blockIdx.x);
  const int first_filter = args.filter_tiles.peel(batch) * kTile;
  const int first_pixel = args.pixel_tiles.peel(batch) * kTile;
  int starts[3];
  args.batches.locate(batch, starts);
  const int minor = threadIdx.x % kSlab;
  const int major = threadIdx.x / kSlab;
  Pixel pixels[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i)
    pixels[i] = Pixel::at(args, min(first_pixel + major + i * kSlab, args.pixels - 1));
  begin_kernel();

  // Neighbouring threads read x along its depth, and the weights along their filters.
  float x_next[kLoads], weight_next[kLoads];
  const auto fetch_as = [&](int depth, Tensor x, Tensor weights) {
    const Tap tap = Tap::at(args, depth + minor);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      x_next[i] = depth + minor < args.depth ? load_input(args, x, starts[0], pixels[i], tap) : 0;
      const int filter = min(first_filter + minor + i * kSlab, args.filters - 1);
      weight_next[i] = depth + major < args.depth
                           ? load_float(weights, starts[1] + (depth + major) * args.depth_stride +
                                                     filter * args.filter_stride)
                           : 0;
    }
  };
  const auto fetch = [&](int depth) {
    // Without a branch on the type after each load, they are all in flight together.
    if (args.x.dtype == DType::f32 && args.weights.dtype == DType::f32) {
      fetch_as(depth, {args.x.data, DType::f32}, {args.weights.data, DType::f32});
    } else {
      fetch_as(depth, args.x, args.weights);
    }
  };

  float sums[kPatch][kPatch] = {};
#pragma unroll 1
  for (int depth = -kSlab; depth < args.depth; depth += kSlab) {
    fetch(depth + kSlab);
    if (depth >= 0) {
#pragma unroll
      for (int k = 0; k < kSlab; ++k) {
        alignas(16) float x[kPatch];
        alignas(16) float weights[kPatch];
        reinterpret_cast<float4&>(x) = reinterpret_cast<const float4&>(x_slab[k][major * kPatch]);
        reinterpret_cast<float4&>(weights) = reinterpret_cast<const float4&>(weight_slab[k][minor * kPatch]);
#pragma unroll
        for (int i = 0; i < kPatch * kPatch; ++i)
          sums[i / kPatch][i % kPatch] += x[i / kPatch] * weights[i % kPatch];
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      x_slab[minor][major + i * kSlab] = x_next[i];
      weight_slab[major][minor + i * kSlab] = weight_next[i];
    }
    __syncthreads();
  }

  // Through shared memory, a row of each patch at a time, so that the stores coalesce and the epilogue's code
  // appears once.
#pragma unroll 1
  for (int row = 0; row < kPatch; ++row) {
#pragma unroll
    for (int i = 0; i < kPatch * kPatch; ++i) {
      if (i / kPatch == row) x_slab[major][minor * kPatch + i % kPatch] = sums[i / kPatch][i % kPatch];
    }
    __syncthreads();
    const int pixel = first_pixel + major * kPatch + row;
#pragma unroll 1
    for (int column = minor; column < kTile; column += kSlab) {
      if (pixel >= args.pixels || first_filter + column >= args.filters) continue;
      finish_element(args.epilogue, pixel, batch * args.filters_per_batch + first_filter + column,
                     x_slab[major][column], starts[2]);
    }
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kThreads)
    scalar_direct(const __grid_constant__ GemmArguments args, Divisor all_filters, Divisor group_filters) {
  int index = thread_index();
  const int filter = all_filters.peel(index);
  const int start = group_filters.divide(filter) * args.channels.value() * args.x_strides[3];
  const Pixel pixel = Pixel::at(args, index);
  begin_kernel();
  if (index >= args.pixels) return;
  float sum = 0;
#pragma unroll 1
  for (int depth = 0; depth < args.depth; ++depth) {
    sum += load_input(args, args.x, start, pixel, Tap::at(args, depth)) *
           element<float>(args.weights, depth * args.depth_stride + filter);
  }
  finish_element(args.epilogue, index, filter, sum);
}

// A depthwise convolution under any window, with a vector of channels for each thread.
__global__ void __launch_bounds__(kThreads)
    scalar_depthwise(const __grid_constant__ GemmArguments args, Divisor vectors) {
  int index = thread_index();
  const int channel = vectors.peel(index) * kVector;
  const Pixel pixel = Pixel::at(args, index);
  const Epilogue& epilogue = args.epilogue;
  begin_kernel();
  if (index >= args.pixels) return;
  float sums[kVector], residual[kVector] = {};
  load_floats<kVector>(floats_at(epilogue.bias), channel, sums);
  for (int r = 0; r < args.rows.size; ++r) {
    const int row = args.rows.source(pixel.row, r);
#pragma unroll 1
    for (int s = 0; s < args.columns.size && args.rows.inside(row); ++s) {
      const int column = args.columns.source(pixel.column, s);
      if (!args.columns.inside(column)) continue;
      float x[kVector], weights[kVector];
      load_floats<kVector>({args.weights.data, DType::f32},
                           (r * args.columns.size + s) * args.depth_stride + channel, weights);
      load_floats<kVector>(args.x,
                           pixel.start + row * args.x_strides[1] + column * args.x_strides[2] + channel, x);
#pragma unroll
      for (int i = 0; i < kVector; ++i) sums[i] += x[i] * weights[i];
    }
  }
  if (epilogue.order != ir::Residual::none)
    load_floats<kVector>(epilogue.residual, index * epilogue.residual_pitch + channel, residual);
  finish(epilogue, sums, residual);
  store_floats<kVector>(epilogue.y, index * epilogue.y_pitch + channel, sums);
}

void launch_gemm(GemmArguments args, int64_t batches, cudaStream_t stream) {
  args.filter_tiles = ceil_div(args.filters, kTile);
  args.pixel_tiles = ceil_div(args.pixels, kTile);
  launch(scalar_gemm,
         {static_cast<unsigned>(batches * args.filter_tiles.value() * args.pixel_tiles.value()), kThreads},
         stream, args);
}

// ---- Conv.

bool is_narrow(const ConvSite& site) {
  const int groups = site.op().groups;
  const int filters = site.output().channels() / groups;
  return groups > 1 ? filters <= kTile / 8 : site.input(ir::Conv::kWeights).size() <= 4 * kTile;
}

bool has_depthwise_vectors(const ConvSite& site) {
  const int groups = site.op().groups;
  return site.input().channels() == groups && site.output().channels() == groups &&
         site.input().has_vectors() && site.epilogue_has_vectors();
}

GemmArguments conv_arguments(const ConvSite& site) {
  const auto& op = site.op();
  const ir::ConvSizes size = site.sizes();
  const int pitch = site.input().pitch();
  const int channels = static_cast<int>(size.c / op.groups);
  const int filters = static_cast<int>(size.k / op.groups);
  return {
      .x_strides = {static_cast<int>(size.h * size.w * pitch), static_cast<int>(size.w * pitch), pitch, 1},
      .depth_stride = static_cast<int>(size.k),
      .filter_stride = 1,
      .rows = WindowAxis::of(op.window, 0, size.h),
      .columns = WindowAxis::of(op.window, 1, size.w),
      .result_rows = size.p,
      .result_columns = size.q,
      .window_columns = op.window.size[1],
      .channels = channels,
      .pixels = static_cast<int>(size.n * size.p * size.q),
      .filters = filters,
      .depth = op.window.size[0] * op.window.size[1] * channels,
      .batches = {{op.groups}, {{channels}, {filters}}},
      .filters_per_batch = filters};
}

Launcher bind_conv(Binder& binder, int node) {
  const ConvSite site(binder, node);
  binder.use(site.input().id());
  const BoundEpilogue epilogue(binder, site);
  const plan::Buffer weights = packed_weights(binder, site, "f32 [depth, filters]", transposed);
  return [=](const Addresses& addresses, cudaStream_t stream) {
    GemmArguments args = conv_arguments(site);
    args.x = site.input().at(addresses);
    args.weights = floats_at(as<float>(weights));
    args.epilogue = epilogue.at(addresses);
    if (!is_narrow(site)) return launch_gemm(args, site.op().groups, stream);
    if (has_depthwise_vectors(site)) {
      return launch(scalar_depthwise, {blocks_for(site.output().size() / kVector), kThreads}, stream, args,
                    site.output().channels() / kVector);
    }
    launch(scalar_direct, {blocks_for(site.output().size()), kThreads}, stream, args,
           site.output().channels(), args.filters);
  };
}

plan::Demand conv_input(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& /*node*/,
                        int index) {
  return {is_packed(index) ? plan::Demand::Form::any : plan::Demand::Form::rows};
}

Candidate offer_conv(const Start& start) {
  const int node = start.node;
  const ConvSite site(start.site());
  return {{{node},
           has_depthwise_vectors(site) ? "scalar_depthwise"
           : is_narrow(site)           ? "scalar_direct"
                                       : "scalar_gemm"},
          [=](Binder& binder) { return bind_conv(binder, node); }};
}

// ---- MatMul.

void enqueue_matmul(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const Operand a = site.input(0);
  const Operand b = site.input(1);
  const Operand y = site.output();
  const int row_axis = static_cast<int>(y.shape().size()) - 2;
  const Shape batches(y.shape().begin(), y.shape().begin() + row_axis);
  const auto batch_strides = [&](const Operand& operand) {
    Strides strides(row_axis);
    for (int axis = 0; axis < row_axis; ++axis) strides[axis] = operand.stride(axis);
    return strides;
  };
  const int rows = y.extent(row_axis);
  launch_gemm({.x = a.at(addresses),
               .weights = b.at(addresses),
               .x_strides = {0, 0, a.stride(row_axis), a.stride(row_axis + 1)},
               .depth_stride = b.stride(row_axis),
               .filter_stride = b.stride(row_axis + 1),
               .rows = WindowAxis::of({}, 0, 1),
               .columns = WindowAxis::of({}, 1, rows),
               .result_columns = rows,
               .channels = a.channels(),
               .pixels = rows,
               .filters = y.channels(),
               .depth = a.channels(),
               .batches = {batches, {batch_strides(a), batch_strides(b), batch_strides(y)}},
               .epilogue = {.y = y.at(addresses), .y_pitch = y.stride(row_axis)}},
              count_of(batches), stream);
}

Candidate offer_matmul(const Start& start) { return plain_step(start.node, "scalar_gemm", enqueue_matmul); }

}  // namespace

const Family kScalarConv{only<offer_conv>, takes_every<ir::Conv>, conv_input, kRows};
const Family kScalarMatMul{only<offer_matmul>, takes_every<ir::MatMul>, kAnyStrides,
                           demand<plan::Demand::Form::unit_last>};

}  // namespace darter::cuda
