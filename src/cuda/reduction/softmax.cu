// Softmax of a dense [outer, extent, inner] along its middle axis.
//
// Where the axis is the last, a team shares a row. Otherwise each thread walks a column by itself, and
// neighbouring threads read neighbouring elements. The second and third pass find the row in the L1 cache.
//
// Rows of whole vectors stay in the team's registers instead. A pointwise Conv of one filter after them,
// which is how detectors take the expectation of a distribution, then runs in the same kernel.
#include "cuda/choice/families.h"
#include "cuda/common/epilogue.cuh"
#include "cuda/common/indexing.cuh"
#include "cuda/common/team.cuh"
#include "cuda/common/weights.h"

namespace darter::cuda {
namespace {

struct SoftmaxArguments {
  Tensor x, y;
  int rows, extent;
  Divisor inner;
  int team;
  bool log;
};

__global__ void __launch_bounds__(kThreads) softmax_kernel(const __grid_constant__ SoftmaxArguments args) {
  const Member member(args.team);
  const int stride = args.inner.value();
  int outer = member.row;
  const int column = args.inner.peel(outer);
  // A team past the end has nothing to walk, but still takes part in the shuffles and barriers.
  const int extent = member.row < args.rows ? args.extent : 0;
  const int start = outer * extent * stride + column;
  begin_kernel();

  // Without a branch on the type after each load, a batch of them is in flight together.
  const auto each = [&](auto visit) {
    constexpr int kInFlight = 8;
#pragma unroll 1
    for (int first = member.rank; first < extent; first += kInFlight * args.team) {
      float values[kInFlight];
      const auto read = [&](DType type) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i)
          values[i] =
              load_float({args.x.data, type}, start + min(first + i * args.team, extent - 1) * stride);
      };
      args.x.dtype == DType::f32 ? read(DType::f32)
                                 : read(args.x.dtype == DType::f16 ? DType::f16 : DType::bf16);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * args.team < extent) visit(start + (first + i * args.team) * stride, values[i]);
      }
    }
  };
  float peak = -kInfinity, sum = 0;
  each([&](int /*index*/, float value) { peak = larger(peak, value); });
  peak = team_reduce(peak, args.team, Larger{});
  each([&](int /*index*/, float value) { sum += expf(value - peak); });
  sum = team_reduce(sum, args.team, Add{});
  const float normaliser = args.log ? logf(sum) : 1 / sum;
  each([&](int index, float value) {
    store_float(args.y, index, args.log ? value - peak - normaliser : expf(value - peak) * normaliser);
  });
}

void enqueue_softmax(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  constexpr int kPerThread = 8;
  const auto& op = site.op<ir::Softmax>();
  const AxisSplit split = split_at(site.input().shape(), op.axis, op.axis);
  const int team = split.inner == 1 ? power_of_two_for(ceil_div(split.extent, kPerThread), kThreads) : 1;
  const int64_t rows = split.outer * split.inner;
  launch(softmax_kernel, {blocks_for(rows * team), kThreads}, stream,
         {site.input().at(addresses), site.output().at(addresses), static_cast<int>(rows),
          static_cast<int>(split.extent), split.inner, team, op.log});
}

constexpr int kVectorsPerThread = 4;

// With `weights`, a row gives its product with them. The epilogue's y is the result either way.
__global__ void __launch_bounds__(kThreads)
    softmax_vectors(Tensor x, int rows, int extent, int team, const float* weights,
                    const __grid_constant__ Epilogue epilogue) {
  const Member member(team);
  const int row = member.row;
  const auto column = [&](int v) { return (v * team + member.rank) * kVector; };
  begin_kernel();
  const auto each_vector = [&](auto visit) {
#pragma unroll
    for (int v = 0; v < kVectorsPerThread; ++v) {
      if (row < rows && column(v) < extent) visit(v);
    }
  };
  float values[kVectorsPerThread][kVector];
  const auto each_value = [&](auto visit) {
    each_vector([&](int v) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) visit(values[v][i], column(v) + i);
    });
  };
  Fetched<kVector> fetched[kVectorsPerThread];
  each_vector([&](int v) { fetched[v].fetch(x, row * extent + column(v)); });
  each_vector([&](int v) { fetched[v].unpack(x.dtype, values[v]); });
  float peak = -kInfinity;
  each_value([&](float value, int) { peak = larger(peak, value); });
  peak = team_reduce(peak, team, Larger{});
  float sum = 0;
  each_value([&](float& value, int) { sum += value = expf(value - peak); });
  sum = team_reduce(sum, team, Add{});
  if (weights != nullptr) {
    float product = 0;
    each_value([&](float value, int i) { product += value * weights[i]; });
    product = team_reduce(product, team, Add{});
    if (row < rows && member.rank == 0) finish_element(epilogue, row, 0, product / sum);
    return;
  }
  each_value([normaliser = 1 / sum](float& value, int) { value *= normaliser; });
  each_vector([&](int v) { store_floats<kVector>(epilogue.y, row * extent + column(v), values[v]); });
}

void launch_vectors(const Site& site, const Addresses& addresses, const float* weights,
                    const Epilogue& epilogue, cudaStream_t stream) {
  const Operand x = site.input();
  const int rows = x.size() / x.channels();
  const int team = power_of_two_for(ceil_div(x.channels(), kVectorsPerThread * kVector), kThreads);
  launch(softmax_vectors, {blocks_for(int64_t{rows} * team), kThreads}, stream, x.at(addresses), rows,
         x.channels(), team, weights, epilogue);
}

void enqueue_vectors(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  launch_vectors(site, addresses, nullptr, {.y = site.output().at(addresses)}, stream);
}

Launcher bind_expectation(Binder& binder, int node, int reader) {
  const Site site(binder, node);
  const ConvSite conv(binder, reader);
  binder.use(site.input().id());
  const BoundEpilogue epilogue(binder, conv);
  const plan::Buffer weights = packed_weights(binder, conv, "f32 [depth, filters]", transposed);
  return [=](const Addresses& addresses, cudaStream_t stream) {
    launch_vectors(site, addresses, as<float>(weights), epilogue.at(addresses), stream);
  };
}

bool takes_expectation(const Site& reader) {
  const auto* op = reader.node().as<ir::Conv>();
  return op != nullptr && op->window.is_pointwise() && op->residual == ir::Residual::none &&
         reader.output().channels() == 1;
}

Candidate offer_softmax(const Start& start) {
  const int node = start.node;
  const Site site = start.site();
  const auto& op = site.op<ir::Softmax>();
  if (op.log || op.axis + 1 < site.input().shape().size() || !site.has_vectors() ||
      site.input().channels() > kThreads * kVectorsPerThread * kVector) {
    return plain_step(node, "softmax", enqueue_softmax);
  }
  const int reader = start.layout.sole_reader(site.output().id());
  if (reader < 0 || start.taken[reader] || !takes_expectation({start.layout, reader}))
    return plain_step(node, "softmax_vectors", enqueue_vectors);
  return {{{node, reader}, "softmax_expectation"},
          [=](Binder& binder) { return bind_expectation(binder, node, reader); }};
}

}  // namespace

const Family kSoftmax{only<offer_softmax>, takes_every<ir::Softmax>, kDense, kDense};

}  // namespace darter::cuda
