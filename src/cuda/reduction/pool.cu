// Pool. A thread makes a run of channels of kRows output pixels, one below the other, which share what
// it finds along each row of the input. Neighbouring threads take neighbouring runs, and the L1 cache serves
// the repeats between columns.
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
  int count, result_rows;
  bool divides;
};

// Taps of one row that are in flight together.
constexpr int kTapsAtOnce = 3;

// What a thread knows of its run of channels.
template <int kChannels, bool kMax>
struct Floats {
  static constexpr int kWidth = kChannels;
  using Loaded = Fetched<kWidth>;
  float values[kWidth];
  int taps = 0;

  __device__ __forceinline__ Floats() {
#pragma unroll
    for (float& value : values) value = kMax ? -kInfinity : 0;
  }
  __device__ __forceinline__ static void fetch(Loaded& to, const Tensor& x, int index) { to.fetch(x, index); }
  __device__ __forceinline__ void merge(const Floats& other) {
    taps += other.taps;
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      values[i] = kMax ? larger(values[i], other.values[i]) : values[i] + other.values[i];
  }
  __device__ __forceinline__ void take(const Loaded& loaded, DType type) {
    Floats tap;
    tap.taps = 1;
    loaded.unpack(type, tap.values);
    merge(tap);
  }
  __device__ __forceinline__ void store(const PoolArguments& args, int index) {
    const float share = !kMax && args.divides ? __frcp_rn(static_cast<float>(max(taps, 1))) : 1;
#pragma unroll
    for (float& value : values) value *= share;
    store_floats<kWidth>(args.y, index, values);
  }
};

// The same for a maximum of 16-bit floats, which need not be widened.
template <DType kType>
struct Pairs {
  static constexpr int kWidth = kVector;
  static constexpr uint32_t kLowest = kType == DType::f16 ? 0xfc00fc00 : 0xff80ff80;
  using Loaded = uint4;
  uint4 bits{kLowest, kLowest, kLowest, kLowest};

  __device__ __forceinline__ static void fetch(uint4& to, const Tensor& x, int index) {
    to = reinterpret_cast<const uint4&>(element<uint16_t>(x, index));
  }
  __device__ __forceinline__ void merge(const Pairs& other) { take(other.bits, kType); }
  __device__ __forceinline__ void take(const uint4& loaded, DType /*type*/) {
    bits = larger_vector<kType>(bits, loaded);
  }
  __device__ __forceinline__ void store(const PoolArguments& args, int index) const {
    reinterpret_cast<uint4&>(element<uint16_t>(args.y, index)) = bits;
  }
};

// Takes in one row of the input, from the element `start` on, for one column of the output.
template <class Run>
__device__ __forceinline__ void pool_row(const PoolArguments& args, int start, int position, Run& run) {
#pragma unroll 1
  for (int first = 0; first < args.columns.size; first += kTapsAtOnce) {
    typename Run::Loaded loaded[kTapsAtOnce];
    bool valid[kTapsAtOnce];
#pragma unroll
    for (int s = 0; s < kTapsAtOnce; ++s) {
      const int column = args.columns.source(position, first + s);
      valid[s] = first + s < args.columns.size && args.columns.inside(column);
      if (valid[s]) Run::fetch(loaded[s], args.x, start + column * args.x_pitch);
    }
#pragma unroll
    for (int s = 0; s < kTapsAtOnce; ++s) {
      if (valid[s]) run.take(loaded[s], args.x.dtype);
    }
  }
}

