// Layer and RMS normalisation. A team shares a row. The variance is taken about the mean, in a second pass,
// since the difference of two large sums would cancel.
#include "cuda/choice/families.h"
#include "cuda/common/team.cuh"
#include "cuda/common/weights.h"

namespace darter::cuda {
namespace {

struct NormArguments {
  Tensor x, y;
  const float *scale, *bias;
  int x_pitch, y_pitch;
  int rows, channels, team;
  float epsilon;
  bool centred, backwards;
};

constexpr int kVectorsPerThread = 4;

__device__ __forceinline__ float team_mean(const NormArguments& args, float partial_sum) {
  return team_reduce(partial_sum, args.team, Add{}) / static_cast<float>(args.channels);
}

// The row stays in registers: a thread holds every team-th vector of it.
__global__ void __launch_bounds__(kThreads) norm_vectors(const __grid_constant__ NormArguments args) {
  const Member member(args.team, args.backwards);
  const int channels = member.row < args.rows ? args.channels : 0;
  const auto channel = [&](int v) { return (v * args.team + member.rank) * kVector; };
  release_dependents();
  // At small sizes these would be a second trip to memory, after the statistics.
  for (int c = threadIdx.x * kWarp; c < args.channels; c += kThreads * kWarp) {
    ptx::prefetch_to_l1(args.scale + c);
    ptx::prefetch_to_l1(args.bias + c);
  }
  wait_for_inputs();

  Fetched<kVector> fetched[kVectorsPerThread];
#pragma unroll
  for (int v = 0; v < kVectorsPerThread; ++v) {
    if (channel(v) < channels) fetched[v].fetch(args.x, member.row * args.x_pitch + channel(v));
  }
  float values[kVectorsPerThread][kVector];
  float sum = 0;
#pragma unroll
  for (int v = 0; v < kVectorsPerThread; ++v) {
    if (channel(v) >= channels) continue;
    fetched[v].unpack(args.x.dtype, values[v]);
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum += values[v][i];
  }
  const float mean = args.centred ? team_mean(args, sum) : 0;

  float squares = 0;
#pragma unroll
  for (int v = 0; v < kVectorsPerThread; ++v) {
    if (channel(v) >= channels) continue;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      values[v][i] -= mean;
      squares += values[v][i] * values[v][i];
    }
  }
  const float factor = rsqrtf(team_mean(args, squares) + args.epsilon);

#pragma unroll
  for (int v = 0; v < kVectorsPerThread; ++v) {
    if (channel(v) >= channels) continue;
    float scale[kVector], bias[kVector];
    load_floats<kVector>(floats_at(args.scale), channel(v), scale);
    load_floats<kVector>(floats_at(args.bias), channel(v), bias);
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[v][i] = values[v][i] * factor * scale[i] + bias[i];
    store_floats<kVector>(args.y, member.row * args.y_pitch + channel(v), values[v]);
  }
}

// Rows of any length and alignment, read three times.
__global__ void __launch_bounds__(kThreads) norm_elements(const __grid_constant__ NormArguments args) {
  const Member member(args.team);
  const int channels = member.row < args.rows ? args.channels : 0;
  const auto x = [&](int c) { return load_float(args.x, member.row * args.x_pitch + c); };
  begin_kernel();

  float sum = 0;
#pragma unroll 1
  for (int c = member.rank; c < channels; c += args.team) sum += x(c);
  const float mean = args.centred ? team_mean(args, sum) : 0;
  float squares = 0;
#pragma unroll 1
  for (int c = member.rank; c < channels; c += args.team) squares += (x(c) - mean) * (x(c) - mean);
  const float factor = rsqrtf(team_mean(args, squares) + args.epsilon);
#pragma unroll 1
  for (int c = member.rank; c < channels; c += args.team) {
    store_float(args.y, member.row * args.y_pitch + c, (x(c) - mean) * factor * args.scale[c] + args.bias[c]);
  }
}

bool fits_registers(const Site& site) {
  return site.has_vectors() && site.input().channels() <= kThreads * kVectorsPerThread * kVector;
}

Launcher bind_norm(Binder& binder, int node) {
  const Site site(binder, node);
  binder.use(site.input().id());
  const plan::Buffer scale = float_constant(binder, site.input(ir::Norm::kScale).constant());
  const plan::Buffer bias = float_constant(binder, site.input(ir::Norm::kBias).constant());
  return [=](const Addresses& addresses, cudaStream_t stream) {
    const auto& op = site.op<ir::Norm>();
    const Operand x = site.input();
    const Operand y = site.output();
    const bool vectors = fits_registers(site);
    const int team =
        power_of_two_for(ceil_div(x.channels(), kVectorsPerThread * (vectors ? kVector : 1)), kThreads);
    const int rows = x.size() / x.channels();
    launch(vectors ? norm_vectors : norm_elements, {blocks_for(int64_t{rows} * team), kThreads}, stream,
           {x.at(addresses), y.at(addresses), as<float>(scale), as<float>(bias), x.pitch(), y.pitch(), rows,
            x.channels(), team, op.epsilon, op.centred, site.backwards()});
  };
}

Candidate offer_norm(const Start& start) {
  const int node = start.node;
  return {{{node}, fits_registers(start.site()) ? "norm_vectors" : "norm_elements"},
          [=](Binder& binder) { return bind_norm(binder, node); }};
}

}  // namespace

const Family kNorm{only<offer_norm>, takes_every<ir::Norm>, kRows, kRows};

}  // namespace darter::cuda
