// What the implicit-GEMM kernels have in common: the walk along K, and the ring of stages.
#pragma once

#include <iterator>
#include <utility>

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx/wgmma.cuh"
#include "cuda/hopper/gemm.h"

namespace darter::cuda {

// Loads the steps of one tile of A, in order.
class PixelFeed {
 public:
  DARTER_DEVICE PixelFeed(const GemmArguments& arguments, int pixel, int filter, int step = 0)
      : pixel_(pixel), channel_(first_channel(arguments.group_filters, arguments.group_channels, filter)) {
    const int line = arguments.width.divide(pixel);
    x_ = pixel - line * arguments.width.value();
    image_ = arguments.height.divide(line);
    y_ = line - image_ * arguments.height.value();
    const bool second = step >= arguments.sources[0].steps;
    enter(&arguments.sources[second ? 1 : 0], second ? step - arguments.sources[0].steps : step);
  }

  DARTER_DEVICE void load_next(uint32_t to, uint32_t barrier) {
    if (steps_left_ == 0) enter(source_ + 1, 0);
    --steps_left_;
    const int channel = channel_ + block_ * kStepChannels;
    if (pointwise_) {
      ptx::load_tile(to, source_->map, channel, pixel_, barrier);
    } else if (const Clips& clips = source_->clips; clips.frames > 0) {
      int tap_z = block_, clip = image_;
      const int block = source_->frame_blocks.peel(tap_z);
      const int front = clips.window.source(clips.positions.peel(clip), 0);
      ptx::load_im2col(to, source_->map, block * kStepChannels, left_, top_, front, clip,
                       tap_x_ * source_->dilation_x, tap_y_ * source_->dilation_y,
                       tap_z * clips.window.dilation, barrier);
    } else {
      ptx::load_im2col(to, source_->map, channel, left_, top_, image_, tap_x_ * source_->dilation_x,
                       tap_y_ * source_->dilation_y, barrier);
    }
    if (++block_ < blocks_) return;
    block_ = 0;
    if (++tap_x_ < source_->taps_x.value()) return;
    tap_x_ = 0;
    ++tap_y_;
  }

 private:
  DARTER_DEVICE void enter(const GemmSource* source, int step) {
    source_ = source;
    steps_left_ = source->steps - step;
    pointwise_ = source->pointwise;
    blocks_ = source->blocks.value();
    const int tap = source->blocks.divide(step);
    block_ = step - tap * blocks_;
    tap_y_ = source->taps_x.divide(tap);
    tap_x_ = tap - tap_y_ * source->taps_x.value();
    left_ = x_ * source->stride_x - source->pad_x;
    top_ = y_ * source->stride_y - source->pad_y;
  }

  const GemmSource* source_;
  int pixel_, channel_, x_, y_, image_;
  int steps_left_, blocks_, block_, tap_x_, tap_y_, left_, top_;
  bool pointwise_;
};

// A position in a ring of stages. The producer waits on a stage's `empty` barrier and starts copies that
// complete its `full` one; consumers wait on `full` and arrive on `empty` once their products have read it.
struct Ring {
  uint32_t barriers;
  int stages;
  int stage = 0, parity = 0;

  static constexpr int kBarrierBytes = 16 * kMaxStages;

  DARTER_DEVICE uint32_t full() const { return barriers + 16 * stage; }
  DARTER_DEVICE uint32_t empty() const { return full() + 8; }
  DARTER_DEVICE void wait_until_full() const { ptx::wait(full(), parity); }
  DARTER_DEVICE void wait_until_empty() const { ptx::wait(empty(), parity ^ 1); }

  // By the lanes of one warp.
  DARTER_DEVICE void init(int readers) const {
    const int lane = ptx::lane_index();
    if (lane < 2 * stages) ptx::init_barrier(barriers + 8 * lane, lane % 2 == 0 ? 1 : readers);
  }

  DARTER_DEVICE void advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }

  // A distance in steps, divided by the ring's length once and for all.
  struct Hop {
    int stages, parity;
  };
  DARTER_DEVICE Hop hop(int steps) const { return {steps % stages, steps / stages % 2}; }

  DARTER_DEVICE void skip(const Hop& hop) {
    stage += hop.stages;
    parity ^= hop.parity;
    if (stage < stages) return;
    stage -= stages;
    parity ^= 1;
  }
};

// Starts the sums of 64 rows from the bias of their columns, which saves the epilogue a load and an addition.
template <int kCount>
DARTER_DEVICE void start_from_bias(float (&sums)[kCount], const float* bias) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float2 pair = __ldg(reinterpret_cast<const float2*>(bias) + i + ptx::lane_index() % 4);
    sums[i] = sums[i + 2] = pair.x;
    sums[i + 1] = sums[i + 3] = pair.y;
  }
}

// Queues one step of 64 rows, with both operands in shared memory.
template <DType kType, int kCount>
DARTER_DEVICE void multiply_step(float (&sums)[kCount], uint32_t pixels, uint32_t weights) {
  const uint64_t a = wgmma::swizzled(pixels);
  const uint64_t b = wgmma::swizzled(weights);
  wgmma::begin();
#pragma unroll
  for (int k = 0; k < kRowBytes; k += 32)
    wgmma::multiply<kType>(sums, wgmma::advanced(a, k), wgmma::advanced(b, k));
  wgmma::commit();
}

// Turns the type, and the index into a table of kCount variants, into template arguments of `launch`.
template <int kCount, class Launch>
void dispatch_variant(int variant, DType dtype, Launch launch) {
  const auto attempt = [&]<int kVariant>(std::integral_constant<int, kVariant>) {
    if (variant != kVariant) return;
    dtype == DType::f16 ? launch.template operator()<DType::f16, kVariant>()
                        : launch.template operator()<DType::bf16, kVariant>();
  };
  [&]<int... kVariants>(std::integer_sequence<int, kVariants...>) {
    (attempt(std::integral_constant<int, kVariants>{}), ...);
  }
  (std::make_integer_sequence<int, kCount>{});
}

// The same for kGemmVariants, with the role as a third argument.
template <class Launch>
void dispatch_gemm(int variant, DType dtype, GemmRole role, Launch launch) {
  dispatch_variant<std::size(kGemmVariants)>(variant, dtype, [&]<DType kType, int kVariant>() {
    switch (role) {
      case GemmRole::plain: return launch.template operator()<kType, kVariant, GemmRole::plain>();
      case GemmRole::scales: return launch.template operator()<kType, kVariant, GemmRole::scales>();
      case GemmRole::leaves_moments:
        return launch.template operator()<kType, kVariant, GemmRole::leaves_moments>();
      case GemmRole::normalises: return launch.template operator()<kType, kVariant, GemmRole::normalises>();
    }
  });
}

}  // namespace darter::cuda