// With more than one row, the window is not dilated downwards.
template <class Run, int kRows>
__global__ void __launch_bounds__(kThreads) pool_kernel(const __grid_constant__ PoolArguments args) {
  const auto at = args.indexer.locate(thread_index());
  const int channel = at.run * Run::kWidth;
  begin_kernel();
  if (thread_index() >= args.count) return;

  Run results[kRows];
#pragma unroll 1
  for (int r = 0; r < args.rows.size + (kRows - 1) * args.rows.stride; ++r) {
    const int row = args.rows.source(at.row * kRows, r);
    if (!args.rows.inside(row)) continue;
    Run line;
    pool_row(args, (at.image * args.rows.extent + row) * args.columns.extent * args.x_pitch + channel,
             at.column, kRows == 1 ? results[0] : line);
#pragma unroll
    for (int j = 0; j < kRows && kRows > 1; ++j) {
      if (static_cast<unsigned>(r - j * args.rows.stride) < args.rows.size) results[j].merge(line);
    }
  }
#pragma unroll
  for (int j = 0; j < kRows; ++j) {
    const int row = at.row * kRows + j;
    const int pixel = (at.image * args.result_rows + row) * args.indexer.columns.value() + at.column;
    if (row < args.result_rows) results[j].store(args, pixel * args.y_pitch + channel);
  }
}

template <int kWidth, int kRows>
void launch_pool(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const auto& op = site.op<ir::Pool>();
  const Operand x = site.input(), y = site.output();
  const int strips = ceil_div(y.extent(1), kRows), count = y.size() / y.extent(1) / kWidth * strips;
  const bool in_pairs = kWidth == kVector && x.dtype() == y.dtype() && is_short_float(x.dtype());
  const auto kernel = op.kind != Kind::max      ? pool_kernel<Floats<kWidth, false>, kRows>
                      : !in_pairs               ? pool_kernel<Floats<kWidth, true>, kRows>
                      : x.dtype() == DType::f16 ? pool_kernel<Pairs<DType::f16>, kRows>
                                                : pool_kernel<Pairs<DType::bf16>, kRows>;
  launch(kernel, {blocks_for(count), kThreads}, stream,
         {x.at(addresses),
          y.at(addresses),
          x.pitch(),
          y.pitch(),
          WindowAxis::of(op.window, 0, x.extent(1)),
          WindowAxis::of(op.window, 1, x.extent(2)),
          {strips, y.extent(2), y.channels() / kWidth},
          count,
          y.extent(1),
          op.kind == Kind::mean});
}

Candidate plain_pool(const Start& start) {
  constexpr int kStripRows = 4;
  const Site site = start.site();
  const ir::Window& window = site.op<ir::Pool>().window;
  const bool vectors = site.has_vectors();
  // Strips pay where windows overlap by half, and there are threads enough to fill the card even so.
  const int64_t threads = site.output().size() / (vectors ? kVector : 1) / kStripRows;
  if (window.dilation[0] > 1 || window.size[0] < 2 * window.stride[0] ||
      (threads < kThreads * start.card.multiprocessors && start.variant != "pool_strips")) {
    return vectors ? plain_step(start.node, "pool_vectors", launch_pool<kVector, 1>)
                   : plain_step(start.node, "pool_elements", launch_pool<1, 1>);
  }
  return plain_step(start.node, "pool_strips",
                    vectors ? launch_pool<kVector, kStripRows> : launch_pool<1, kStripRows>);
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

// The maximum of the window around `centre`, which is at `position` along the axis.
__device__ __forceinline__ uint4 line_maximum(DType type, const uint4* centre, int spacing,
                                              const WindowAxis& axis, int position) {
  uint4 result = *centre;
  const int first = axis.source(position, 0);
  for (int tap = max(first, 0); tap < min(first + axis.size, axis.extent); ++tap) {
    const uint4 value = centre[(tap - position) * spacing];
    result = type == DType::f16 ? larger_vector<DType::f16>(result, value)
                                : larger_vector<DType::bf16>(result, value);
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
  if (!suits_pyramid(start.site())) return plain_pool(start);
  std::vector<int> nodes{node};
  while (nodes.size() < kMostLevels && continues_pyramid(start.layout, nodes.back() + 1, start.taken))
    nodes.push_back(nodes.back() + 1);
  return {{nodes, "pool_pyramid"}, [=](Binder& binder) { return bind_pyramid(binder, nodes); }};
}

}  // namespace

const Family kPool{only<offer_pool>, takes_every<ir::Pool>, kRows, kRows};

}  // namespace darter::cuda
