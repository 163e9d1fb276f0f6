// Resize. A thread makes one output pixel's run of kWidth channels from the two tables of taps. It writes
// any layout, so a segmentation head needs no copy into planes.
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
  int x_pitch, y_strides[4], channels;
  Table rows, columns;
  Divisor height, width, runs;
  int count;
  bool planar;   // Neighbouring threads take neighbouring columns, and not runs.
  bool vectors;  // Whether y has them.
};

// With kTaps along each axis, all the loads are in flight together. Zero stands for any number.
template <int kWidth, int kTaps>
__global__ void __launch_bounds__(kThreads) resize_kernel(const __grid_constant__ ResizeArguments args) {
  int image = thread_index();
  const int inner = (args.planar ? args.width : args.runs).peel(image);
  const int outer = (args.planar ? args.runs : args.width).peel(image);
  const int row = args.height.peel(image);
  const int column = args.planar ? inner : outer, channel = (args.planar ? outer : inner) * kWidth;
  const auto index_of = [&](int r, int s) {
    const int line = image * args.rows.extent + args.rows.indices[r];
    return (line * args.columns.extent + args.columns.indices[s]) * args.x_pitch + channel;
  };
  float result[kVector] = {};
  const auto add = [&](const Fetched<kWidth>& fetched, int r, int s) {
    const float weight = args.rows.weights[r] * args.columns.weights[s];
    float values[kWidth];
    fetched.unpack(args.x.dtype, values);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) result[i] += weight * values[i];
  };
  begin_kernel();
  if (thread_index() >= args.count) return;

  if constexpr (kTaps > 0) {
    Fetched<kWidth> fetched[kTaps * kTaps];
#pragma unroll
    for (int i = 0; i < kTaps * kTaps; ++i)
      fetched[i].fetch(args.x, index_of(row * kTaps + i / kTaps, column * kTaps + i % kTaps));
#pragma unroll
    for (int i = 0; i < kTaps * kTaps; ++i)
      add(fetched[i], row * kTaps + i / kTaps, column * kTaps + i % kTaps);
  } else {
#pragma unroll 1
    for (int r = row * args.rows.taps; r < (row + 1) * args.rows.taps; ++r) {
#pragma unroll 1
      for (int s = column * args.columns.taps; s < (column + 1) * args.columns.taps; ++s) {
        Fetched<kWidth> fetched;
        fetched.fetch(args.x, index_of(r, s));
        add(fetched, r, s);
      }
    }
  }
  const int* strides = args.y_strides;
  const int to = image * strides[0] + row * strides[1] + column * strides[2] + channel * strides[3];
  if (kWidth == 1 || args.vectors) return store_floats<kWidth>(args.y, to, result);
  store_apart(args.y, to, strides[3], args.channels - channel, result);
}

// A row that ends within a vector is read to the vector's end, which its pitch covers.
bool reads_vectors(const Operand& x) { return x.has_vectors() || (x.has_aligned_rows() && x.is_in_arena()); }

void enqueue_resize(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const Operand x = site.input();
  const Operand y = site.output();
  const auto table = [&](int input, int axis) -> Table {
    return {static_cast<const int*>(site.input(input).at(addresses).data),
            static_cast<const float*>(site.input(input + 1).at(addresses).data), site.input(input).extent(1),
            x.extent(axis)};
  };
  const int runs = ceil_div(y.channels(), reads_vectors(x) ? kVector : 1);
  const ResizeArguments args{x.at(addresses),
                             y.at(addresses),
                             x.pitch(),
                             {y.stride(0), y.stride(1), y.stride(2), y.stride(3)},
                             y.channels(),
                             table(ir::Resize::kRows, 1),
                             table(ir::Resize::kColumns, 2),
                             y.extent(1),
                             y.extent(2),
                             runs,
                             y.size() / y.channels() * runs,
                             y.stride(2) == 1,
                             y.has_vectors()};
  const bool bilinear = args.rows.taps == 2 && args.columns.taps == 2;
  const auto kernel = reads_vectors(x) ? (bilinear ? resize_kernel<kVector, 2> : resize_kernel<kVector, 0>)
                                       : (bilinear ? resize_kernel<1, 2> : resize_kernel<1, 0>);
  launch(kernel, {blocks_for(args.count), kThreads}, stream, args);
}

Candidate offer_resize(const Start& start) {
  return plain_step(start.node, reads_vectors(start.site().input()) ? "resize_vectors" : "resize_elements",
                    enqueue_resize);
}

// Padding a few channels to a vector would cost more than it saves.
plan::Demand input_demand(const Card& card, const ir::Graph& graph, const ir::Node& node, int index) {
  plan::Demand demand = rows_then_dense(card, graph, node, index);
  if (index == 0 && graph.shape(node.inputs[0]).back() > kVector)
    demand.align = kVector * size_of(graph.dtype(node.inputs[0]));
  return demand;
}

}  // namespace

const Family kResize{only<offer_resize>, takes_every<ir::Resize>, input_demand, kAnyStrides};

}  // namespace darter::cuda
