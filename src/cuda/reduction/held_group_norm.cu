// Group normalisation in one launch and one reading, where whole groups of an image fit the registers of a
// block, or on Hopper of a cluster.
//
// A cluster takes a slab of one image's channels, and each of its blocks a part of the pixels. A block's
// threads are laid out as [lanes][columns]: a thread keeps to one vector of channels, and holds every
// lanes-th pixel. The sums are taken about the group's first element, since those about zero would cancel.
// They meet in shared memory, first by channel and then by group. After the cluster's barrier every block
// reads every block's, and a second one keeps each block there until that is done.
#include <numeric>

#include "cuda/choice/families.h"
#include "cuda/common/activation.cuh"
#include "cuda/common/divisor.h"
#include "cuda/common/team.cuh"
#include "cuda/common/weights.h"

namespace darter::cuda {
namespace {

constexpr int kMostThreads = 512, kMostHeld = 18, kFewHeld = 4, kMostParts = 8;

struct Slabs {
  int threads, lanes, part_pixels, shares;  // So many threads add up each channel.
  Divisor channels, count, columns, group_channels, parts;

  int turns() const { return ceil_div(part_pixels, lanes); }
};

struct Arguments {
  Slabs slabs;
  Tensor x, y;
  int x_pitch, y_pitch, pixels;
  const float *scale, *bias;
  float epsilon;
  ir::Activation activation;
  bool centred, backwards;
};

__device__ __forceinline__ void sync_parts([[maybe_unused]] int parts) {
#if __CUDA_ARCH__ >= 900
  if (parts > 1) {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    return;
  }
#endif
  __syncthreads();
}

__device__ __forceinline__ const float2* in_part(const float2* own, [[maybe_unused]] int part,
                                                 [[maybe_unused]] int parts) {
#if __CUDA_ARCH__ >= 900
  if (parts > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(part));
#endif
  return own;
}

// Gives the block's sums for each group.
__device__ __forceinline__ float2* group_sums(const Slabs& slabs, const float2 (&sums)[kVector]) {
  __shared__ float2 by_thread[kVector][kMostThreads + 1], by_channel[kMostThreads], by_group[kMostThreads];
  const int thread = static_cast<int>(threadIdx.x), shares = slabs.shares;
#pragma unroll
  for (int i = 0; i < kVector; ++i) by_thread[i][thread] = sums[i];
  __syncthreads();

  int share = thread;
  const int channel = slabs.channels.peel(share);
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
  const int shift = terms >= kWarp ? 5 : 0, team = 1 << shift;
  for (int group = thread >> shift; group * width < slabs.channels.value(); group += slabs.threads >> shift) {
    float2 total{};
#pragma unroll 4
    for (int i = thread & (team - 1); i < terms; i += team)
      total = {total.x + by_channel[group * terms + i].x, total.y + by_channel[group * terms + i].y};
    if (team > 1) total = {team_reduce(total.x, kWarp, Add{}), team_reduce(total.y, kWarp, Add{})};
    if ((thread & (team - 1)) == 0) by_group[group] = total;
  }
  return by_group;
}

// Gives each group's mean distance from its origin, and the reciprocal of its deviation.
__device__ __forceinline__ const float2* group_moments(const Arguments& args, const float2 (&sums)[kVector]) {
  __shared__ float2 moments[kMostThreads];
  const Slabs& slabs = args.slabs;
  const float2* own = group_sums(slabs, sums) + threadIdx.x;
  const int parts = slabs.parts.value(), width = slabs.group_channels.value();
  sync_parts(parts);
  if (threadIdx.x * width < slabs.channels.value()) {
    float2 total{};
#pragma unroll
    for (int part = 0; part < kMostParts; ++part) {
      const float2 term = part >= parts ? float2{} : *in_part(own, part, parts);
      total = {total.x + term.x, total.y + term.y};
    }
    const float weight = 1 / (static_cast<float>(args.pixels) * static_cast<float>(width));
    const float mean = args.centred ? total.x * weight : 0;
    moments[threadIdx.x] = {mean, rsqrtf(larger(total.y * weight - mean * mean, 0.0F) + args.epsilon)};
  }
  sync_parts(parts);
  return moments;
}

template <DType kType, int kHeld>
__global__ void __launch_bounds__(kMostThreads) held_group_norm(const __grid_constant__ Arguments args) {
  const Slabs& slabs = args.slabs;
  int image = block_index(args.backwards), lane = static_cast<int>(threadIdx.x);
  const int first_pixel = slabs.parts.peel(image) * slabs.part_pixels;
  const int slab = slabs.count.peel(image) * slabs.channels.value();
  const int channel = slabs.columns.peel(lane) * kVector;  // Within the slab.
  const int end = lane < slabs.lanes ? min(slabs.part_pixels, args.pixels - first_pixel) : 0;
  const auto vector_at = [&](const Tensor& tensor, int pitch, int turn) -> uint4& {
    const int pixel = image * args.pixels + first_pixel + lane + turn * slabs.lanes;
    return reinterpret_cast<uint4&>(element<uint16_t>(tensor, pixel * pitch + slab + channel));
  };
  release_dependents();
  ptx::prefetch_to_l1(args.scale + slab + channel);
  ptx::prefetch_to_l1(args.bias + slab + channel);
  wait_for_inputs();

  uint4 held[kHeld];
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    if (lane + turn * slabs.lanes < end) held[turn] = vector_at(args.x, args.x_pitch, turn);
  }
  float origins[kVector];
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const int first = slabs.group_channels.divide(channel + i) * slabs.group_channels.value();
    origins[i] = args.centred
                     ? load_float({args.x.data, kType}, image * args.pixels * args.x_pitch + slab + first)
                     : 0;
  }
  float2 sums[kVector] = {};
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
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
    for (int turn = 0; turn < kHeld; ++turn) {
      if (turn < kAtOnce) unpack_vector<kType>(held[turn], values + turn * kVector);
      if (turn + kAtOnce < kHeld) held[turn] = held[turn + kAtOnce];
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

// Nothing if the registers cannot hold a slab in so many turns.
std::optional<Slabs> slabs_of(const Card& card, const Operand& x, int groups, int channels, int threads,
                              int turns) {
  const int columns = channels / kVector, pixels = x.extent(1);
  if (channels > threads || x.channels() % channels != 0) return std::nullopt;
  const int lanes = threads / columns;
  const int parts = power_of_two_for(ceil_div(pixels, lanes * turns), card.hopper_kernels ? kMostParts : 1);
  const Slabs slabs{threads,
                    lanes,
                    ceil_div(pixels, parts),
                    threads / channels,
                    channels,
                    x.channels() / channels,
                    columns,
                    x.channels() / groups,
                    parts};
  return slabs.turns() <= turns ? std::optional(slabs) : std::nullopt;
}

std::optional<Slabs> slabs_for(const Card& card, const Operand& x, int groups) {
  const int least = std::lcm(x.channels() / groups, kVector);
  const auto blocks = [&](const Slabs& slabs) {
    return x.extent(0) * slabs.count.value() * slabs.parts.value();
  };
  // A small tensor is spread as thinly as it can be.
  constexpr int kLargestSmall = 1 << 20;
  const bool small = x.size() <= kLargestSmall;
  if (small && x.extent(0) * (x.channels() / least) <= 2 * card.multiprocessors) {
    for (const int turns : {kFewHeld, kMostHeld}) {
      for (const int threads : {kThreads, kMostThreads}) {
        const std::optional<Slabs> slabs = slabs_of(card, x, groups, least, threads, turns);
        if (slabs && (slabs->parts.value() == 1 || threads == kMostThreads)) return slabs;
      }
    }
    return std::nullopt;
  }
  // A large one gets the widest slabs that fill the card, up to a line of memory for each pixel. Small blocks
  // hide each other's phases. Half a sector for each pixel, or an idle card, would cost more than reading
  // twice.
  constexpr int kLine = 64;
  for (const int narrowest : {kLine / 2, 2 * kVector}) {
    for (const int threads : {kThreads, kMostThreads}) {
      for (int channels = round_up(kLine, least); channels >= std::max(narrowest, least); channels -= least) {
        const std::optional<Slabs> slabs = slabs_of(card, x, groups, channels, threads, kMostHeld);
        const int wanted = channels - least < narrowest ? card.multiprocessors / 2 : 2 * card.multiprocessors;
        if (slabs && blocks(*slabs) >= wanted) return slabs;
      }
    }
  }
  return std::nullopt;
}

template <DType kType>
auto* kernel_for(const Slabs& slabs) {
  return slabs.turns() <= kFewHeld ? held_group_norm<kType, kFewHeld> : held_group_norm<kType, kMostHeld>;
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
      const int parts = slabs.parts.value();
      launch(x.dtype() == DType::f16 ? kernel_for<DType::f16>(slabs) : kernel_for<DType::bf16>(slabs),
             {static_cast<unsigned>(x.extent(0) * slabs.count.value() * parts),
              static_cast<unsigned>(slabs.threads), 0, parts},
             stream,
             {slabs, x.at(addresses), y.at(addresses), x.pitch(), y.pitch(), x.extent(1), as<float>(scale),
              as<float>(bias), op->epsilon, op->activation, op->centred, site.backwards()});
    };
  };
  return {{{{start.node}, "group_norm_held"}, bind}};
}

}  // namespace

const Family kHeldGroupNorm{offer};

}  // namespace darter::cuda
