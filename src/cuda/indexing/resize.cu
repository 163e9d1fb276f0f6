// Resize. A thread makes one output pixel's run of kWidth channels from the two tables of taps.
#include "cuda/choice/families.h"
#include "cuda/common/element.cuh"
#include "cuda/common/indexing.cuh"

namespace darter::cuda {
namespace {

struct Table {
  const int* indices;
  const float* weights;
  int taps;
  int extent;  // Of the input.
};

struct ResizeArguments {
  Tensor x, y;
  int x_pitch, y_pitch;
  Table rows, columns;
  PixelIndexer indexer;
  int count;
};

template <int kWidth>
__global__ void __launch_bounds__(kThreads) resize_kernel(const __grid_constant__ ResizeArguments args) {
  const auto at = args.indexer.locate(thread_index());
  begin_kernel();
  if (thread_index() >= args.count) return;

  float result[kWidth] = {};
#pragma unroll 1
  for (int r = at.row * args.rows.taps; r < (at.row + 1) * args.rows.taps; ++r) {
    const int row_start = (at.image * args.rows.extent + args.rows.indices[r]) * args.columns.extent;
#pragma unroll 1
    for (int s = at.column * args.columns.taps; s < (at.column + 1) * args.columns.taps; ++s) {
      const float weight = args.rows.weights[r] * args.columns.weights[s];
      float values[kWidth];
      load_floats<kWidth>(args.x, (row_start + args.columns.indices[s]) * args.x_pitch + at.run * kWidth,
                          values);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) result[i] += weight * values[i];
    }
  }
  store_floats<kWidth>(args.y, at.pixel * args.y_pitch + at.run * kWidth, result);
}

void enqueue_resize(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const Operand x = site.input();
  const Operand y = site.output();
  const auto table = [&](int input, int axis) -> Table {
    return {static_cast<const int*>(site.input(input).at(addresses).data),
            static_cast<const float*>(site.input(input + 1).at(addresses).data), site.input(input).extent(1),
            x.extent(axis)};
  };
  const int width = site.has_vectors() ? kVector : 1;
  const ResizeArguments args{x.at(addresses),
                             y.at(addresses),
                             x.pitch(),
                             y.pitch(),
                             table(ir::Resize::kRows, 1),
                             table(ir::Resize::kColumns, 2),
                             {y.extent(1), y.extent(2), y.channels() / width},
                             y.size() / width};
  launch(width == 1 ? resize_kernel<1> : resize_kernel<kVector>, {blocks_for(args.count), kThreads}, stream,
         args);
}

Candidate offer_resize(const Start& start) {
  return plain_step(start.node, start.site().has_vectors() ? "resize_vectors" : "resize_elements",
                    enqueue_resize);
}

}  // namespace

const Family kResize{only<offer_resize>, takes_every<ir::Resize>, rows_then_dense, kRows};

}  // namespace darter::cuda
