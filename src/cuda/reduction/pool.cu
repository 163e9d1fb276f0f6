// Pool. A thread makes one output pixel's run of kWidth channels, and neighbouring threads take neighbouring
// runs. Windows overlap, and the L1 cache serves the repeats.
//
// Max-pools that keep a small image's size run from shared memory instead, first along the rows and then
// along the columns, with a barrier after each. A block holds one or two vectors of every pixel, and goes on
// to the next pool where that reads its result, as in a spatial pyramid.
#include "cuda/choice/families.h"
#include "cuda/common/element.cuh"
#include "cuda/common/window.cuh"

namespace darter::cuda {
namespace {

using Kind = ir::Pool::Kind;

struct PoolArguments {
  Tensor x, y;
  int x_pitch, y_pitch;
  WindowAxis rows, columns;
  PixelIndexer indexer;
  int count;
  Kind kind;
};

// Taps of one row that are in flight together.
constexpr int kTapsAtOnce = 3;

template <int kWidth>
__global__ void __launch_bounds__(kThreads) pool_kernel(const __grid_constant__ PoolArguments args) {
  const auto at = args.indexer.locate(thread_index());
  begin_kernel();
  if (thread_index() >= args.count) return;

  float result[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) result[i] = args.kind == Kind::max ? -kInfinity : 0;
  int taps = 0;
  for (int r = 0; r < args.rows.size; ++r) {
    const int row = args.rows.source(at.row, r);
    if (!args.rows.inside(row)) continue;
    const int row_start = (at.image * args.rows.extent + row) * args.columns.extent;
    for (int first = 0; first < args.columns.size; first += kTapsAtOnce) {
      Fetched<kWidth> fetched[kTapsAtOnce];
      bool valid[kTapsAtOnce];
#pragma unroll
      for (int s = 0; s < kTapsAtOnce; ++s) {
        const int column = args.columns.source(at.column, first + s);
        valid[s] = first + s < args.columns.size && args.columns.inside(column);
        if (valid[s]) fetched[s].fetch(args.x, (row_start + column) * args.x_pitch + at.run * kWidth);
      }
#pragma unroll
      for (int s = 0; s < kTapsAtOnce; ++s) {
        if (!valid[s]) continue;
        float values[kWidth];
        fetched[s].unpack(args.x.dtype, values);
        ++taps;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          result[i] = args.kind == Kind::max ? larger(result[i], values[i]) : result[i] + values[i];
        }
      }
    }
  }
  if (args.kind == Kind::mean) {
    const float share = 1.0F / static_cast<float>(max(taps, 1));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) result[i] *= share;
  }
  store_floats<kWidth>(args.y, at.pixel * args.y_pitch + at.run * kWidth, result);
}

void enqueue_pool(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const auto& op = site.op<ir::Pool>();
  const Operand x = site.input();
  const Operand y = site.output();
  const int width = site.has_vectors() ? kVector : 1;
  const PoolArguments args{x.at(addresses),
                           y.at(addresses),
                           x.pitch(),
                           y.pitch(),
                           WindowAxis::of(op.window, 0, x.extent(1)),
                           WindowAxis::of(op.window, 1, x.extent(2)),
                           {y.extent(1), y.extent(2), y.channels() / width},
                           y.size() / width,
                           op.kind};
  launch(width == 1 ? pool_kernel<1> : pool_kernel<kVector>, {blocks_for(args.count), kThreads}, stream,
         args);
}

constexpr int kMostLevels = 3;
constexpr int kMostPyramidVectors = 1536;

struct PyramidArguments {
  Tensor x, levels[kMostLevels];
  int x_pitch, pitches[kMostLevels], level_count;
  WindowAxis rows, columns;
  PixelIndexer indexer;  // Within a block.
  Divisor slabs;
};

__device__ __forceinline__ uint32_t larger_pairs(DType type, uint32_t a, uint32_t b) {
  return type == DType::f16 ? larger_pair<DType::f16>(a, b) : larger_pair<DType::bf16>(a, b);
}

// The maximum of the window around `centre`, which is at `position` along the axis.
__device__ __forceinline__ uint4 line_maximum(DType type, const uint4* centre, int spacing,
                                              const WindowAxis& axis, int position) {
  uint4 result = *centre;
  const int first = axis.source(position, 0);
  for (int tap = max(first, 0); tap < min(first + axis.size, axis.extent); ++tap) {
    const uint4 value = centre[(tap - position) * spacing];
    result = {larger_pairs(type, result.x, value.x), larger_pairs(type, result.y, value.y),
              larger_pairs(type, result.z, value.z), larger_pairs(type, result.w, value.w)};
  }
  return result;
}

