// Gather. A thread moves one element, or one vector, of a row. The data may have any strides, so that gathers
// from transposed and broadcast views need no copy first.
#include "cuda/choice/families.h"
#include "cuda/common/element.cuh"
#include "cuda/common/indexing.cuh"

namespace darter::cuda {
namespace {

struct GatherArguments {
  Tensor data, indices, y;
  int data_strides[3], index_strides[2], y_strides[3];
  int rows;
  Divisor picks, runs;
  int count;
  bool pads;
};

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) gather_kernel(const __grid_constant__ GatherArguments args) {
  int batch = thread_index();
  const int column = args.runs.peel(batch) * kWidth;
  const int pick = args.picks.peel(batch);
  begin_kernel();
  if (thread_index() >= args.count) return;
  const int64_t index =
      load_index(args.indices, batch * args.index_strides[0] + pick * args.index_strides[1]);
  const int row = static_cast<int>(
      smaller<int64_t>(larger<int64_t>(index < 0 ? index + args.rows : index, 0), args.rows - 1));
  const int from = batch * args.data_strides[0] + row * args.data_strides[1] + column * args.data_strides[2];
  const int to = batch * args.y_strides[0] + pick * args.y_strides[1] + column * args.y_strides[2];
  const bool padding = args.pads && index < 0;
  if constexpr (kWidth == 1) {
    store_any(args.y, to, padding ? 0 : load_any<T>(args.data, from));
  } else {
    float values[kWidth] = {};
    if (!padding) load_floats<kWidth>(args.data, from, values);
    store_floats<kWidth>(args.y, to, values);
  }
}

// Picks channels of 16-bit floats by one table. A thread makes a vector of each of a few pixels.
constexpr int kPixelsAtOnce = 4;

__global__ void __launch_bounds__(kThreads) gather_channels(const __grid_constant__ GatherArguments args) {
  int first = thread_index();
  const int pick = args.picks.peel(first) * kVector;
  release_dependents();
  int channels[kVector];
#pragma unroll
  for (int i = 0; i < kVector; ++i) channels[i] = min(element<int>(args.indices, pick + i), args.rows - 1);
  wait_for_inputs();
  uint16_t picked[kPixelsAtOnce][kVector];
#pragma unroll
  for (int i = 0; i < kPixelsAtOnce * kVector; ++i) {
    const int pixel = min(first * kPixelsAtOnce + i / kVector, args.count - 1),
              channel = channels[i % kVector];
    picked[i / kVector][i % kVector] =
        channel < 0 ? 0 : element<uint16_t>(args.data, pixel * args.data_strides[0] + channel);
  }
#pragma unroll
  for (int i = 0; i < kPixelsAtOnce; ++i) {
    const auto pair = [&](int c) { return uint32_t{picked[i][c]} | uint32_t{picked[i][c + 1]} << 16; };
    if (const int pixel = first * kPixelsAtOnce + i; pixel < args.count) {
      reinterpret_cast<uint4&>(element<uint16_t>(args.y, pixel * args.y_strides[0] + pick)) = {
          pair(0), pair(2), pair(4), pair(6)};
    }
  }
}

bool picks_channels(const Site& site) {
  const Operand data = site.input(0), indices = site.input(1), y = site.output();
  return site.op<ir::Gather>().pads && y.channels() == 1 && is_short_float(y.dtype()) &&
         y.dtype() == data.dtype() && data.stride(1) == 1 && y.stride(1) == 1 && y.extent(1) % kVector == 0 &&
         y.stride(0) % kVector == 0 && y.starts_aligned() && indices.constant() &&
         indices.dtype() == DType::i32 && indices.stride(0) == 0 && indices.stride(1) == 1;
}

void enqueue_gather(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const Operand data = site.input(0);
  const Operand indices = site.input(1);
  const Operand y = site.output();
  const int width = site.has_vectors() ? kVector : 1;
  GatherArguments args{data.at(addresses),
                       indices.at(addresses),
                       y.at(addresses),
                       {data.stride(0), data.stride(1), data.stride(2)},
                       {indices.stride(0), indices.stride(1)},
                       {y.stride(0), y.stride(1), y.stride(2)},
                       data.extent(1),
                       y.extent(1),
                       y.extent(2) / width,
                       y.size() / width,
                       site.op<ir::Gather>().pads};
  if (picks_channels(site)) {
    args.picks = y.extent(1) / kVector;
    args.count = y.extent(0);
    return launch(gather_channels,
                  {blocks_for(int64_t{ceil_div(args.count, kPixelsAtOnce)} * args.picks.value()), kThreads},
                  stream, args);
  }
  const auto kernel = width > 1 ? gather_kernel<float, kVector>
                                : for_type(data.dtype(), gather_kernel<float, 1>, gather_kernel<double, 1>,
                                           gather_kernel<int64_t, 1>);
  launch(kernel, {blocks_for(args.count), kThreads}, stream, args);
}

Candidate offer_gather(const Start& start) {
  if (picks_channels(start.site())) return plain_step(start.node, "gather_channels", enqueue_gather);
  return plain_step(start.node, start.site().has_vectors() ? "gather_vectors" : "gather_elements",
                    enqueue_gather);
}

}  // namespace

const Family kGather{only<offer_gather>, takes_every<ir::Gather>, kAnyStrides, kAnyStrides};

}  // namespace darter::cuda
