// GridSample. A thread makes one output pixel's run of kWidth channels. The grid is dense.
#include "cuda/choice/families.h"
#include "cuda/common/element.cuh"
#include "cuda/common/indexing.cuh"

namespace darter::cuda {
namespace {

using Mode = ir::GridSample::Mode;
using Padding = ir::GridSample::Padding;

struct SampleArguments {
  Tensor x, grid, y;
  int x_pitch, y_pitch;
  int height, width;
  ir::GridSample op;
  PixelIndexer indexer;
  int count;
};

// Keys' cubic convolution with a = -0.75.
__device__ __forceinline__ float cubic_weight(float distance) {
  constexpr float kA = -0.75F;
  const float d = fabsf(distance);
  return d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : ((d - 5) * d + 8) * d * kA - 4 * kA;
}

// One coordinate of a sample, and the rows or columns that it reads.
class Taps {
 public:
  __device__ __forceinline__ Taps(const ir::GridSample& op, float normalised, int extent)
      : op_(op), extent_(static_cast<float>(extent)) {
    // Unfused, because nearest sampling jumps where the coordinate is rounded otherwise.
    centre_ = op.align_corners ? __fmul_rn((normalised + 1) / 2, extent_ - 1)
                               : (__fmul_rn(normalised + 1, extent_) - 1) / 2;
  }

  __device__ __forceinline__ int count() const {
    return op_.mode == Mode::nearest ? 1 : op_.mode == Mode::linear ? 2 : 4;
  }

  // -1 where the tap lies outside the image.
  __device__ __forceinline__ int index(int tap) const {
    const float position =
        padded(op_.mode == Mode::nearest ? rintf(padded(centre_)) : floorf(centre_) + offset(tap));
    return position >= 0 && position < extent_ ? static_cast<int>(position) : -1;
  }

  __device__ __forceinline__ float weight(int tap) const {
    const float distance = centre_ - floorf(centre_) - offset(tap);
    return op_.mode == Mode::nearest  ? 1
           : op_.mode == Mode::linear ? 1 - fabsf(distance)
                                      : cubic_weight(distance);
  }

 private:
  __device__ __forceinline__ float offset(int tap) const { return static_cast<float>(tap + 1 - count() / 2); }

  __device__ __forceinline__ float padded(float coordinate) const {
    if (op_.padding == Padding::zeros) return coordinate;
    const float low = op_.align_corners ? 0 : -0.5F;
    const float span = op_.align_corners ? extent_ - 1 : extent_;
    if (op_.padding == Padding::reflection && span > 0 && !(coordinate >= low && coordinate <= low + span)) {
      coordinate = low + fabsf(remainderf(coordinate - low, 2 * span));
    }
    return smaller(larger(coordinate, 0.0F), extent_ - 1);
  }

  ir::GridSample op_;
  float extent_, centre_;
};

template <int kWidth>
__global__ void __launch_bounds__(kThreads) grid_sample_kernel(const __grid_constant__ SampleArguments args) {
  const auto at = args.indexer.locate(thread_index());
  begin_kernel();
  if (thread_index() >= args.count) return;
  const Taps columns(args.op, load_float(args.grid, 2 * at.pixel), args.width);
  const Taps rows(args.op, load_float(args.grid, 2 * at.pixel + 1), args.height);

  float result[kWidth] = {};
#pragma unroll 1
  for (int r = 0; r < rows.count(); ++r) {
    const int row = rows.index(r);
#pragma unroll 1
    for (int s = 0; s < columns.count() && row >= 0; ++s) {
      const int column = columns.index(s);
      if (column < 0) continue;
      const float weight = rows.weight(r) * columns.weight(s);
      float values[kWidth];
      load_floats<kWidth>(
          args.x, ((at.image * args.height + row) * args.width + column) * args.x_pitch + at.run * kWidth,
          values);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) result[i] += weight * values[i];
    }
  }
  store_floats<kWidth>(args.y, at.pixel * args.y_pitch + at.run * kWidth, result);
}

void enqueue_grid_sample(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const Operand x = site.input();
  const Operand y = site.output();
  const int width = site.has_vectors() ? kVector : 1;
  const SampleArguments args{x.at(addresses),
                             site.input(1).at(addresses),
                             y.at(addresses),
                             x.pitch(),
                             y.pitch(),
                             x.extent(1),
                             x.extent(2),
                             site.op<ir::GridSample>(),
                             {y.extent(1), y.extent(2), y.channels() / width},
                             y.size() / width};
  launch(width == 1 ? grid_sample_kernel<1> : grid_sample_kernel<kVector>, {blocks_for(args.count), kThreads},
         stream, args);
}

Candidate offer_grid_sample(const Start& start) {
  return plain_step(start.node, start.site().has_vectors() ? "grid_sample_vectors" : "grid_sample_elements",
                    enqueue_grid_sample);
}

}  // namespace

const Family kGridSample{only<offer_grid_sample>, takes_every<ir::GridSample>, rows_then_dense, kRows};

}  // namespace darter::cuda
