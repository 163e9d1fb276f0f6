// Group and instance normalisation of [images, pixels, channels], which reads x twice and writes y once.
//
// Each image's pixels are cut into parts. The first launch finds the moments of each channel in each part,
// the second merges them into a factor and an offset for each channel of an image, and the third applies
// those. In the first and the third, a block's threads are laid out as [lanes][columns]: a thread keeps to
// one run of channels, and takes every lanes-th pixel of its part.
#include "cuda/choice/families.h"
#include "cuda/common/activation.cuh"
#include "cuda/common/divisor.h"
#include "cuda/common/team.cuh"
#include "cuda/common/weights.h"

namespace darter::cuda {
namespace {

constexpr int kInFlight = 4;

struct Geometry {
  int images, pixels, channels, lanes, part_pixels;
  Divisor columns, column_blocks, parts;

  Geometry(const Card& card, const Operand& x, int width)
      : images(x.extent(0)), pixels(x.extent(1)), channels(x.channels()) {
    constexpr int kBlocksPerMultiprocessor = 8, kWidestBlock = 32;
    const int runs = channels / width;
    column_blocks = ceil_div(runs, kWidestBlock);
    columns = ceil_div(runs, column_blocks.value());
    lanes = kThreads / columns.value();
    const int wanted =
        ceil_div(kBlocksPerMultiprocessor * card.multiprocessors, images * column_blocks.value());
    part_pixels = round_up(ceil_div(pixels, wanted), lanes * kInFlight);
    parts = ceil_div(pixels, part_pixels);
  }

  unsigned blocks() const { return images * parts.value() * column_blocks.value(); }
  size_t moments() const { return size_t{1} * images * parts.value() * channels; }
  __device__ int pixels_in(int part) const { return min(part_pixels, pixels - part * part_pixels); }
};

struct GroupNormArguments {
  Geometry geometry;
  Tensor x, y;
  int x_pitch, y_pitch;
  const float *scale, *bias;
  float2* moments;           // [images, parts, channels]: the mean, and the sum of squared distances from it.
  float *factors, *offsets;  // [images, channels]
  int groups, team;
  float epsilon;
  ir::Activation activation;
  bool centred, backwards;
};

// A thread's share of a part.
template <int kWidth>
struct Share {
  int image, part, lane, channel;
  int first_pixel, count;  // Of the part. The count is zero for a thread that has no channels.

  __device__ __forceinline__ Share(const Geometry& g, bool backwards) {
    image = block_index(backwards);
    lane = static_cast<int>(threadIdx.x);
    channel = (g.column_blocks.peel(image) * g.columns.value() + g.columns.peel(lane)) * kWidth;
    part = g.parts.peel(image);
    first_pixel = image * g.pixels + part * g.part_pixels;
    count = lane < g.lanes && channel < g.channels ? g.pixels_in(part) : 0;
  }

  // Calls visit(pixel, values) for each of the thread's pixels.
  template <class Visit>
  __device__ __forceinline__ void each(const GroupNormArguments& args, Visit visit) const {
    const int lanes = args.geometry.lanes;
#pragma unroll 1
    for (int done = lane; done < count; done += kInFlight * lanes) {
      Fetched<kWidth> fetched[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        fetched[i].fetch(args.x, (first_pixel + min(done + i * lanes, count - 1)) * args.x_pitch + channel);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        float values[kWidth];
        fetched[i].unpack(args.x.dtype, values);
        if (done + i * lanes < count) visit(first_pixel + done + i * lanes, values);
      }
    }
  }
};

// The sums are taken about the part's first pixel, since those about zero would cancel.
template <int kWidth>
__global__ void __launch_bounds__(kThreads) part_moments(const __grid_constant__ GroupNormArguments args) {
  __shared__ float2 exchange[kWidth][kThreads + 1];
  const Geometry& g = args.geometry;
  const Share<kWidth> share(g, args.backwards);
  begin_kernel();

  float origin[kWidth];
  float2 sums[kWidth] = {};
  if (share.count > 0) load_floats<kWidth>(args.x, share.first_pixel * args.x_pitch + share.channel, origin);
  share.each(args, [&](int /*pixel*/, const float(&values)[kWidth]) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const float distance = values[i] - origin[i];
      sums[i] = {sums[i].x + distance, sums[i].y + distance * distance};
    }
  });
#pragma unroll
  for (int i = 0; i < kWidth; ++i) exchange[i][threadIdx.x] = sums[i];
  __syncthreads();

  // The first lanes each finish one channel of their run.
  if (share.lane >= kWidth || share.count == 0) return;
  const int column = static_cast<int>(threadIdx.x) - share.lane * g.columns.value();
  float2 total = {};
#pragma unroll 4
  for (int lane = 0; lane < g.lanes; ++lane) {
    const float2 term = exchange[share.lane][lane * g.columns.value() + column];
    total = {total.x + term.x, total.y + term.y};
  }
  float own_origin = origin[0];
#pragma unroll
  for (int i = 1; i < kWidth; ++i) own_origin = share.lane == i ? origin[i] : own_origin;
  const float shift = total.x / static_cast<float>(share.count);
  args.moments[(share.image * g.parts.value() + share.part) * g.channels + share.channel + share.lane] = {
      own_origin + shift, larger(total.y - shift * total.x, 0.0F)};
}

