// Group normalisation in one launch and one reading, where whole groups of an image fit a block's registers.
//
// A block takes a slab of one image's channels. Its threads are laid out as [lanes][columns]: a thread keeps
// to one vector of channels, and holds every lanes-th pixel. The sums are taken about the group's first
// element, since those about zero would cancel. They meet in shared memory, first by channel and then by
// group.
#include <numeric>

#include "cuda/choice/families.h"
#include "cuda/common/activation.cuh"
#include "cuda/common/divisor.h"
#include "cuda/common/team.cuh"
#include "cuda/common/weights.h"

namespace darter::cuda {
namespace {

constexpr int kMostThreads = 512, kMostHeld = 18;

struct Slabs {
  int threads, lanes, channels;
  Divisor count, columns, group_channels;
};

struct Arguments {
  Slabs slabs;
  Tensor x, y;
  int x_pitch, y_pitch, pixels;
  const float *scale, *bias;
  float epsilon;
  ir::Activation activation;
  bool backwards;
};

// Gives each group's mean distance from its origin, and the reciprocal of its deviation.
__device__ __forceinline__ const float2* group_moments(const Arguments& args, const float2 (&sums)[kVector]) {
  __shared__ float2 by_thread[kVector][kMostThreads + 1], by_channel[kMostThreads], by_group[kMostThreads];
  const Slabs& slabs = args.slabs;
  const int thread = static_cast<int>(threadIdx.x), shares = slabs.threads / slabs.channels;
#pragma unroll
  for (int i = 0; i < kVector; ++i) by_thread[i][thread] = sums[i];
  __syncthreads();

  const int channel = thread % slabs.channels, share = thread / slabs.channels;
  if (share < shares) {
    float2 total{};
#pragma unroll 4
    for (int lane = share; lane < slabs.lanes; lane += shares) {
      const float2 term = by_thread[channel % kVector][lane * slabs.columns.value() + channel / kVector];
      total = {total.x + term.x, total.y + term.y};
    }
    by_channel[channel * shares + share] = total;
  }
  __syncthreads();

  const int width = slabs.group_channels.value(), terms = width * shares;
  const int team = terms >= kWarp ? kWarp : 1;
  const float weight = 1 / (static_cast<float>(args.pixels) * static_cast<float>(width));
  for (int group = thread / team; group * width < slabs.channels; group += slabs.threads / team) {
    float2 total{};
    for (int i = thread % team; i < terms; i += team)
      total = {total.x + by_channel[group * terms + i].x, total.y + by_channel[group * terms + i].y};
    if (team > 1) total = {team_reduce(total.x, kWarp, Add{}), team_reduce(total.y, kWarp, Add{})};
    const float mean = total.x * weight;
    if (thread % team == 0)
      by_group[group] = {mean, rsqrtf(larger(total.y * weight - mean * mean, 0.0F) + args.epsilon)};
  }
  __syncthreads();
  return by_group;
}

template <DType kType>
__global__ void __launch_bounds__(kMostThreads) held_group_norm(const __grid_constant__ Arguments args) {
  const Slabs& slabs = args.slabs;
  int image = block_index(args.backwards), lane = static_cast<int>(threadIdx.x);
  const int slab = slabs.count.peel(image) * slabs.channels;
  const int channel = slabs.columns.peel(lane) * kVector;  // Within the slab.
  const int end = lane < slabs.lanes ? args.pixels : 0;
  const auto vector_at = [&](const Tensor& tensor, int pitch, int turn) -> uint4& {
    const int pixel = image * args.pixels + lane + turn * slabs.lanes;
    return reinterpret_cast<uint4&>(element<uint16_t>(tensor, pixel * pitch + slab + channel));
  };
  release_dependents();
  ptx::prefetch_to_l1(args.scale + slab + channel);
  ptx::prefetch_to_l1(args.bias + slab + channel);
  wait_for_inputs();

  uint4 held[kMostHeld];
#pragma unroll
  for (int turn = 0; turn < kMostHeld; ++turn) {
    if (lane + turn * slabs.lanes < end) held[turn] = vector_at(args.x, args.x_pitch, turn);
  }
  float origins[kVector];
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const int first = slabs.group_channels.divide(channel + i) * slabs.group_channels.value();
    origins[i] = load_float({args.x.data, kType}, image * args.pixels * args.x_pitch + slab + first);
  }
  float2 sums[kVector] = {};
#pragma unroll
  for (int turn = 0; turn < kMostHeld; ++turn) {
    if (lane + turn * slabs.lanes >= end) break;
    float values[kVector];
    unpack_vector<kType>(held[turn], values);
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float distance = values[i] - origins[i];
      sums[i] = {sums[i].x + distance, sums[i].y + distance * distance};
    }
  }
  const float2* moments = group_moments(args, sums);