__global__ void __launch_bounds__(1024) pool_pyramid(const __grid_constant__ PyramidArguments args) {
  extern __shared__ uint4 image[];
  const int vectors = args.indexer.runs.value();
  const int pixels = args.rows.extent * args.columns.extent;
  uint4* const across = image + pixels * vectors;
  int batch = block_index();
  const int first_vector = args.slabs.peel(batch) * vectors;
  const auto each = [&](auto visit) {
    for (int i = threadIdx.x; i < pixels * vectors; i += blockDim.x) visit(i, args.indexer.locate(i));
    __syncthreads();
  };
  const auto vector_at = [&](const Tensor& tensor, int pitch, const PixelIndexer::Position& at) -> uint4& {
    return reinterpret_cast<uint4*>(
        &element<uint16_t>(tensor, (batch * pixels + at.pixel) * pitch))[first_vector + at.run];
  };
  begin_kernel();

  each([&](int i, const auto& at) { image[i] = vector_at(args.x, args.x_pitch, at); });
  for (int level = 0; level < args.level_count; ++level) {
    each([&](int i, const auto& at) {
      across[i] = line_maximum(args.x.dtype, image + i, vectors, args.columns, at.column);
    });
    each([&](int i, const auto& at) {
      image[i] = line_maximum(args.x.dtype, across + i, vectors * args.columns.extent, args.rows, at.row);
      vector_at(args.levels[level], args.pitches[level], at) = image[i];
    });
  }
}

bool suits_pyramid(const Site& site) {
  const auto* op = site.node().as<ir::Pool>();
  if (op == nullptr) return false;
  const Operand x = site.input();
  const std::array ones{1, 1};
  return op->kind == Kind::max && op->window.stride == ones && op->window.dilation == ones &&
         x.shape() == site.output().shape() && is_short_float(x.dtype()) &&
         x.dtype() == site.output().dtype() && site.has_vectors() &&
         x.shape()[1] * x.shape()[2] <= kMostPyramidVectors;
}

Launcher bind_pyramid(Binder& binder, const std::vector<int>& nodes) {
  const Site first(binder, nodes.front());
  binder.use(first.input().id());
  return [=, &layout = binder.layout()](const Addresses& addresses, cudaStream_t stream) {
    const Operand x = first.input();
    const ir::Window& window = first.op<ir::Pool>().window;
    const int pixels = x.extent(1) * x.extent(2);
    const int vectors = x.channels() % (2 * kVector) == 0 && 2 * pixels <= kMostPyramidVectors ? 2 : 1;
    PyramidArguments args{.x = x.at(addresses),
                          .x_pitch = x.pitch(),
                          .rows = WindowAxis::of(window, 0, x.extent(1)),
                          .columns = WindowAxis::of(window, 1, x.extent(2)),
                          .indexer = {x.extent(1), x.extent(2), vectors},
                          .slabs = x.channels() / kVector / vectors};
    for (const int node : nodes) {
      args.levels[args.level_count] = Site(layout, node).output().at(addresses);
      args.pitches[args.level_count++] = Site(layout, node).output().pitch();
    }
    const unsigned threads = std::min(round_up(pixels * vectors, kWarp), 1024);
    launch(pool_pyramid,
           {static_cast<unsigned>(x.extent(0) * args.slabs.value()), threads,
            2 * sizeof(uint4) * pixels * vectors},
           stream, args);
  };
}

// The levels must share a buffer, as in a Concat: one that only this step saw would be given no memory.
bool continues_pyramid(const plan::Layout& layout, int node, const std::vector<bool>& taken) {
  if (node >= taken.size() || taken[node]) return false;
  const Site before(layout, node - 1);
  const Site site(layout, node);
  return suits_pyramid(site) && site.input().id() == before.output().id() &&
         layout.placements[site.output().id()].root == layout.placements[site.input().id()].root &&
         site.op<ir::Pool>().window == before.op<ir::Pool>().window;
}

Candidate offer_pool(const Start& start) {
  const int node = start.node;
  const Site site = start.site();
  if (!suits_pyramid(site))
    return plain_step(node, site.has_vectors() ? "pool_vectors" : "pool_elements", enqueue_pool);
  std::vector<int> nodes{node};
  while (nodes.size() < kMostLevels && continues_pyramid(start.layout, nodes.back() + 1, start.taken))
    nodes.push_back(nodes.back() + 1);
  return {{nodes, "pool_pyramid"}, [=](Binder& binder) { return bind_pyramid(binder, nodes); }};
}

}  // namespace

const Family kPool{only<offer_pool>, takes_every<ir::Pool>, kRows, kRows};

}  // namespace darter::cuda
