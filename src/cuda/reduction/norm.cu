// A team shares a row. The variance is taken about the mean, in a second pass, since the difference of two
// large sums would cancel.
#include "cuda/common/team.cuh"
#include "cuda/elementwise/rounding.cuh"
#include "cuda/reduction/norm.h"

namespace darter::cuda {
namespace {

__device__ __forceinline__ float team_mean(const NormArguments& args, int team, float partial_sum) {
  return team_reduce(partial_sum, team, Add{}) / static_cast<float>(args.channels);
}

// The row stays in registers: a thread holds every team-th vector of it.
template <int kVectors, bool kAdds, bool kRounds = false>
__global__ void __launch_bounds__(kThreads)
    norm_vectors(const __grid_constant__ NormArguments args, int team) {
  const Member member(team, args.backwards);
  const int channels = member.row < args.rows ? args.channels : 0;
  const auto each = [&](auto visit) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      if (const int channel = (v * team + member.rank) * kVector; channel < channels) visit(v, channel);
    }
  };
  release_dependents();
  int part = member.row;
  int row = args.part_rows.peel(part);
  if (args.table != nullptr) row = args.table[row];
  // At small sizes these would be a second trip to memory, after the statistics.
  float scale[kVector], bias[kVector];
  const auto load_weights = [&](int /*v*/, int channel) {
    load_floats<kVector>(floats_at(args.scale), channel, scale);
    load_floats<kVector>(floats_at(args.bias), channel, bias);
  };
  if constexpr (kVectors == 1) each(load_weights);
  for (int c = threadIdx.x * kWarp; kVectors > 1 && c < args.channels; c += kThreads * kWarp) {
    ptx::prefetch_to_l1(args.scale + c);
    ptx::prefetch_to_l1(args.bias + c);
  }
  wait_for_inputs();

  Fetched<kVector> fetched[kVectors] = {};
  uint4 addends[kVectors];
  each([&](int v, int channel) {
    if (row >= 0) fetched[v].fetch(args.x, part * args.part_pitch + row * args.x_pitch + channel);
    if constexpr (kAdds)
      addends[v] =
          reinterpret_cast<uint4&>(element<uint16_t>(args.addend, member.row * args.addend_pitch + channel));
  });
  float values[kVectors][kVector];
  const auto add = [&](int v, ir::Residual when) {
    if (!kAdds || args.order != when) return;
    float terms[kVector];
    args.addend.dtype == DType::f16 ? unpack_vector<DType::f16>(addends[v], terms)
                                    : unpack_vector<DType::bf16>(addends[v], terms);
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[v][i] += terms[i];
  };
  float sum = 0;
  each([&](int v, int channel) {
    fetched[v].unpack(args.x.dtype, values[v]);
    add(v, ir::Residual::before);
    if (args.kept.data != nullptr)
      store_floats<kVector>(args.kept, member.row * args.kept_pitch + channel, values[v]);
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum += values[v][i];
  });
  const float mean = args.centred ? team_mean(args, team, sum) : 0;

  float squares = 0;
  each([&](int v, int /*channel*/) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      values[v][i] -= mean;
      squares += values[v][i] * values[v][i];
    }
  });
  const float factor = rsqrtf(team_mean(args, team, squares) + args.epsilon);

  each([&](int v, int channel) {
    float results[kVector] = {};
    if (row >= 0 || !args.pads_result) {
      if constexpr (kVectors > 1) load_weights(v, channel);
#pragma unroll
      for (int i = 0; i < kVector; ++i) values[v][i] = values[v][i] * factor * scale[i] + bias[i];
      add(v, ir::Residual::after);
#pragma unroll
      for (int i = 0; i < kVector; ++i) results[i] = values[v][i];
    }
    if constexpr (kRounds) {
      store_rounded(args.rounding, args.y, member.row * args.y_pitch + channel, channel, results);
    } else {
      store_floats<kVector>(args.y, member.row * args.y_pitch + channel, results);
    }
  });
}

// Rows of any length and alignment, read three times.
__global__ void __launch_bounds__(kThreads)
    norm_elements(const __grid_constant__ NormArguments args, int team) {
  const Member member(team);
  const int channels = member.row < args.rows ? args.channels : 0;
  const auto x = [&](int c) { return load_float(args.x, member.row * args.x_pitch + c); };
  begin_kernel();

  float sum = 0;
#pragma unroll 4
  for (int c = member.rank; c < channels; c += team) sum += x(c);
  const float mean = args.centred ? team_mean(args, team, sum) : 0;
  float squares = 0;
#pragma unroll 4
  for (int c = member.rank; c < channels; c += team) squares += (x(c) - mean) * (x(c) - mean);
  const float factor = rsqrtf(team_mean(args, team, squares) + args.epsilon);
#pragma unroll 4
  for (int c = member.rank; c < channels; c += team) {
    store_float(args.y, member.row * args.y_pitch + c, (x(c) - mean) * factor * args.scale[c] + args.bias[c]);
  }
}

}  // namespace

void launch_norm(const NormArguments& args, bool vectors, cudaStream_t stream) {
  // A team within one warp needs no barriers, which is worth more turns of its loops. In a small tensor, what
  // counts instead is how few instructions each thread runs.
  constexpr int kElementsPerThread = 8, kMostSpreadElements = 1 << 21;
  const bool adds = args.order != ir::Residual::none, rounds = args.y.dtype == DType::u8;
  const bool spreads = !rounds && args.channels <= kThreads * kVector &&
                       int64_t{args.rows} * args.channels <= kMostSpreadElements;
  const int share = !vectors ? kElementsPerThread : spreads ? kVector : kNormVectorsPerThread * kVector;
  const int team = power_of_two_for(ceil_div(args.channels, share), kThreads);
  constexpr int kMany = kNormVectorsPerThread;
  const auto kernel = !vectors  ? norm_elements
                      : rounds  ? (adds ? norm_vectors<kMany, true, true> : norm_vectors<kMany, false, true>)
                      : spreads ? (adds ? norm_vectors<1, true> : norm_vectors<1, false>)
                                : (adds ? norm_vectors<kMany, true> : norm_vectors<kMany, false>);
  launch(kernel, {blocks_for(int64_t{args.rows} * team), kThreads}, stream, args, team);
}

}  // namespace darter::cuda