  float factors[kVector], offsets[kVector];
  load_floats<kVector>(floats_at(args.scale), slab + channel, factors);
  load_floats<kVector>(floats_at(args.bias), slab + channel, offsets);
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const float2 own = moments[slabs.group_channels.divide(channel + i)];
    factors[i] *= own.y;
    offsets[i] -= (origins[i] + own.x) * factors[i];
  }
  // The vectors move down two at a time, so that one copy of the activations' code serves them all.
  constexpr int kAtOnce = 2;
#pragma unroll 1
  for (int first = 0; lane + first * slabs.lanes < end; first += kAtOnce) {
    float values[kAtOnce * kVector];
#pragma unroll
    for (int turn = 0; turn < kMostHeld; ++turn) {
      if (turn < kAtOnce) unpack_vector<kType>(held[turn], values + turn * kVector);
      if (turn + kAtOnce < kMostHeld) held[turn] = held[turn + kAtOnce];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce * kVector; ++i)
      values[i] = values[i] * factors[i % kVector] + offsets[i % kVector];
    activate(args.activation, values);
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      if (lane + (first + turn) * slabs.lanes < end)
        vector_at(args.y, args.y_pitch, first + turn) = pack_vector<kType>(values + turn * kVector);
    }
  }
}

// The widest slabs that still fill the card, or else the narrowest.
std::optional<Slabs> slabs_for(const Card& card, const Operand& x, int groups) {
  const int width = x.channels() / groups, least = std::lcm(width, kVector), pixels = x.extent(1);
  std::optional<Slabs> best;
  for (int channels = least; channels <= kMostThreads; channels += least) {
    if (x.channels() % channels != 0) continue;
    const int columns = channels / kVector, blocks = x.extent(0) * (x.channels() / channels);
    const bool fills = blocks >= 2 * card.multiprocessors;
    // Two small blocks on a multiprocessor hide each other's phases, but one large one ends sooner.
    const int turns = fills ? kMostHeld : 2;
    const int threads =
        channels <= kThreads && kThreads / columns * turns >= pixels ? kThreads : kMostThreads;
    const bool is_wide_enough = best && best->channels >= 4 * kVector && threads == kMostThreads;
    if (threads / columns * kMostHeld < pixels || (best && (!fills || is_wide_enough))) break;
    best = {threads, threads / columns, channels, x.channels() / channels, columns, width};
  }
  // Where memory is the limit, half a sector for each pixel would cost more than reading twice.
  const bool large = x.size() > 4 << 20;
  return best && large && best->channels < 2 * kVector ? std::nullopt : best;
}

Candidates offer(const Start& start) {
  const Site chosen = start.site();
  const auto* op = chosen.node().as<ir::GroupNorm>();
  if (op == nullptr || !chosen.has_vectors() || !is_short_float(chosen.input().dtype()) ||
      chosen.input().dtype() != chosen.output().dtype()) {
    return {};
  }
  const std::optional<Slabs> slabs = slabs_for(start.card, chosen.input(), op->groups);
  if (!slabs) return {};
  const auto bind = [op, slabs = *slabs, node = start.node](Binder& binder) -> Launcher {
    const Site site(binder, node);
    const Operand x = site.input(), y = site.output();
    binder.use(x.id());
    const plan::Buffer scale = float_constant(binder, site.input(ir::Norm::kScale).constant());
    const plan::Buffer bias = float_constant(binder, site.input(ir::Norm::kBias).constant());
    return [=](const Addresses& addresses, cudaStream_t stream) {
      launch(x.dtype() == DType::f16 ? held_group_norm<DType::f16> : held_group_norm<DType::bf16>,
             {static_cast<unsigned>(x.extent(0) * slabs.count.value()), static_cast<unsigned>(slabs.threads)},
             stream,
             {slabs, x.at(addresses), y.at(addresses), x.pitch(), y.pitch(), x.extent(1), as<float>(scale),
              as<float>(bias), op->epsilon, op->activation, site.backwards()});
    };
  };
  return {{{{start.node}, "group_norm_held"}, bind}};
}

}  // namespace

const Family kHeldGroupNorm{offer};

}  // namespace darter::cuda