// A team shares one group of one image.
__global__ void __launch_bounds__(kThreads) merge_moments(const __grid_constant__ GroupNormArguments args) {
  const Geometry& g = args.geometry;
  const Member member(args.team);
  const int width = g.channels / args.groups;
  const int image = member.row / args.groups;
  const int first_channel = member.row % args.groups * width;
  const int count = image < g.images ? g.parts.value() * width : 0;
  const auto mean_of = [&](auto term) {
    float sum = 0;
#pragma unroll 4
    for (int i = member.rank; i < count; i += args.team) {
      const int part = i / width;
      sum += term(args.moments[(image * g.parts.value() + part) * g.channels + first_channel + i % width],
                  static_cast<float>(g.pixels_in(part)));
    }
    return team_reduce(sum, args.team, Add{}) / (static_cast<float>(g.pixels) * static_cast<float>(width));
  };
  begin_kernel();

  const float mean =
      args.centred ? mean_of([](float2 moments, float pixels) { return moments.x * pixels; }) : 0;
  const float variance = mean_of([&](float2 moments, float pixels) {
    return moments.y + pixels * (moments.x - mean) * (moments.x - mean);
  });
  if (count == 0) return;
  for (int channel = first_channel + member.rank; channel < first_channel + width; channel += args.team) {
    const float factor = rsqrtf(variance + args.epsilon) * args.scale[channel];
    args.factors[image * g.channels + channel] = factor;
    args.offsets[image * g.channels + channel] = args.bias[channel] - mean * factor;
  }
}

// It starts where the first launch ended, which is still in L2.
template <int kWidth>
__global__ void __launch_bounds__(kThreads) normalise(const __grid_constant__ GroupNormArguments args) {
  const Share<kWidth> share(args.geometry, !args.backwards);
  begin_kernel();
  if (share.count == 0) return;
  float factors[kWidth], offsets[kWidth];
  load_floats<kWidth>(floats_at(args.factors), share.image * args.geometry.channels + share.channel, factors);
  load_floats<kWidth>(floats_at(args.offsets), share.image * args.geometry.channels + share.channel, offsets);
  share.each(args, [&](int pixel, float(&values)[kWidth]) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = values[i] * factors[i] + offsets[i];
    activate(args.activation, values);
    store_floats<kWidth>(args.y, pixel * args.y_pitch + share.channel, values);
  });
}

Launcher bind_group_norm(Binder& binder, int node, const Geometry& geometry) {
  const Site site(binder, node);
  binder.use(site.input().id());
  const plan::Buffer scale = float_constant(binder, site.input(ir::Norm::kScale).constant());
  const plan::Buffer bias = float_constant(binder, site.input(ir::Norm::kBias).constant());
  return [=](const Addresses& addresses, cudaStream_t stream) {
    const auto& op = site.op<ir::GroupNorm>();
    const int all_channels = geometry.images * geometry.channels;
    auto* const factors = reinterpret_cast<float*>(addresses.scratch());
    const int terms = geometry.parts.value() * (geometry.channels / op.groups);
    const GroupNormArguments args{geometry,
                                  site.input().at(addresses),
                                  site.output().at(addresses),
                                  site.input().pitch(),
                                  site.output().pitch(),
                                  as<float>(scale),
                                  as<float>(bias),
                                  reinterpret_cast<float2*>(factors + 2 * all_channels),
                                  factors,
                                  factors + all_channels,
                                  op.groups,
                                  power_of_two_for(ceil_div(terms, kInFlight), kThreads),
                                  op.epsilon,
                                  op.activation,
                                  op.centred,
                                  site.backwards()};
    const bool vectors = site.has_vectors();
    launch(vectors ? part_moments<kVector> : part_moments<1>, {geometry.blocks(), kThreads}, stream, args);
    launch(merge_moments, {blocks_for(int64_t{geometry.images} * op.groups * args.team), kThreads}, stream,
           args);
    launch(vectors ? normalise<kVector> : normalise<1>, {geometry.blocks(), kThreads}, stream, args);
  };
}

Candidate offer_group_norm(const Start& start) {
  const Site site = start.site();
  const Geometry geometry(start.card, site.input(), site.has_vectors() ? kVector : 1);
  const size_t scratch =
      (geometry.moments() + size_t{1} * geometry.images * geometry.channels) * sizeof(float2);
  return {{{start.node}, site.has_vectors() ? "group_norm_vectors" : "group_norm_elements", scratch},
          [geometry, node = start.node](Binder& binder) { return bind_group_norm(binder, node, geometry); }};
}

}  // namespace

const Family kGroupNorm{only<offer_group_norm>, takes_every<ir::GroupNorm>, kRows, kRows};

}  // namespace darter::cuda
